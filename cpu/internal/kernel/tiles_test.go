package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
)

// eachTiled tests the processor's tiles if it has any, and the model's.
func eachTiled(t *testing.T, test func(*testing.T, *Set, *rand.Rand)) {
	s := Sets()[0]
	if s.Tiles[panel.BF16] != nil {
		t.Run(s.Name, func(t *testing.T) { test(t, s, rand.New(rand.NewPCG(1, 2))) })
	}
	t.Run("model", func(t *testing.T) {
		m, s := newModel(t), portable()
		for f := range panel.Format(panel.Formats) {
			if f >= panel.Q8 {
				s.Multiply[f] = multiplyFused
			}
			if name := "tiles" + f.String(); m.functions[name] != nil {
				s.Tiles[f] = func(p *Product) { m.product(name, p, p.Rows*panel.LineBytes) }
			}
		}
		s.Quantize[panel.BF16] = func(dst []byte, x []float32) { m.convert("quantizeBF16", dst, memory.As[byte](x), len(x)) }
		test(t, s, rand.New(rand.NewPCG(1, 2)))
	})
}

// multiplyFused is multiplyBlocks with the roundings of the vector kernels.
func multiplyFused(p *Product) {
	var levels [panel.Block]byte
	f, run := p.Format, p.Format.Run()
	for c := range panel.Width {
		for k := 0; k < p.Depth; k += run {
			scales, minimum := p.ReadBlock(&levels, k/panel.Block, c)
			for r := range p.Rows {
				input, sum := p.Inputs[r*f.InputBytes()+k/run*f.InputRunBytes():], 0
				for i, level := range levels[k%panel.Block:][:run] {
					sum += (int(level) - f.Centre()) * int(int8(input[i]))
				}
				words, total := memory.As[float32](input[run:]), &p.sums(r)[c]
				*total = fused(float32(sum)*words[panel.InputScale/4], scales[k%panel.Block/run], *total)
				*total = fused(words[panel.InputTotal/4], minimum, *total)
			}
		}
	}
}

// multiplyPanel is multiply for any depth.
func multiplyPanel(s *Set, weights panel.Panel, rows [][]float32) []float32 {
	f, depth := weights.Format, len(rows[0])
	p := &Product{
		Panel: weights, Sums: slices.Repeat([]float32{1}, (len(rows)+1)*panel.Width),
		SlabStride: len(rows) * f.InputBytes(), Scratch: memory.Scratch([]byte(nil), panel.ScratchBytes),
	}
	p.Inputs = make([]byte, (depth+panel.Slab-1)/panel.Slab*p.SlabStride)
	for r, x := range rows {
		for k := 0; k < depth; k += panel.Slab {
			s.Prepare(f, p.Inputs[k/panel.Slab*p.SlabStride+r*f.InputBytes():], x[k:min(k+panel.Slab, depth)])
		}
	}
	sums, plan := p.Sums, s.Plan(f, len(rows), depth)
	s.MultiplyPanel(p, &plan)
	return sums
}

func noisyRows(random *rand.Rand, n, depth int) (rows [][]float32) {
	for range n {
		rows = append(rows, noise(random, depth))
	}
	return rows
}

// The shapes have a lone block, odd and even numbers of blocks, several slabs, and every kind of last pass.
var tileShapes = []struct{ rows, depth int }{{32, 32}, {10, 64}, {26, 64}, {31, 96}, {17, 256}, {32, 288}, {29, 832}, {53, 160}}

func TestTilesGiveTheBitsOfVectors(t *testing.T) {
	eachTiled(t, func(t *testing.T, s *Set, random *rand.Rand) {
		vectors := *s
		clear(vectors.Tiles[:])
		for f := panel.Q8; f < panel.Formats; f++ {
			if s.Tiles[f] == nil {
				continue
			}
			for _, shape := range tileShapes {
				weights, rows := randomPanel(random, f, shape.depth), noisyRows(random, shape.rows, shape.depth)
				require.Equal(t, multiplyPanel(&vectors, weights, rows), multiplyPanel(s, weights, rows), "%v, %+v", f, shape)
			}
		}
		require.Equal(t, 48, s.tiledRows(panel.Q8, 53))
	})
}

func TestBF16IsCloseAndHasTheBitsOfALoneRow(t *testing.T) {
	eachTiled(t, func(t *testing.T, s *Set, random *rand.Rand) {
		for _, shape := range tileShapes {
			weights, rows := randomPanel(random, panel.BF16, shape.depth), noisyRows(random, shape.rows, shape.depth)
			got := multiplyPanel(s, weights, rows)
			near(t, exactProduct(weights, rows), got, 3e-5*math.Sqrt(float64(shape.depth)), shape)
			for r := range rows {
				require.Equal(t, multiplyPanel(s, weights, rows[r:r+1])[:panel.Width], got[r*panel.Width:][:panel.Width], "row %d of %+v", r, shape)
			}
		}
	})
}
