package cpu

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// withTiles is the best set, with plain Go in the place of tiles if it has none.
func withTiles() *kernel.Set {
	s := kernel.Sets()[0]
	if s.Tiles[panel.BF16] != nil {
		return s
	}
	s.Quantize[panel.BF16] = func(dst []byte, x []float32) { copy(memory.As[float32](dst), x) }
	s.Tiles[panel.BF16] = func(p *kernel.Product) {
		channel := make([]float32, p.Depth)
		for c := range panel.Width {
			p.ReadChannel(channel, c)
			for r := range p.Rows {
				for k := 0; k < p.Depth; k += panel.Slab {
					x := memory.As[float32](p.Inputs[k/panel.Slab*p.SlabStride+r*panel.BF16.InputBytes():])
					p.Sums[r*panel.Width+c] += s.Dot(channel[k:min(k+panel.Slab, p.Depth)], x)
				}
			}
		}
	}
	return s
}

func TestLongRowsOfBF16GoOnTilesAsTheyAre(t *testing.T) {
	const out, in, rows = 45, 2051, 101
	d, random := newDevice(withTiles(), 3), rand.New(rand.NewPCG(1, 2))
	defer d.Close()
	halves, x := make([]uint16, out*in), make([]float32, rows*in)
	for i := range halves {
		halves[i] = weight.ToBF16(float32(random.NormFloat64()))
	}
	for i := range x {
		x[i] = float32(random.NormFloat64())
	}
	part := weight.Tensor{Encoding: weight.BF16, Shape: []int{out, in}, Data: bytes.NewReader(memory.As[byte](halves))}
	m, err := d.Pack(backend.Weights{Parts: []weight.Tensor{part}})
	require.NoError(t, err)
	require.Equal(t, panel.BF16, m.(*matrix).format)

	product := func(x []float32) []float32 {
		inputs, err := backend.Upload(d, x, in)
		require.NoError(t, err)
		results, err := backend.Upload(d, make([]float32, inputs.Rows*out), out)
		require.NoError(t, err)
		d.Linear(backend.Linear{Out: results, In: inputs, Weights: m})
		values, err := d.Read(results)
		require.NoError(t, err)
		return values
	}
	all := product(x)
	for i, got := range all {
		var want float64
		for k, half := range halves[i%out*in:][:in] {
			want += float64(weight.FromBF16(half)) * float64(x[i/out*in+k])
		}
		require.InDelta(t, want, got, 2e-3)
	}
	for _, r := range []int{0, 31, 64, 100} {
		require.Equal(t, all[r*out:][:out], product(x[r*in:][:in]))
	}
}
