package conformance

import (
	"cmp"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

func widen(values []float32) []float64 {
	wide := make([]float64, len(values))
	for i, value := range values {
		wide[i] = float64(value)
	}
	return wide
}

func (t table) widen() [][]float64 {
	wide := make([][]float64, len(t))
	for i, row := range t {
		wide[i] = widen(row)
	}
	return wide
}

func dot(a, b []float64) (sum float64) {
	for i, value := range a {
		sum += value * b[i]
	}
	return sum
}

// addScaled computes sum += scale·x and returns sum.
func addScaled(sum []float64, scale float64, x []float64) []float64 {
	for i, value := range x {
		sum[i] += scale * value
	}
	return sum
}

func scaled(scale float64, x []float64) []float64 {
	return addScaled(make([]float64, len(x)), scale, x)
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func silu(x float64) float64 { return x * sigmoid(x) }

// An activation is written as its model's paper has it. Nil is none.
type activation func(gate, up float64) float64

// A gating is an activation on the device and on the host.
type gating struct {
	name string
	backend.Activation
	apply activation
}

func swiGLU() *gating {
	return &gating{apply: func(gate, up float64) float64 { return silu(gate) * up }}
}

func geGLU() *gating {
	return &gating{"/gelu", backend.GeGLU(), func(x, up float64) float64 {
		return 0.5 * x * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x))) * up
	}}
}

// clampedGLU has a limit low enough that leaving it out is seen.
func clampedGLU() *gating {
	const slope, limit = 1.702, 1.25
	return &gating{"/clamped", backend.Activation{Slope: slope, Limit: limit, Shift: 1}, func(gate, up float64) float64 {
		gate = min(gate, limit)
		return gate * sigmoid(slope*gate) * (min(max(up, -limit), limit) + 1)
	}}
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

func logSumExp(x []float64) float64 {
	top, sum := slices.Max(x), 0.0
	for _, value := range x {
		sum += math.Exp(value - top)
	}
	return top + math.Log(sum)
}

// ranked lists the indices of the k largest values, with ties to the lower.
func ranked(x []float64, k int) []int {
	order := make([]int, len(x))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(x[b], x[a]) })
	return order[:k]
}

// A norm is on the device and on the host. The zero norm is none.
type norm struct {
	backend.Norm
	weight []float64
}

// norm has an epsilon large enough that leaving it out is seen.
func (r *rig) norm(size int) norm {
	weight := r.uniform(1, size, 0.5, 1.5)
	return norm{backend.Norm{Weight: r.upload(weight), Epsilon: 0.125}, widen(weight[0])}
}

func (n norm) apply(x []float64) []float64 {
	if n.weight == nil {
		return slices.Clone(x)
	}
	var out []float64
	for run := range slices.Chunk(x, len(n.weight)) {
		scale := 1 / math.Sqrt(dot(run, run)/float64(len(run))+float64(n.Epsilon))
		for i, value := range run {
			out = append(out, value*scale*n.weight[i])
		}
	}
	return out
}
