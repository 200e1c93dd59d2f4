package backend

import "math"

// An Activation joins a gate and an up projection. With g = min(gate, Limit) and u = up clamped to ±Limit, it is
//
//	(u + Shift) · g · sigmoid(Slope·g + Cubic·g³)
//
// The zero Activation is SwiGLU, silu(gate) · up, which devices compute by a shorter way.
type Activation struct{ Slope, Cubic, Limit, Shift float32 }

// GeGLU has the tanh form of GELU in the place of SiLU.
func GeGLU() Activation {
	const slope = 2 * math.Sqrt2 / math.SqrtPi
	return Activation{Slope: slope, Cubic: 0.044715 * slope, Limit: math.MaxFloat32}
}

// Spelled gives the zero Activation its numbers.
func (a Activation) Spelled() Activation {
	if a == (Activation{}) {
		return Activation{Slope: 1, Limit: math.MaxFloat32}
	}
	return a
}
