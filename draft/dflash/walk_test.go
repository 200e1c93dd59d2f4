package dflash_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
)

// queued is a device that picks each level's nodes itself, as a GPU does, and so runs every level.
type queued struct{ *spy }

func (q queued) Branch(op backend.Branch) {
	if err := new(backend.BranchRunner).Run(q.spy, op); err != nil {
		panic(err)
	}
}

func TestLevelsThatNoTreeReachesAreSkipped(t *testing.T) {
	for _, name := range []string{"deepspec-dspark", "specforge-dspark", "specforge-domino"} {
		host, card := newRig(t, models.F32), newRig(t, models.F32)
		card.on(queued{card.spy})
		var trees [2][][]draft.Node
		for i, r := range []*rig{host, card} {
			d := r.drafter(name, dflash.Options{})
			text := r.randomText(d, 40)
			for length := 10; length < 40; length++ {
				request := text.Request(text.Session(t, d, length), length)
				request.Guesses, request.Branch, request.Noise.Temperature = 4+length%3*length, true, float64(length%2)
				trees[i] = append(trees[i], contract.Propose(t, d, request))
			}
		}
		assert.Equal(t, trees[1], trees[0], name)
		assert.Less(t, host.spy.rows, card.spy.rows, name)
	}
}

func TestALeastChanceSparesWorkAndKeepsTheLikelierGuesses(t *testing.T) {
	for _, name := range []string{"deepspec-dspark", "deepspec-tables", "specforge-domino"} {
		r := newRig(t, models.F32)
		d := r.drafter(name, dflash.Options{Block: 11})
		text := r.randomText(d, 40)
		var requests []draft.Request
		var want [][]draft.Node
		for i := range 6 {
			request := text.Request(text.Session(t, d, 10+i), 10+i)
			request.Guesses, request.Depth, request.Branch = 10+i%2*30, 10-i%3, i%2 == 1
			requests = append(requests, request)
		}
		propose := func() (rows int) {
			for i := range requests {
				requests[i].Tree = &draft.Tree{}
			}
			rows = r.spy.rows
			require.NoError(t, d.Propose(t.Context(), requests))
			return r.spy.rows - rows
		}
		propose() // This one also reads the context.
		whole := propose()
		for i, request := range requests {
			want = append(want, request.Tree.Nodes[:2+i])
			requests[i].LeastChance = request.Tree.Nodes[1+i].Chance
		}
		assert.Less(t, propose(), whole, name)
		for i, request := range requests {
			contract.CheckTree(t, request)
			assert.Equal(t, want[i], request.Tree.Nodes[:len(want[i])], name)
		}
		assert.Len(t, requests[4].Tree.Nodes, 7, "%s: a chain ends after its first unlikely guess", name)
	}
}

func TestTheBiasKeepsItsPrecisionIn8Bits(t *testing.T) {
	var bias [2][]float32
	for i, quant := range []models.Quant{models.F32, models.Q8} {
		r := newRig(t, quant)
		d, err := r.load("testdata/deepspec-dspark", outside{Target: r.model, Head: r.model}, dflash.Options{})
		require.NoError(t, err)
		session := r.randomText(d, 20).Session(t, d, 19)
		// The rows are the same after either token, so the scores differ by two biases alone.
		bias[i] = lastScores(t, session, []int32{5, 6, 0})
		for token, score := range lastScores(t, session, []int32{5, 7, 0}) {
			bias[i][token] -= score
		}
	}
	assert.Less(t, fixture.RelativeError(bias[1], bias[0]), 1e-3)
}
