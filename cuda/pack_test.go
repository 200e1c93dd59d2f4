package cuda

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
)

// randomBlocks has random levels under small, finite scales.
func randomBlocks(random *rand.Rand, e weight.Encoding, rows, cols int) weight.Tensor {
	data := make([]byte, rows*e.Bytes(cols))
	for block := range slices.Chunk(data, e.Bytes(e.BlockSize())) {
		for i := range block {
			block[i] = byte(random.Uint32())
		}
		block[1], block[3], block[len(block)-1] = 0x1c, 0x1c, 0x1c
	}
	return weight.Tensor{Encoding: e, Shape: []int{rows, cols}, Data: bytes.NewReader(data)}
}

// The conformance suite allows any rounding of random blocks to 4 bits. This holds them to what the card promises.
func TestStoredBlocksKeepTheirValuesAndStaySmall(t *testing.T) {
	const rows, cols, inputs = 128, 512, 3
	bits := map[weight.Encoding]float64{
		weight.Q8Zero: 8.5, weight.Q4Zero: 4.5, weight.Q4One: 5, weight.Q4K: 5,
		weight.Q5Zero: 8.5, weight.Q5One: 8.5, weight.Q5K: 8.5, weight.Q6K: 8.5,
	}
	onEachRig(t, func(t *testing.T, r rig) {
		d := r.open(t)
		for encoding, size := range bits {
			random := rand.New(rand.NewPCG(uint64(encoding), 1))
			part := randomBlocks(random, encoding, rows, cols)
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
			for i := range want {
				block := want[i/weight.BlockValues*weight.BlockValues:][:weight.BlockValues]
				largest := float64(max(slices.Max(block), -slices.Min(block)))
				// Two or three roundings lose 2⁻⁸ each. Rounding to 8 bits first loses up to a level.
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
