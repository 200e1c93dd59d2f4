package backend

import "github.com/specdec/specdec/internal/weight"

// A Format is how a device keeps a matrix, and so how it multiplies by it.
type Format uint8

// The formats. F32 also keeps activations in full; the others may round or quantise them, row by row.
const (
	Stored Format = iota // the device's nearest to the finest encoding among the parts
	F32
	BF16
	Q8
	Q4
	FP8 // Q8 on a device that has no Float8
)

// Weights describes a matrix to pack. Any shape is allowed.
type Weights struct {
	// Parts are stacked: they have the same columns, and their rows are the output channels.
	Parts  []weight.Tensor
	Format Format
	// Gated weights are a gate and an up projection of equal height, and a product gives their Activation.
	Gated bool
	// Experts, if not 0, divides Parts evenly among that many matrices of one shape.
	Experts int
	// Head marks an embedding or output head, where coarse rounding costs most.
	Head bool
	// Inexact weights may be rounded again to as many bits, if the device multiplies them faster so.
	Inexact bool
}

// A Matrix is packed weights.
type Matrix interface {
	// Shape gives the columns of a product's result and of its input, for one expert.
	Shape() (out, in int)
	Bytes() int
	Free()
}
