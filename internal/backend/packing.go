package backend

import (
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// A Packing is what a device keeps of each weight of a matrix.
type Packing uint8

// The packings, finest first. The last three have terms for each block of weight.BlockValues.
const (
	Bits32   Packing = iota
	Bits16           // as fine as bfloat16
	Bits8            // a scale
	Bits4            // a scale
	Bits4Min         // a scale and a minimum; only for weights that are stored so
)

// Bits is the size of a weight, without its share of the terms.
func (p Packing) Bits() int { return 32 >> min(p, Bits4) }

// Terms counts a block's scale and minimum.
func (p Packing) Terms() int { return [...]int{Bits8: 1, Bits4: 1, Bits4Min: 2}[p] }

// KeepsLevels reports whether the packing holds an encoding's own levels, which weight.Encoding.ReadLevels gives.
func (p Packing) KeepsLevels(e weight.Encoding) bool {
	switch p {
	case Bits8:
		return e == weight.Q8Zero
	case Bits4:
		return e == weight.Q4Zero
	case Bits4Min:
		return e == weight.Q4One || e == weight.Q4K
	default:
		return false
	}
}

// A Policy chooses packings. Its members are all that differs between devices, and changing one changes logits.
type Policy struct {
	// Minima means that the device has Bits4Min. Without it, blocks with a minimum take 8 bits.
	Minima bool
	// KeepMixed leaves a matrix as it is stored when Q4 is asked for and only some parts have 4 bits.
	KeepMixed bool
	// RoundIntegers keeps stored integers and booleans in 16 bits rather than 32.
	RoundIntegers bool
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
	}
	stored := p.stored(w.Parts)
	hasNibbles := func(part weight.Tensor) bool { return p.nearest(part.Encoding) >= Bits4 }
	switch {
	case w.Format == Stored:
		return stored
	case stored >= Bits4, p.KeepMixed && slices.ContainsFunc(w.Parts, hasNibbles): // Rounding twice would only lose.
		return stored
	case w.Head:
		return Bits8
	default:
		return Bits4
	}
}

// stored is the smallest packing that is fine enough for every part.
func (p Policy) stored(parts []weight.Tensor) Packing {
	packing := p.nearest(parts[0].Encoding)
	for _, part := range parts[1:] {
		if other := p.nearest(part.Encoding); other != packing {
			packing = min(packing, other, Bits8)
		}
	}
	return packing
}

func (p Policy) nearest(e weight.Encoding) Packing {
	switch {
	case e == weight.F16 || e == weight.BF16, p.RoundIntegers && (e == weight.I64 || e == weight.Bool):
		return Bits16
	case Bits4.KeepsLevels(e):
		return Bits4
	case Bits4Min.KeepsLevels(e) && p.Minima:
		return Bits4Min
	case e.BlockSize() > 1:
		return Bits8
	default:
		return Bits32
	}
}
