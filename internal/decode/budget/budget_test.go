package budget

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cache"
)

var (
	growing = cache.Footprint{PageBytes: 1000, Shared: true}
	sliding = cache.Footprint{PageBytes: 100, Window: 100, Shared: true}
	fixed   = cache.Footprint{FixedBytes: 10, GuessBytes: 1}
)

func TestACheckpointKeepsItsWindowToItself(t *testing.T) {
	var ledger Ledger
	footprints := []cache.Footprint{growing, sliding, fixed}
	text := ledger.Open(footprints, nil)
	var checkpoint *Claim
	for length := range 1000 {
		if length == 520 {
			checkpoint = text.Fork(length, true)
		}
		text.Take(Step{Length: length, Certain: 1})
	}
	with := ledger.Total
	checkpoint.Release()
	require.Equal(t, with-ledger.Total, CheckpointBytes(footprints, 1000, 1))
}

func TestASharedPageCountsOnceUntilItIsWritten(t *testing.T) {
	var ledger Ledger
	text := ledger.Open([]cache.Footprint{growing, fixed}, nil)
	text.Take(Step{Certain: 100})
	require.Equal(t, Ledger{Total: 2010, Running: 2010}, ledger)

	fork := text.Fork(100, true)
	fork.Keep(nil, func() int { return 0 })
	require.Equal(t, Ledger{Total: 2020, Running: 2010, Kept: 2010}, ledger)

	text.Take(Step{Length: 100, Certain: 1, Guesses: 3})
	require.Equal(t, Ledger{Total: 3023, Running: 2013, Kept: 2010}, ledger)
	text.Release()
	require.Equal(t, Ledger{Total: 2010, Kept: 2010}, ledger)
}

func TestAWindowBoundsAState(t *testing.T) {
	var ledger Ledger
	text := ledger.Open([]cache.Footprint{sliding}, nil)
	for length := 0; length < 5000; length += 50 {
		text.Take(Step{Length: length, Certain: 50})
		require.LessOrEqual(t, ledger.Total, Bytes([]cache.Footprint{sliding}, length+50, 50))
	}
	assert.Equal(t, 400, Bytes([]cache.Footprint{sliding}, 5000, 50))
}

func TestNeedForetellsEveryStep(t *testing.T) {
	for seed := range uint64(20) {
		var ledger Ledger
		random := rand.New(rand.NewPCG(seed, 0))
		claims, lengths := []*Claim{ledger.Open([]cache.Footprint{growing, fixed}, []cache.Footprint{sliding})}, []int{0}
		for range 300 {
			switch i, kind := random.IntN(len(claims)), random.IntN(8); {
			case kind == 0:
				claims, lengths = append(claims, claims[i].Fork(lengths[i], random.IntN(2) == 0)), append(lengths, lengths[i])
			case kind == 1 && len(claims) > 1:
				claims[i].Release()
				claims, lengths = slices.Delete(claims, i, i+1), slices.Delete(lengths, i, i+1)
			default:
				step := Step{Length: lengths[i], Certain: 1 + random.IntN(90), Guesses: random.IntN(20)}
				want := ledger.Total + claims[i].Need(step)
				claims[i].Take(step)
				require.Equal(t, want, ledger.Total)
				require.Zero(t, claims[i].Need(step))
				lengths[i] += step.Certain
			}
		}
		for _, claim := range claims {
			claim.Release()
		}
		require.Zero(t, ledger)
	}
}
