package stepwise_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/paging"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/models"
)

func TestContract(t *testing.T) {
	for name, quant := range map[string]models.Quant{"safeailab": models.F32, "speculators-3.1": models.BF16, "mtp-moe": models.Q8} {
		t.Run(name, func(t *testing.T) { contract.Run(t, newRig(t, name, quant).drafter(), hidden) })
	}
}

func TestEveryNodeOfATreeHasTheChanceOfItsPathAlone(t *testing.T) {
	for _, name := range []string{"speculators-3.1", "deepspec", "mtp"} {
		r := newRig(t, name, models.F32)
		d := r.drafter()
		text := r.text(d)
		request := text.Request(text.Session(t, d, 60), 60)
		request.Guesses, request.Branch = 200, true
		contract.CheckChances(t, d, request)
	}
}

func TestGuessesUseTheNoiseOfTheirOwnPositions(t *testing.T) {
	r := newRig(t, "safeailab", models.F32)
	d := r.drafter()
	text := r.text(d)
	request := text.Request(text.Session(t, d, 30), 30)
	for seed := range uint64(20) {
		request.Noise = draft.Noise{Temperature: 0.8, Seed: seed}
		chain := paths(contract.Propose(t, d, request))
		require.Len(t, chain, 8)
		guesses, depth := chain[7], 0
		require.NoError(t, request.Session.(draft.Scorer).Score(t.Context(), slices.Insert(slices.Clone(guesses), 0, request.Anchor), func(logits []float32) {
			noisy := make([]float32, len(logits))
			for token, logit := range logits {
				noisy[token] = logit/0.8 + float32(sample.Gumbel(seed, 31+depth, int32(token)))
			}
			best, _ := sample.Argmax(noisy)
			assert.Equal(t, best, guesses[depth])
			depth++
		}))
	}
}

func TestRequestsShareEachLevelAndTheHostReadsOnce(t *testing.T) {
	r := newRig(t, "mtp", models.F32)
	d := r.drafter()
	text := r.text(d)
	propose := func(count, levels int) (products int) {
		var requests []draft.Request
		for i := range count {
			request := text.Request(text.Session(t, d, 10+i), 10+i)
			request.Guesses, request.Branch, request.Levels, request.Noise.Temperature = 59, true, levels, float64(i%2)
			requests = append(requests, request)
		}
		r.spy.reads, r.spy.products = 0, 0
		require.NoError(t, d.Propose(t.Context(), requests))
		assert.Equal(t, 1, r.spy.reads)
		for _, path := range paths(requests[0].Tree.Nodes) {
			assert.LessOrEqual(t, len(path), levels)
		}
		return r.spy.products
	}
	assert.Equal(t, 8*propose(1, 1), propose(5, 8))
}

func TestWorkWaitsForAProposalAndAForkRedoesOneRow(t *testing.T) {
	r := newRig(t, "specforge", models.F32)
	d := r.drafter()
	text := contract.RandomText(t, 0, 3000, d.Info().Layers, hidden)
	r.spy.rows = 0
	session := text.Session(t, d, 1000)
	assert.Zero(t, r.spy.rows)
	text.Commit(t, session, 1000, 2999)
	assert.LessOrEqual(t, session.(draft.Forker).Bytes(), footprint(d, 2999))

	contract.Propose(t, d, text.Request(session, 2999))
	for _, n := range []int{1, 63, 64, 65, 640, 2999} {
		fork, err := session.(draft.Forker).Fork(n)
		require.NoError(t, err)
		request := text.Request(fork, n)
		request.Anchor, request.Depth, r.spy.rows, r.spy.products = 77, 1, 0, 0
		got := contract.Propose(t, d, request)
		assert.Equal(t, r.spy.products, r.spy.rows)
		fork.Close()
		request.Session = text.Session(t, d, n)
		assert.Equal(t, contract.Propose(t, d, request), got)
	}
}

func footprint(d draft.Drafter, positions int) (bytes int) {
	for _, f := range d.Info().Footprints {
		held := positions
		if f.Window > 0 {
			held = min(held, f.Window)
		}
		bytes += f.FixedBytes + paging.Count(held)*f.PageBytes
	}
	return bytes
}

func TestRunningOutOfMemoryLosesNothing(t *testing.T) {
	r := newRig(t, "deepspec", models.F32)
	first := r.drafter()
	text := r.text(first)
	want := contract.Propose(t, first, text.Request(text.Session(t, first, 125), 125))
	for allocs := 0; ; allocs++ {
		d := r.drafter()
		request := text.Request(text.Session(t, d, 125), 125)
		r.spy.allocsLeft = allocs
		err := d.Propose(t.Context(), []draft.Request{request})
		r.spy.allocsLeft = -1
		require.Equal(t, want, contract.Propose(t, d, request))
		if err == nil {
			require.Greater(t, allocs, 4)
			return
		}
		require.ErrorIs(t, err, backend.ErrOutOfMemory)
	}
}

func TestCapturesOfNaNGiveHarmlessGuesses(t *testing.T) {
	r := newRig(t, "safeailab", models.F32)
	d := r.drafter()
	text := contract.RandomText(t, 0, 20, d.Info().Layers, hidden)
	text.States.At(18, 0)[0] = float32(math.NaN())
	request := text.Request(text.Session(t, d, 19), 19)
	request.Branch, request.Noise.Temperature = true, 1
	require.NoError(t, d.Propose(t.Context(), []draft.Request{request}))
	require.NotEmpty(t, request.Tree.Nodes)
	for _, node := range request.Tree.Nodes {
		assert.Contains(t, r.Vocabulary, node.Token)
		assert.Zero(t, node.Chance)
	}
}
