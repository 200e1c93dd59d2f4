package panel

// Sizes, in values.
const (
	Width = 32  // channels in a panel
	Block = 32  // values that share a scale in Q8 and Q4; the summed axis is padded to a multiple
	Slab  = 256 // values that one call of a kernel sums; they share a scale in I16
)

// LineBytes is the size of a word for each channel.
const LineBytes = 4 * Width

// A Format is an encoding of panels.
type Format uint8

// The formats, finest first.
const (
	F32     Format = iota // a line for each value
	Pairs                 // words of two int16, whose sums are left as int32; for keys and values
	BF16                  // words of two bfloat16; only tiles multiply it
	I16                   // words of two int16, and a float32 scale for each slab
	Q8                    // words of four bytes centred on 128, and a float16 scale for each block
	Q8Short               // like Q8, rounded by us: where sums are short, no strand is longer than StrandLength
	Q4                    // like Q8, with nibbles centred on 8: a block's first 16 values are low nibbles, the rest high
	Q4Min                 // like Q4 but not centred, and with float16 minima after each block's scales
	Q4Table               // like Q4, with nibbles that index a table, and with a scale for each half of a block
	Q5Min                 // like Q4Min but centred on 16, and with a line of fifth bits after each block's minima
	Q6                    // like Q4Table but centred on 32 and without a table, and with two lines of top bits after the scales
	Q6Min                 // like Q6, with the scale and minimum of Q4Min

	Formats = iota
)

func (f Format) String() string {
	return [...]string{"F32", "Pairs", "BF16", "I16", "Q8", "Q8Short", "Q4", "Q4Min", "Q4Table", "Q5Min", "Q6", "Q6Min"}[f]
}

// HasPairs reports whether a word has two int16.
func (f Format) HasPairs() bool { return f == Pairs || f == I16 }

// HasBytes reports whether a level takes a byte.
func (f Format) HasBytes() bool { return f == Q8 || f == Q8Short }

// HasMinima reports whether a block's second terms are minima.
func (f Format) HasMinima() bool { return f == Q4Min || f == Q5Min || f == Q6Min }

// Split reports whether a block's second terms are the scales of its second half.
func (f Format) Split() bool { return f == Q4Table || f == Q6 }

// TopBits is how many bits a level has above its nibble, and so how many lines a block has for them.
func (f Format) TopBits() int { return topBits[f] }

var topBits = [Formats]int{Q5Min: 1, Q6: 2, Q6Min: 2}

// TopMask has those bits of four levels.
func (f Format) TopMask() uint32 { return (1<<f.TopBits() - 1) * 0x10101010 }

// Top finds the top bits of a block's ith four values: their line, counted from the block's scales, and their place in
// each byte of a word.
func (f Format) Top(i int) (line, shift int) { return 1 + i*f.TopBits()/8, i * f.TopBits() % 8 }

// Run is how many values of a block are summed as integers, and so share a scale of input. Six bits take half a block,
// since that is what an int16 can sum.
func (f Format) Run() int {
	if f.Split() || f == Q6Min {
		return Block / 2
	}
	return Block
}

// Planes is how many distant stretches of memory an integer format deals its lines to. A core's prefetchers
// read four streams at once about a third faster than one.
const Planes = 4

// Lines counts the lines of a panel whose summed axis has the given length.
func (f Format) Lines(depth int) int { return depth >> lineShifts[f] }

var lineShifts = [Formats]uint8{Pairs: 1, BF16: 1, I16: 1, Q8: 2, Q8Short: 2, Q4: 3, Q4Min: 3, Q4Table: 3, Q5Min: 3, Q6: 3, Q6Min: 3}

// PlaneBytes is a panel's share of each plane. The formats before I16 have but one.
func (f Format) PlaneBytes(depth int) int {
	if f < I16 {
		return depth * LineBytes >> lineShifts[f]
	}
	return f.Lines(depth) * (LineBytes / Planes)
}

// ScaleBytes is the size of a panel's scales, minima and top bits.
func (f Format) ScaleBytes(depth int) int {
	switch f {
	case F32, Pairs, BF16:
		return 0
	case I16:
		return (depth + Slab - 1) / Slab * LineBytes
	case Q8, Q8Short, Q4:
		return depth / Block * LineBytes / 2
	default:
		return depth / Block * LineBytes * (1 + f.TopBits())
	}
}

// Bytes is the whole size of a panel.
func (f Format) Bytes(depth int) int { return depth*LineBytes>>lineShifts[f] + f.ScaleBytes(depth) }

// Centre is the level that stands for zero.
func (f Format) Centre() int {
	return [Formats]int{Q8: 128, Q8Short: 128, Q4: 8, Q4Table: 128, Q5Min: 16, Q6: 32, Q6Min: 32}[f]
}

// InputBytes is the room that a slab of one row of input takes, once prepared for panels of this format.
func (f Format) InputBytes() int {
	switch f {
	case F32, Pairs, BF16:
		return 4*Slab + 64 // the spare cache line keeps rows out of each other's sets
	case I16:
		return I16Scale + 64
	default:
		return Slab / f.Run() * f.InputRunBytes()
	}
}

// InputRunBytes is the room that a run of input takes.
func (f Format) InputRunBytes() int { return f.Run() + inputWordBytes }

// ScaleLines is how many lines of a panel of keys carry scales, for which a page has no other room. The lowest bit of each int16
// in line i is bit i of a bfloat16: the key's scale in the first of a pair, and its value's in the second.
const ScaleLines = 16

// LowTerms is the offset of the second terms in a slab of input for BF16, where each value is the sum of two bfloat16.
const LowTerms = 2 * Slab

// I16Scale is the offset of the float32 scale in a slab of int16 input.
const I16Scale = 2 * Slab

// A run of input for Q8 and the formats after it has signed bytes, and then words at these offsets.
const (
	InputScale = 4 * iota // float32, with its low bits clear so that Magic times it is exact
	InputBias             // float32: −Magic·scale
	InputStart            // int32: Magic's bits, less the levels' sum times the weights' centre
	InputTotal            // float32: scale times the levels' sum
	inputWordBytes
)

// Magic is a float32 whose bits, plus a small integer, are the bits of their sum. An integer sum that starts
// from it needs no conversion.
const Magic = 3 << 22

// ExpFloor keeps exponentials, and their products with values, clear of the slow subnormal numbers.
const ExpFloor = -60
