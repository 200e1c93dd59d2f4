package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/weight"
)

func emptyPanel(f panel.Format, depth int) (p panel.Panel, lines []byte) {
	data := memory.Scratch([]byte(nil), f.Bytes(depth))
	p = panel.Panel{Format: f, Weights: data, Plane: f.PlaneBytes(depth), Scales: data[len(data)-f.ScaleBytes(depth):]}
	p.Table = panel.NewTable(*weight.IQ4NL.Scheme().Table)
	return p, data[:len(data)-len(p.Scales)]
}

// randomPanel returns weights of order 1.
func randomPanel(random *rand.Rand, f panel.Format, depth int) panel.Panel {
	p, lines := emptyPanel(f, depth)
	switch f {
	case panel.F32:
		copy(memory.As[float32](lines), noise(random, depth*panel.Width))
	case panel.BF16:
		for i, v := range noise(random, depth*panel.Width) {
			memory.As[uint16](lines)[i] = weight.ToBF16(v)
		}
	case panel.Pairs:
		toI16(memory.As[int16](lines), noise(random, depth*panel.Width), 1500)
	case panel.I16:
		toI16(memory.As[int16](lines), noise(random, depth*panel.Width), 1500)
		scaleTo(memory.As[float32](p.Scales), noise(random, panel.Width), 1.0/3000)
	default:
		for i := range lines {
			lines[i] = byte(random.Uint32())
			if f == panel.Q8Short {
				lines[i] = byte(128 - panel.StrandLength/4 + random.IntN(panel.StrandLength/2))
			}
		}
		fillTerms(p, random.Uint32, func() float32 { return (2*random.Float32() - 1) / float32(max(f.Centre(), 8)) })
	}
	return p
}

// fillTerms sets each block's scales and minima, and then its top bits.
func fillTerms(p panel.Panel, tops func() uint32, term func() float32) {
	for block := range slices.Chunk(p.Scales, p.Format.ScaleBytes(panel.Block)) {
		for i := range len(block) / 4 {
			word := tops()
			if i < panel.Width {
				word = uint32(weight.ToF16(term())) | uint32(weight.ToF16(term()))<<16
			}
			memory.As[uint32](block)[i] = word
		}
	}
}

func newProduct(s *Set, weights panel.Panel, rows [][]float32) *Product {
	f := weights.Format
	p := &Product{
		Sums: slices.Repeat([]float32{1}, (len(rows)+1)*panel.Width), SumStride: panel.LineBytes, Panel: weights,
		Inputs: memory.Scratch([]byte(nil), len(rows)*f.InputBytes()), InputStride: f.InputBytes(),
		Rows: len(rows), Depth: len(rows[0]), Ahead: memory.Address(weights.Weights),
		Scratch: memory.Scratch([]byte(nil), panel.ScratchBytes),
	}
	for r, x := range rows {
		s.Prepare(f, p.Inputs[r*f.InputBytes():], x)
	}
	return p
}

// multiply returns 1 + weights·x for each row, and then a row of ones that must have been left alone.
func multiply(s *Set, weights panel.Panel, rows [][]float32) []float32 {
	p := newProduct(s, weights, rows)
	s.Multiply[weights.Format](p)
	return p.Sums
}

func exactProduct(weights panel.Panel, rows [][]float32) (want []float32) {
	for _, x := range rows {
		channel := make([]float32, len(x))
		for c := range panel.Width {
			weights.ReadChannel(channel, c)
			want = append(want, 1+dot(x, channel))
		}
	}
	return append(want, slices.Repeat([]float32{1}, panel.Width)...)
}

