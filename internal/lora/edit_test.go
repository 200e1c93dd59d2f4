package lora

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/weight"
)

func randomMatrix(random *rand.Rand, encoding weight.Encoding, rows, cols int) weight.Tensor {
	values := make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return weight.Tensor{Encoding: encoding, Shape: []int{rows, cols}, Data: bytes.NewReader(encode(encoding, values))}
}

func mergeRandom(tb testing.TB, base weight.Tensor, rank int) (merged, a, b weight.Tensor) {
	random := rand.New(rand.NewPCG(1, 2))
	a, b = randomMatrix(random, weight.F32, rank, base.Cols()), randomMatrix(random, weight.F32, base.Rows(), rank)
	config := &Config{Rank: rank, Alpha: float64(rank) / 4}
	all, _, err := config.Merge(Model{Tensors: Tensors{"m.weight": base}}, Tensors{"m.lora_A.weight": a, "m.lora_B.weight": b})
	require.NoError(tb, err)
	return all["m.weight"], a, b
}

func TestAMergedMatrixReadsAlikeInAnyPieces(t *testing.T) {
	const rows, cols, rank = 9, 64, 11
	random := rand.New(rand.NewPCG(3, 4))
	floats := func(tensor weight.Tensor) []float32 {
		values, err := tensor.Floats()
		require.NoError(t, err)
		return values
	}
	for encoding, tolerance := range map[weight.Encoding]float64{weight.F32: 1e-5, weight.F16: 0.003, weight.BF16: 0.02, weight.Expanded: 1e-5} {
		base := randomMatrix(random, encoding, rows, cols)
		merged, a, b := mergeRandom(t, base, rank)
		require.Equal(t, encoding, merged.Encoding)
		want, right, left := floats(base), floats(a), floats(b)
		for i := range want {
			for k := range rank {
				want[i] += left[i/cols*rank+k] * right[k*cols+i%cols] / 4
			}
		}
		require.InDeltaSlice(t, want, floats(merged), tolerance, encoding)

		whole := make([]byte, rows*merged.RowBytes())
		require.NoError(t, merged.ReadRows(whole, 0))
		for range 50 {
			offset, piece := random.IntN(len(whole)), make([]byte, 1+random.IntN(len(whole)))
			n, err := merged.Data.ReadAt(piece, int64(offset))
			require.Equal(t, whole[offset:min(offset+len(piece), len(whole))], piece[:n])
			require.Equal(t, n < len(piece), err == io.EOF)
		}
	}
}

func BenchmarkMergeRank16(b *testing.B) {
	merged, _, _ := mergeRandom(b, randomMatrix(rand.New(rand.NewPCG(5, 6)), weight.BF16, 2048, 2048), 16)
	rows := make([]byte, 16*merged.RowBytes())
	b.SetBytes(int64(merged.Rows() * merged.RowBytes()))
	for b.Loop() {
		for first := 0; first < merged.Rows(); first += 16 {
			require.NoError(b, merged.ReadRows(rows, first))
		}
	}
}
