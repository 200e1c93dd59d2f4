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

// plainError is the squared error of GGUF's reference rounding, which sets the scale by the extreme value.
func plainError(x []float32, centre float64) (lost float64) {
	for block := range slices.Chunk(x, panel.Block) {
		extreme := slices.MaxFunc(block, func(a, b float32) int { return int(math.Copysign(1, float64(a*a-b*b))) })
		scale := float64(extreme) / -centre
		for _, v := range block {
			lost += math.Pow(min(math.Round(float64(v)/scale), centre-1)*scale-float64(v), 2)
		}
	}
	return lost
}

func TestLevelsAreNearestAndBeatPlainRounding(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random *rand.Rand) {
		for _, f := range []panel.Format{panel.Q8Short, panel.Q4} {
			x, centre := noise(random, 400*panel.Block), float64(f.Centre())
			clear(x[:panel.Block])
			levels, scales := make([]byte, len(x)), make([]float32, 400)
			s.Levels[f](levels, scales, x)
			var lost float64
			for i, v := range x {
				scale, level := scales[i/panel.Block], float64(levels[i])-centre
				require.Equal(t, scale, weight.FromF16(weight.ToF16(scale)))
				require.InDelta(t, min(max(float64(v/scale), -centre), centre-1), level, 0.501)
				lost += math.Pow(level*float64(scale)-float64(v), 2)
			}
			require.Less(t, lost, 0.99*plainError(x[panel.Block:], centre), f)
		}
	})
}

func TestLevelsKeepDamageVisible(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random *rand.Rand) {
		for _, f := range []panel.Format{panel.Q8Short, panel.Q4} {
			for i := range 3 * panel.Block {
				x, scale := noise(random, panel.Block), []float32{0}
				x[i/3] = math.Float32frombits([]uint32{0x7fc00000, 0xffc00000, 0x7f800000}[i%3])
				s.Levels[f](make([]byte, panel.Block), scale, x)
				require.True(t, math.IsNaN(float64(scale[0])), "%v, %v", f, x)
			}
		}
	})
}

// strandPanel rounds the same block for every channel.
func strandPanel(s *Set, block []float32) panel.Panel {
	p, _ := emptyPanel(panel.Q8Short, panel.Block)
	levels, scale := make([]uint32, panel.Block/4), []float32{0}
	s.Levels[panel.Q8Short](memory.As[byte](levels), scale, block)
	for c := range panel.Width {
		for i, word := range levels {
			p.Line(i)[c] = word
		}
		memory.As[uint16](p.Scales)[c] = weight.ToF16(scale[0])
	}
	return p
}

// A sum is greatest when the input is parallel to the weights. Tiny weights have coarse scales.
func TestStrandsDoNotOverflow(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, random *rand.Rand) {
		for range 500 {
			block, size, spread, share := noise(random, panel.Block), math.Exp2(-24*random.Float64()), random.Float64(), random.Float64()
			for i, v := range block {
				block[i] = float32(size * math.Copysign(math.Pow(math.Abs(float64(v)), spread), float64(v)+2*spread))
				if i > 0 && random.Float64() > share {
					block[i] = 0
				}
			}
			weights, held, opposite := strandPanel(s, block), make([]float32, panel.Block), make([]float32, panel.Block)
			weights.ReadChannel(held, 0)
			scaleTo(held, held, 1/max(dot(held, held), 1e-30))
			scaleTo(opposite, held, -1)
			rows := [][]float32{held, opposite}
			near(t, exactProduct(weights, rows), multiply(s, weights, rows), 0.03, block)
		}
	})
}
