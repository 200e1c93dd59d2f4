package cuda

import (
	"bytes"
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/backendtest"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/internal/weight/weighttest"
)

// The conformance suite allows any rounding of random blocks to 4 bits. This holds them to what the card promises.
func TestStoredBlocksKeepTheirValuesAndStaySmall(t *testing.T) {
	const rows, cols, inputs = 128, 512, 3
	bits := map[weight.Encoding]float64{
		weight.Q8Zero: 8.5, weight.Q4Zero: 4.5, weight.Q4One: 5, weight.Q4K: 5, weight.Q5Zero: 6, weight.Q5One: 6, weight.Q5K: 6, weight.Q6K: 7,
		weight.FP8: 8.5, weight.Int4: 4.5, weight.Int8: 8.5, weight.Int5Min: 6, weight.Int6Min: 7, weight.Int8Min: 9,
	}
	onEachRig(t, func(t *testing.T, r rig) {
		d := r.open(t)
		for _, encoding := range weight.Quantised() {
			size := cmp.Or(bits[encoding], 5)
			random := rand.New(rand.NewPCG(uint64(encoding), 1))
			part := weighttest.Random(encoding, rows, cols, 1)
			want, err := part.Floats()
			require.NoError(t, err)
			m, err := d.Pack(backend.Weights{Parts: []weight.Tensor{part}})
			require.NoError(t, err)
			assert.Equal(t, size, float64(8*m.Bytes())/(rows*cols), encoding)

			tokens, table := upload(t, d, make([]float32, rows), 1), upload(t, d, make([]float32, rows*cols), cols)
			for i := range rows {
				d.WriteInts(tokens.Slice(i, 1), []int32{int32(i)})
			}
			d.Embed(table, m, tokens)
			got, err := d.Read(table)
			require.NoError(t, err)
			for i := 0; i < len(want) && encoding != weight.Q2K; i++ { // Q2_K alone is rounded to other levels.
				block := want[i/weight.BlockValues*weight.BlockValues:][:weight.BlockValues]
				largest := float64(max(slices.Max(block), -slices.Min(block)))
				// Two or three roundings lose 2⁻⁸ each.
				require.LessOrEqual(t, math.Abs(float64(got[i]-want[i])), largest/64, "%v, weight %d", encoding, i)
			}

			x, out, sums := noise(random, inputs*cols, 1), upload(t, d, make([]float32, inputs*rows), rows), make([]float32, inputs*rows)
			for i := range sums {
				sum := 0.0
				for c, value := range got[i%rows*cols:][:cols] {
					sum += float64(value) * float64(weight.FromBF16(weight.ToBF16(x[i/rows*cols+c])))
				}
				sums[i] = float32(sum)
			}
			d.Linear(backend.Linear{Out: out, In: upload(t, d, x, cols), Weights: m})
			product, err := d.Read(out)
			require.NoError(t, err)
			assert.Less(t, fixture.RelativeError(product, sums), 1e-5, "%v: a product uses the weights that Embed gives", encoding)
		}
	})
}

// A Q4_K_M file stacks two encodings, and Qwen3.5 adds small matrices that are not quantised.
func TestAStackOfEncodingsKeepsEachAndGivesItsProducts(t *testing.T) {
	const cols = 512
	random := rand.New(rand.NewPCG(1, 2))
	floats := weight.Tensor{Encoding: weight.F32, Shape: []int{6, cols}, Data: bytes.NewReader(bytesOf(noise(random, 6*cols, 0.1)...))}
	all := []weight.Tensor{
		weighttest.Random(weight.Q4K, 192, cols, 1), weighttest.Random(weight.Q6K, 64, cols, 2), floats,
		weighttest.Scattered(weighttest.Random(weight.Int4, 64, cols, 3), 1), weighttest.Random(weight.Q5K, 64, cols, 4),
	}
	onEachRig(t, func(t *testing.T, r rig) {
		d := r.open(t)
		for _, c := range []struct{ parts, rows int }{{3, 1}, {3, 150}, {5, 20}} {
			x := upload(t, d, noise(random, c.rows*cols, 1), cols)
			product := func(format backend.Format) ([]float32, int) {
				m, err := d.Pack(backend.Weights{Parts: all[:c.parts], Format: format})
				require.NoError(t, err)
				channels, _ := m.Shape()
				out := upload(t, d, make([]float32, c.rows*channels), channels)
				d.Linear(backend.Linear{Out: out, In: x, Weights: m})
				values, err := d.Read(out)
				require.NoError(t, err)
				return values, m.Bytes() * 8 / channels / cols
			}
			want, _ := product(backend.F32)
			got, bits := product(backend.Stored)
			assert.Less(t, fixture.RelativeError(got, want), 0.01, c)
			assert.Less(t, bits, 10, c) // The six rows take a whole panel of 16 bits.
		}
	})
}

func TestScatteredGroupsKeepTheirBits(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) { backendtest.CheckScatteredWithin(t, r.open(t), 0x1p-8, 0.02) })
}

func TestAGateAndItsUpProjectionKeepTheirOwnPackings(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) { backendtest.CheckMixedGate(t, r.open(t), 0.02) })
}
