// Package kernel has the inner loops of the CPU back end: a set for each instruction set.
package kernel

//go:generate go run ../gen

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
)

// A Product adds rows of input times part of a panel to Sums. Each sum takes its terms in order, so a row's
// bits do not depend on Rows, and a float product may be cut anywhere along its depth.
type Product struct {
	panel.Panel
	Sums   []float32 // panel.Width for each row
	Inputs []byte
	// Strides are in bytes. Formats from I16 on ignore them: their sums are dense, and their inputs Format.InputBytes apart.
	SumStride, InputStride int
	// Depth is at least 1, even for Pairs, and from I16 on whole blocks, up to a slab.
	Rows, Depth int
	// The kernel prefetches from Ahead.
	Ahead uintptr
	Pace  Pace
	// Products on tiles take a panel's whole depth, with each slab's inputs SlabStride bytes after the last.
	SlabStride int
	// Scratch has panel.ScratchBytes bytes from the start of a cache line. Tiles and the formats after Q4Min need it.
	Scratch []byte
}

// A Pace is how many bytes prefetching moves on for every 64 that a tile of rows loads from each plane.
type Pace struct {
	Full, Rest int // in full tiles, and in the one for the remaining rows
}

// A Finish moves rows of panel.Width dense sums to rows of out that are stride bytes apart.
type Finish func(out []float32, stride int, sums []float32)

// A Set is the kernels of one instruction set. Those on vectors take their length from x, accept any length
// unless they say otherwise, and may work in place.
type Set struct {
	Name string

	Multiply [panel.Formats]func(*Product)
	// Tiles has the products on AMX, for the formats that gain from it.
	Tiles [panel.Formats]func(*Product)
	// TileRows is how many rows share one load of the weights.
	TileRows [panel.Formats]int
	// OnePassRows is how many rows fit the registers beside all of a panel's channels.
	OnePassRows int
	// Quantize turns whole blocks into input for BF16, and for Q8 and the formats after it.
	Quantize [panel.Formats]func(dst []byte, x []float32)
	// StoreGated writes half as many columns: SiLU of the first half of the sums, times the second.
	Store, StoreAdded, StoreGated Finish

	Dot       func(x, y []float32) float32
	Max       func(x []float32) float32
	Scale     func(dst, x []float32, scale float32)
	ScaleBy   func(dst, x, y []float32, scale float32) // dst = x·scale·y
	AddScaled func(dst, x []float32, scale float32)    // dst += x·scale
	// These take the bits of x as int32, and multiply them by scale or by y.
	ScaleInts   func(dst, x []float32, scale float32)
	ScaleIntsBy func(dst, x, y []float32)
	MulAdd      func(dst, x, y []float32) // dst += x·y
	Gate        func(dst, x, y []float32) // dst = x·sigmoid(y)
	Rotate      func(x, y, cos, sin []float32)
	Cap         func(dst, x []float32, scale float32) // dst = scale·tanh(x/scale)
	// Activate is backend.Activation, with x for the gate and y for the up projection.
	Activate func(dst, x, y []float32, slope, cubic, limit, shift float32)
	// Exp sets dst to exp((x−top)·scale), but no less than exp(panel.ExpFloor), and returns the sum.
	Exp func(dst, x []float32, top, scale float32) float32
	// SlotScales reads the scales that a panel of keys carries.
	SlotScales func(keys, values []float32, x []byte)
	// Update sets a float32 panel dst to decay·src + x·yᵀ, for y of panel.Width.
	Update func(dst, src, x, y []float32, decay float32)

	// These take whole blocks.
	ToF16    func(dst []uint16, x []float32)
	ToI16    func(dst []int16, x []float32, scale float32)
	FromF16  func(dst []float32, x []uint16)
	FromBF16 func(dst []float32, x []uint16)
	// Levels rounds each block of weights for Q8Short or Q4, with a scale that is a float16.
	Levels [panel.Formats]func(levels []byte, scales, x []float32)

	// Touch reads panel.Planes adjacent planes of whole lines as fast as it can.
	Touch func(x []byte, plane int)
}

// Sets lists the sets that this processor can run, best first.
func Sets() []*Set { return append(native(), portable()) }

// treatQ8ShortAsQ8 is for a set whose sums are all of 32 bits.
func (s *Set) treatQ8ShortAsQ8() {
	const short, usual = panel.Q8Short, panel.Q8
	s.Multiply[short], s.TileRows[short], s.Quantize[short] = s.Multiply[usual], s.TileRows[usual], s.Quantize[usual]
}

// Prepare turns whole blocks, up to a slab, into input for panels of a format.
func (s *Set) Prepare(f panel.Format, dst []byte, x []float32) {
	switch f {
	case panel.F32:
		copy(memory.As[float32](dst), x)
	case panel.I16:
		scale := s.I16Scale(x)
		s.ToI16(memory.As[int16](dst), x, 1/scale)
		memory.As[float32](dst[panel.I16Scale:])[0] = scale
	default:
		s.Quantize[f](dst, x)
	}
}

// I16Scale is the least unit in which a slab's Euclidean length, rounded, fits an int16. By the Cauchy–Schwarz
// inequality the dot product of two such slabs fits an int32.
func (s *Set) I16Scale(x []float32) float32 {
	const longest, least = math.MaxInt16 - 16, 0x1p-60
	return max(float32(math.Sqrt(float64(s.Dot(x, x))))/longest, least)
}
