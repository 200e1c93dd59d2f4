package dflash_test

import (
	"cmp"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/models"
)

func TestContract(t *testing.T) {
	for i, name := range dialects(t) {
		t.Run(name, func(t *testing.T) {
			quant := []models.Quant{models.F32, models.BF16, models.Q8, models.Q4}[i%4]
			options := []dflash.Options{{}, {Window: 70, Sink: 5}, {Window: 10}}[i%3]
			contract.Run(t, newRig(t, quant).drafter(name, options), hidden)
		})
	}
	t.Run("beside lookup", func(t *testing.T) {
		contract.Run(t, ngram.Beside(newRig(t, models.BF16).drafter("zlab", dflash.Options{Window: 1, Sink: 64})), hidden)
	})
}

func TestWorkWaitsForAProposalAndStopsAtTheWindow(t *testing.T) {
	r := newRig(t, models.F32)
	d := r.drafter("zlab", dflash.Options{Window: 128, Sink: 4})
	text := r.randomText(d, 4*dflash.Backlog+1)
	cost := func(length int) (rows, bytes int) {
		r.spy.rows = 0
		s := text.Session(t, d, length)
		require.Zero(t, r.spy.rows, "commits do no arithmetic")
		contract.Propose(t, d, text.Request(s, length))
		return r.spy.rows, s.(draft.Forker).Bytes()
	}
	shortRows, _ := cost(256)
	longRows, longBytes := cost(2 * dflash.Backlog)
	_, longerBytes := cost(4 * dflash.Backlog)
	assert.Equal(t, shortRows, longRows)
	assert.Equal(t, longBytes, longerBytes)
}

func TestLongTextsAndTheirForks(t *testing.T) {
	const length = dflash.Backlog + 500
	for _, options := range []dflash.Options{{}, {Window: 100, Sink: 4}} {
		r := newRig(t, models.F32)
		d := r.drafter("deepspec", options)
		text := r.randomText(d, length+1)
		s := text.Session(t, d, 0)
		for n := 0; n < length; n += 91 {
			text.Commit(t, s, n, n+91)
		}
		for _, n := range []int{length, length - dflash.Backlog, 200} {
			fork, err := s.(draft.Forker).Fork(n)
			require.NoError(t, err)
			if n == 200 && options.Window > 0 {
				assert.Nil(t, fork, "that window is forgotten")
				continue
			}
			want := contract.Propose(t, d, text.Request(text.Session(t, d, n), n))
			assert.Equal(t, want, contract.Propose(t, d, text.Request(fork, n)))
			fork.Close()
		}
	}
}

func TestTreesRescoreTheChildrenOfEachParent(t *testing.T) {
	for _, name := range []string{"zlab-dflash2", "specforge-dspark", "speculators-dspark", "deepspec-dspark", "specforge-domino", "dspine"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, models.F32)
			d := r.drafter(name, dflash.Options{})
			text := r.randomText(d, 30)
			request := text.Request(text.Session(t, d, 29), 29)
			request.Guesses, request.Branch = 200, true
			contract.CheckChances(t, d, request)
		})
	}
}

func TestOnlyTheRowsAskedForReachTheHead(t *testing.T) {
	r := newRig(t, models.F32)
	d := r.drafter("zlab", dflash.Options{})
	text := r.randomText(d, 10)
	whole := contract.Propose(t, d, text.Request(text.Session(t, d, 9), 9))

	request := text.Request(text.Session(t, d, 9), 9)
	request.Depth, r.spy.recording = 2, true
	assert.Equal(t, whole[:2], contract.Propose(t, d, request), "the block is still whole")
	assert.Len(t, r.spy.logits, 2*vocabulary)

	request.Depth, r.spy.rows = 1, 0
	assert.Equal(t, whole[:1], contract.Propose(t, d, request))
	assert.Zero(t, r.spy.rows, "a repeat needs no pass")
}