// Every tile size must give the exact product, within the input's rounding, and the bits of a lone row.
func TestProducts(t *testing.T) {
	tolerances := [panel.Formats]float64{2e-6, 0, 0, 1e-3, 0.04, 0.04, 0.04, 0.06, 0.04, 0.04, 0.04, 0.04}
	eachSet(t, func(t *testing.T, s *Set, random *rand.Rand) {
		for f := range panel.Format(panel.Formats) {
			if f == panel.Pairs || f == panel.BF16 {
				continue // they have tests of their own
			}
			depths := []int{panel.Block, 3 * panel.Block, panel.Slab}
			if f < panel.I16 {
				depths = []int{1, 7, 64}
			}
			for _, depth := range depths {
				weights := randomPanel(random, f, depth)
				var rows [][]float32
				var alone []float32
				for range 2*s.TileRows[f] + 1 {
					rows = append(rows, noise(random, depth))
					alone = append(alone, multiply(s, weights, rows[len(rows)-1:])[:panel.Width]...)
					require.Equal(t, alone, multiply(s, weights, rows)[:len(alone)], "%v, depth %d, %d rows", f, depth, len(rows))
				}
				near(t, exactProduct(weights, rows), multiply(s, weights, rows), tolerances[f]*math.Sqrt(float64(depth)), f, depth)
			}
		}
	})
}

func TestPairsAreSummedExactly(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random *rand.Rand) {
		const inputStride, sumStride = 72, panel.Width + 3
		for _, depth := range []int{2, 14, 64} {
			for rows := 1; rows <= 2*s.TileRows[panel.Pairs]+1; rows++ {
				weights, x, channel := randomPanel(random, panel.Pairs, depth), make([]int16, rows*inputStride), make([]float32, depth)
				toI16(x, noise(random, len(x)), 1500)
				want := slices.Repeat([]int32{7}, (rows+1)*sumStride)
				got := slices.Clone(want)
				for i := range rows * panel.Width {
					r, c := i/panel.Width, i%panel.Width
					weights.ReadChannel(channel, c)
					for k, w := range channel {
						want[r*sumStride+c] += int32(w) * int32(x[r*inputStride+k])
					}
				}
				s.Multiply[panel.Pairs](&Product{
					Panel: weights, Sums: memory.As[float32](got), SumStride: 4 * sumStride,
					Inputs: memory.As[byte](x), InputStride: 2 * inputStride, Rows: rows, Depth: depth,
				})
				require.Equal(t, want, got, "depth %d, %d rows", depth, rows)
			}
		}
	})
}

// The largest weights and inputs, all of one sign, are where narrow sums would saturate or wrap.
func TestProductsDoNotOverflow(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, _ *rand.Rand) {
		ones := slices.Repeat([]float32{1}, panel.Slab)
		rows := [][]float32{ones, slices.Repeat([]float32{-1}, panel.Slab), make([]float32, panel.Slab)}
		check := func(weights panel.Panel) {
			want := exactProduct(weights, rows)
			near(t, want, multiply(s, weights, rows), 0.01*math.Abs(float64(want[0])), weights.Format)
		}
		weights, lines := emptyPanel(panel.I16, panel.Slab)
		scale := s.I16Scale(ones)
		scaleTo(memory.As[float32](weights.Scales), ones[:panel.Width], scale)
		s.ToI16(memory.As[int16](lines), slices.Repeat(ones, panel.Width), 1/scale)
		check(weights)
		for f := panel.Q8; f < panel.Formats; f++ {
			if f == panel.Q8Short {
				continue // it cannot hold such weights
			}
			for _, bits := range []uint32{0, math.MaxUint32} {
				weights, lines := emptyPanel(f, panel.Slab)
				copy(lines, slices.Repeat([]byte{byte(bits)}, len(lines)))
				fillTerms(weights, func() uint32 { return bits }, func() float32 { return 1 })
				check(weights)
			}
		}
	})
}

// BenchmarkMultiply is the ceiling of one core: 16 rows, with everything in L1.
func BenchmarkMultiply(b *testing.B) {
	const rows = 16
	s, random := Sets()[0], rand.New(rand.NewPCG(1, 2))
	for f := range panel.Format(panel.Formats) {
		if f == panel.Pairs || f == panel.BF16 {
			continue
		}
		depth := panel.Slab
		if f < panel.I16 {
			depth /= 2
		}
		p := newProduct(s, randomPanel(random, f, depth), slices.Repeat([][]float32{noise(random, depth)}, rows))
		b.Run(f.String(), func(b *testing.B) {
			for b.Loop() {
				s.Multiply[f](p)
			}
			b.ReportMetric(float64(b.N*rows*depth*panel.Width)/b.Elapsed().Seconds()/1e9, "GMAC/s")
		})
	}
}
