package cuda

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// awkwardLogits have ties, and now and then values that are no numbers.
func awkwardLogits(random *rand.Rand, n int) []float32 {
	inf, nan := float32(math.Inf(1)), float32(math.NaN())
	spread, grain := pick(random, 0.3, 2, 8), pick(random, 2, 1e6)
	odd, share := pick(random, nan, -inf, -inf, inf), pick(random, 0, 0, 0, 0, 0.2, 1)
	logits := make([]float32, n)
	for i := range logits {
		logits[i] = float32(math.Round(random.NormFloat64()*spread*grain) / grain)
		if random.Float64() < share {
			logits[i] = odd
		}
	}
	return logits
}

func TestChooseGivesTheHostsTokens(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		d, random := r.open(t), rand.New(rand.NewPCG(1, 2))
		cases := [][2]int{{40, 1}, {200, 7}, {200, 300}, {12, 4500}}
		if !r.emulated {
			cases = append(cases, [2]int{2000, 1000}, [2]int{100, 151936})
		}
		for _, c := range cases {
			rows, vocabulary := c[0], c[1]
			var logits []float32
			var draws []sample.Draw
			var want []int32
			for position := range rows {
				settings := sample.Settings{
					Temperature: pick(random, 0, 1e-9, 0.6, 1, 1, 5), Seed: random.Uint64(), TopK: pick(random, 0, 0, 1, 5, 40),
					TopP: pick(random, 0, 0, 0.3, 0.95, 1), MinP: pick(random, 0, 0, 0.05, 1),
				}
				row := awkwardLogits(random, vocabulary)
				token, _ := new(sample.Sampler).Choose(row, settings, position)
				logits, draws, want = append(logits, row...), append(draws, settings.Draw(position, vocabulary)), append(want, token)
			}
			tokens := upload(t, d, make([]float32, rows), 1)
			d.Choose(tokens, upload(t, d, logits, vocabulary), draws)
			got, err := d.ReadInts(tokens)
			require.NoError(t, err)
			assert.Equal(t, want, got, "vocabulary of %d", vocabulary)
		}
	})
}

func TestFetchKeepsTheValuesOfItsMoment(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		d := r.open(t)
		x := upload(t, d, make([]float32, 2), 1)
		var waits []backend.Arrival
		for i := range int32(3) {
			d.WriteInts(x, []int32{i, -i})
			wait, err := d.Fetch(x)
			require.NoError(t, err)
			waits = append(waits, wait)
		}
		for _, i := range []int32{1, 0, 2} {
			got, err := waits[i]([]int32{9})
			require.NoError(t, err)
			assert.Equal(t, []int32{9, i, -i}, got)
		}
	})
}

func upload(tb testing.TB, d *device, values []float32, cols int) backend.Tensor {
	tb.Helper()
	t, err := backend.Upload(d, values, cols)
	require.NoError(tb, err)
	return t
}