func TestGuessesUseTheNoiseOfTheirOwnPositions(t *testing.T) {
	for _, name := range []string{"zlab", "deepspec-dspark"} {
		r := newRig(t, models.F32)
		d := r.drafter(name, dflash.Options{})
		text := r.randomText(d, 10)
		request := text.Request(text.Session(t, d, 9), 9)
		for seed := range uint64(20) {
			request.Noise, r.spy.recording, r.spy.logits = draft.Noise{Temperature: 0.7, Seed: seed}, true, nil
			for depth, node := range contract.Propose(t, d, request) {
				logits := r.spy.logits[depth*vocabulary:][:vocabulary]
				tokens := make([]int32, vocabulary)
				for i := range tokens {
					tokens[i] = int32(i)
				}
				slices.SortFunc(tokens, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
				score := func(token int32) float64 { return float64(logits[token])/0.7 + request.Noise.Gumbel(10+depth, token) }
				require.Equal(t, slices.MaxFunc(tokens[:32], func(a, b int32) int { return cmp.Compare(score(a), score(b)) }), node.Token)
			}
		}
	}
}

func TestCopiesOfTheTargetsTablesAreShared(t *testing.T) {
	for _, quant := range []models.Quant{models.F32, models.BF16, models.Q8} {
		r := newRig(t, quant)
		assert.Equal(t, r.drafter("zlab", dflash.Options{}).WeightBytes(), r.drafter("deepspec", dflash.Options{}).WeightBytes(), quant)
	}
}

func TestSteadyRoundsAllocateNothing(t *testing.T) {
	for _, name := range []string{"zlab", "zlab-dflash2", "speculators", "speculators-dspark", "specforge-domino", "dspine"} {
		r := newRig(t, models.BF16)
		inner := r.drafter(name, dflash.Options{Window: 8, Sink: 4})
		d, text, round := ngram.Beside(inner), r.randomText(inner, 2*dflash.Backlog), r.randomText(inner, 4)
		requests, ctx := []draft.Request{text.Request(text.Session(t, d, 3000), 3000)}, t.Context()
		request := &requests[0]
		request.Branch, request.Noise.Temperature = true, 1
		run := func() {
			request.Position, request.Tree.Nodes = request.Position+4, request.Tree.Nodes[:0]
			if err := cmp.Or(request.Session.Commit(round.Tokens, round.States), d.Propose(ctx, requests)); err != nil {
				t.Fatal(err)
			}
		}
		for range 40 {
			run()
		}
		assert.Zero(t, testing.AllocsPerRun(64, run), name)
	}
}

func TestRunningOutOfMemoryLosesNothing(t *testing.T) {
	options := dflash.Options{Window: 300, Sink: 4}
	for allowed := 0; ; allowed++ {
		r := newRig(t, models.F32)
		d := r.drafter("zlab", options)
		text := r.randomText(d, 446)
		request := text.Request(text.Session(t, d, 445), 445)
		r.spy.allocsLeft = allowed
		err := d.Propose(t.Context(), []draft.Request{request})
		if r.spy.allocsLeft = -1; err == nil {
			require.Greater(t, allowed, 5)
			return
		}
		require.ErrorIs(t, err, errOutOfMemory)
		assert.Equal(t, contract.Propose(t, d, text.Request(text.Session(t, d, 445), 445)), contract.Propose(t, d, request))
	}
}

func TestClosedSessionsReturnTheirMemory(t *testing.T) {
	r := newRig(t, models.F32)
	d := r.drafter("zlab", dflash.Options{})
	text := r.randomText(d, 201)
	for range 3 {
		s := text.Session(t, d, 200)
		contract.Propose(t, d, text.Request(s, 200))
		fork, err := s.(draft.Forker).Fork(150)
		require.NoError(t, err)
		s.Close()
		fork.Close()
		r.spy.allocsLeft = 0
	}
}
