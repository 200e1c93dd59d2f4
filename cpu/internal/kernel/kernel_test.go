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

func eachSet(t *testing.T, test func(*testing.T, *Set, *rand.Rand)) {
	for _, s := range Sets() {
		t.Run(s.Name, func(t *testing.T) { test(t, s, rand.New(rand.NewPCG(1, 2))) })
	}
}

func noise(random *rand.Rand, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func near(t *testing.T, want, got []float32, tolerance float64, what ...any) {
	t.Helper()
	require.Len(t, got, len(want), what)
	for i, w := range want {
		if !(math.Abs(float64(got[i]-w)) <= tolerance) {
			require.Failf(t, "values differ", "%v: element %d is %g, not %g", what, i, got[i], w)
		}
	}
}

// Each vector kernel must match the portable one at every length, and write nothing past the end.
func TestVectorsMatchPortable(t *testing.T) {
	kernels := map[string]func(s *Set, dst, x, y []float32){
		"Dot":         func(s *Set, dst, x, y []float32) { dst[0] = s.Dot(x, y) / 8 },
		"Max":         func(s *Set, dst, x, _ []float32) { dst[0] = max(s.Max(x), -9) },
		"Scale":       func(s *Set, dst, x, _ []float32) { s.Scale(dst, x, 0.3) },
		"ScaleBy":     func(s *Set, dst, x, y []float32) { s.ScaleBy(dst, x, y, 0.3) },
		"ScaleInts":   func(s *Set, dst, x, _ []float32) { s.ScaleInts(dst, x, 1e-9) },
		"ScaleIntsBy": func(s *Set, dst, x, y []float32) { s.ScaleIntsBy(dst, x, y); scaleTo(dst, dst[:len(x)], 1e-9) },
		"AddScaled":   func(s *Set, dst, x, _ []float32) { s.AddScaled(dst, x, 0.3) },
		"MulAdd":      func(s *Set, dst, x, y []float32) { s.MulAdd(dst, x, y) },
		"Cap":         func(s *Set, dst, x, _ []float32) { s.Cap(dst, x, 0.75) },
		"Activate":    func(s *Set, dst, x, y []float32) { s.Activate(dst, x, y, 1.7, 0.07, 0.5, 1) },
		"Gate":        func(s *Set, dst, x, y []float32) { s.Gate(dst, x, y) },
		"Exp":         func(s *Set, dst, x, _ []float32) { dst[len(dst)-1] = s.Exp(dst, x, 1, 0.5) / 32 },
		"Rotate":      func(s *Set, dst, x, y []float32) { s.Rotate(dst[:len(x)], dst[len(x):], x, y) },
	}
	eachSet(t, func(t *testing.T, s *Set, random *rand.Rand) {
		for name, run := range kernels {
			for n := range 100 {
				x, y, want := noise(random, n), noise(random, n), noise(random, 2*n+17)
				got := slices.Clone(want)
				run(portable(), want, x, y)
				run(s, got, x, y)
				near(t, want, got, 2e-6, name, n)
			}
		}
	})
}

func TestExponentialsOverTheirRange(t *testing.T) {
	eachSet(t, func(t *testing.T, s *Set, _ *rand.Rand) {
		x, got := make([]float32, 2001), make([]float32, 2001)
		for i := range x {
			x[i] = float32(i) * panel.ExpFloor / 2000
		}
		s.Exp(got, x, 0, 1)
		for i, v := range x {
			require.InEpsilon(t, math.Exp(float64(v)), got[i], 3e-7*(1-float64(v)/8), "exp(%g)", v)
		}
		extremes := []float32{-1e30, -100, 0, 100, 1e30, float32(math.NaN())}
		s.Gate(got, []float32{1, 1, 1, 1, 1, 1}, extremes)
		near(t, []float32{0, 0, 0.5, 1, 1}, got[:5], 1e-20)
		require.True(t, math.IsNaN(float64(got[5])))
	})
}

func TestPanelKernelsMatchPortable(t *testing.T) {
	const rows, stride = 5, 37
	kernels := map[string]func(s *Set, dst, x []float32){
		"Store":      func(s *Set, dst, x []float32) { s.Store(dst, 4*stride, x) },
		"StoreAdded": func(s *Set, dst, x []float32) { s.StoreAdded(dst, 4*stride, x) },
		"StoreGated": func(s *Set, dst, x []float32) { s.StoreGated(dst, 4*stride, x) },
		"Update":     func(s *Set, dst, x []float32) { s.Update(dst, x, x[:rows], x[rows:], 0.7) },
		"ToF16":      func(s *Set, dst, x []float32) { s.ToF16(memory.As[uint16](dst), x) },
		"FromF16":    func(s *Set, dst, _ []float32) { s.FromF16(dst, []uint16{0x3f80, 17: 0xc012, 31: 0x0201}) },
		"FromBF16":   func(s *Set, dst, _ []float32) { s.FromBF16(dst, []uint16{0x3f80, 17: 0xc012, 31: 0x3e01}) },
	}
	eachSet(t, func(t *testing.T, s *Set, random *rand.Rand) {
		for name, run := range kernels {
			x, want := noise(random, rows*panel.Width), noise(random, rows*stride)
			got := slices.Clone(want)
			run(portable(), want, x)
			run(s, got, x)
			near(t, want, got, 2e-6, name)
		}
	})
}
