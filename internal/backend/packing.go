package backend

import (
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// A Packing is what a device keeps of each weight of a matrix. From Bits8 on, that is a level, and one or two terms for
// each block of weight.BlockValues. A weight is then scale·(level − centre) + minimum.
type Packing uint8

// Every device has the first four packings. Weights are never rounded to the others but for Float8 and Bits4Min, so
// they serve only to keep a file's own levels.
const (
	Bits32 Packing = iota
	Bits16         // as fine as bfloat16
	Bits8          // a scale
	Bits4          // a scale

	Bits4Min // a scale and a minimum
	Table4   // two scales; a level stands for an entry of the matrix's weight.Table
	Bits5Min // a scale and a minimum
	Bits6    // two scales
	Bits6Min // a scale and a minimum
	Bits8Min // a scale and a minimum
	Float8   // a scale; a level is an E4M3 float
)

var packings = [...]struct {
	bits, centre  int
	minima, split bool
}{
	Bits32:   {bits: 32},
	Bits16:   {bits: 16},
	Bits8:    {bits: 8, centre: 128},
	Bits4:    {bits: 4, centre: 8},
	Bits4Min: {bits: 4, minima: true},
	Table4:   {bits: 4, split: true},
	Bits5Min: {bits: 5, centre: 16, minima: true},
	Bits6:    {bits: 6, centre: 32, split: true},
	Bits6Min: {bits: 6, centre: 32, minima: true},
	Bits8Min: {bits: 8, centre: 128, minima: true},
	Float8:   {bits: 8},
}

// Bits is the size of a weight, without its share of the terms.
func (p Packing) Bits() int { return packings[p].bits }

// Centre is the level whose weight is the minimum, or zero.
func (p Packing) Centre() int { return packings[p].centre }

// Minima reports whether a block's second term is a minimum.
func (p Packing) Minima() bool { return packings[p].minima }

// Split reports whether a block's second term is the scale of its second half.
func (p Packing) Split() bool { return packings[p].split }

// Terms counts a block's scales and minimum.
func (p Packing) Terms() int {
	switch {
	case p < Bits8:
		return 0
	case p.Minima() || p.Split():
		return 2
	default:
		return 1
	}
}

// Bytes is the size of that many weights, with terms of 16 bits.
func (p Packing) Bytes(weights int) int {
	return weights*p.Bits()/8 + weights/weight.BlockValues*p.Terms()*2
}

// KeepsLevels reports whether the packing holds an encoding's own levels.
func (p Packing) KeepsLevels(e weight.Encoding) bool {
	s := e.Scheme()
	switch {
	case p < Bits8, s.Bits == 0, s.Float != (p == Float8), (s.Table != nil) != (p == Table4), s.Split && !p.Split():
		return false
	case p.Minima():
		return s.Bits <= p.Bits()
	default:
		return s.Bits == p.Bits() && !s.Minima
	}
}

// suits is KeepsLevels but for Q2_K. No packing has its minimum for each half of a block, and 4 bits come close.
func (p Packing) suits(e weight.Encoding) bool {
	return p.KeepsLevels(e) || p == Bits4Min && e.Scheme() == weight.Q2K.Scheme()
}

// A Policy chooses packings. Its members are all that differs between devices, and changing one changes logits.
type Policy struct {
	// Has lists the device's packings after the first four. Levels that none of them keeps are rounded to Bits8.
	Has []Packing
	// Minima adds Bits4Min to Has.
	Minima bool
	// KeepMixed leaves a matrix as it is stored when Q4 is asked for and only some parts have 4 bits.
	KeepMixed bool
	// RoundIntegers keeps stored integers and booleans in 16 bits rather than 32.
	RoundIntegers bool
}

// A Packer is a device that tells its Policy, so that a model's size is known before it loads.
type Packer interface{ Policy() Policy }

func (p Policy) has(packing Packing) bool {
	return packing <= Bits4 || packing == Bits4Min && p.Minima || slices.Contains(p.Has, packing)
}

// Choose gives the packing of a matrix that has at least one part.
func (p Policy) Choose(w Weights) Packing {
	switch w.Format {
	case F32:
		return Bits32
	case BF16:
		return Bits16
	case Q8:
		return Bits8
	case FP8:
		if p.has(Float8) && !w.Head {
			return Float8
		}
		return Bits8
	}
	stored := p.stored(w.Parts...)
	hasNibbles := func(part weight.Tensor) bool { return p.stored(part).Bits() == 4 }
	switch {
	case w.Format == Stored:
		return stored
	case stored.Bits() == 4, p.KeepMixed && slices.ContainsFunc(w.Parts, hasNibbles): // Rounding twice would only lose.
		return stored
	case w.Head:
		return Bits8
	default:
		return Bits4
	}
}

// stored is the smallest packing that is fine enough for every part.
func (p Policy) stored(parts ...weight.Tensor) Packing {
	table := parts[0].Encoding.Scheme().Table
	for _, packing := range [...]Packing{Bits4, Bits4Min, Table4, Bits5Min, Bits6, Bits6Min, Bits8, Float8, Bits8Min} {
		unsuited := func(part weight.Tensor) bool {
			return !packing.suits(part.Encoding) || part.Encoding.Scheme().Table != table
		}
		if p.has(packing) && !slices.ContainsFunc(parts, unsuited) {
			return packing
		}
	}
	packing := Bits8
	for _, part := range parts {
		packing = min(packing, p.roundedTo(part.Encoding))
	}
	return packing
}

// roundedTo is the packing for an encoding whose levels, if it has any, cannot be kept.
func (p Policy) roundedTo(e weight.Encoding) Packing {
	switch {
	case e == weight.Expanded || e.Scheme().Bits > 0:
		return Bits8
	case e == weight.F16 || e == weight.BF16, p.RoundIntegers && e != weight.F32:
		return Bits16
	default:
		return Bits32
	}
}
