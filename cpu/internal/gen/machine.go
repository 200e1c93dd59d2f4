package main

import "github.com/specdec/specdec/cpu/internal/panel"

type (
	vec int // a vector register of 32-bit lanes
	gpr int // a general register, from 1 to 13; 0 is none
)

// A mem is the address base + index·scale + offset.
type mem struct {
	base, index   gpr
	scale, offset int
}

func at(base gpr, offset int) mem { return mem{base: base, offset: offset} }

// An op works lane by lane on two operands.
type op int

const (
	add op = iota
	sub
	mul
	div
	maximum // NaN if b is
	minimum
	addInt
	mulInt
	maxInt
	and
	xor
	addProduct // dst += a·b, rounded once
	subProduct
)

// A conversion works lane by lane on one operand.
type conversion int

const (
	toInt conversion = iota // to nearest
	toFloat
	root
	throughF16 // rounds to float16 and widens again
)

// An element is what a lane is in memory.
type element int

const (
	word   element = iota
	single         // one word: loads fill every lane, and stores take the first
	f16
	bf16 // loads only
	i16  // stores only, as is the next; they may spoil the register
	i8
)

// A condition compares signed integers.
type condition int

const (
	less condition = iota
	atLeast
	unequal
)

// A machine emits instructions. Its last two vector registers are its own.
type machine interface {
	scalars
	vectors
	products
}

type scalars interface {
	argument(dst gpr, name string)
	field(dst, record gpr, name string)
	set(dst gpr, n int)
	address(dst gpr, m mem)
	subtract(dst, a gpr)
	jump(c condition, a gpr, n int, label string)
	prefetch(m mem)
	leave()
}

type vectors interface {
	lanes() int
	registers() int
	floatArgument(dst vec, name string)
	floatResult(v vec, name string)
	constant(dst vec, bits uint32)
	// number gives each lane its number.
	number(dst vec)
	load(e element, dst vec, m mem)
	store(e element, m mem, v vec)
	move(dst, a vec)
	do(o op, dst, a, b vec)
	convert(c conversion, dst, a vec)
	// shift moves bits left, or right if n is negative.
	shift(dst, a vec, n int)
	// swap exchanges lanes whose numbers differ by distance, a power of two.
	swap(dst, a vec, distance int)
	// timesPlus sets dst to dst·a + b, rounded once.
	timesPlus(dst, a, b vec)
	timesPlusMemory(dst, a vec, b mem)
}

type products interface {
	// tileRows is the most rows whose sums fit the registers.
	tileRows(f panel.Format) int
	// traits says how this machine multiplies bytes.
	traits() traits
	beginProduct(f panel.Format)
	// weights loads a vector's share of a line. From Q4 on it takes the low or the high nibbles.
	weights(f panel.Format, dst vec, m mem, high bool)
	// lookUp replaces nibbles by their entries in the panel.Table at m. It spoils spare.
	lookUp(nibbles []vec, m mem, spare vec)
	// input loads a word for accumulate.
	input(dst vec, m mem)
	// accumulate adds each lane's products to sums. With traits.shortSums, a block's first call sets the sums.
	accumulate(f panel.Format, sums, weights, input vec, first bool)
	// widen ends a block of short sums: it multiplies each pair by a pair of int16, and adds the products.
	widen(sums []vec, factors vec)
}

type traits struct {
	// shortSums: products of bytes are summed in pairs as int16, which saturate. Small levels stay there for a run.
	shortSums bool
	// signedWeights: levels that fill a byte are centred as they are loaded.
	signedWeights bool
}

// fillsBytes reports whether a format's levels may take any byte, so that their sums are never short.
func fillsBytes(f panel.Format) bool { return f == panel.Q8 || f == panel.Q4Table }

// sumsStrands reports whether a format's short sums fit only once they are centred, which needs a start for each strand.
func (t traits) sumsStrands(f panel.Format) bool {
	return t.shortSums && (f == panel.Q8Short || f.TopBits() > 0)
}

// A generator describes kernels.
type generator struct {
	machine
	*listing
}

// loop runs body while count is at least step, and takes step off it each time.
func (g *generator) loop(count gpr, step int, body func()) {
	top, end := g.newLabel(), g.newLabel()
	g.jump(less, count, step, end)
	g.label(top)
	body()
	g.advance(-step, count)
	g.jump(atLeast, count, step, top)
	g.label(end)
}

func (g *generator) advance(n int, registers ...gpr) {
	for _, r := range registers {
		g.address(r, at(r, n))
	}
}

// fold combines vectors and then their lanes, and leaves the result in every lane of the first.
func (g *generator) fold(o op, spare vec, vectors ...vec) {
	for ; len(vectors) > 1; vectors = vectors[:len(vectors)/2] {
		for i := range len(vectors) / 2 {
			g.do(o, vectors[i], vectors[i], vectors[i+len(vectors)/2])
		}
	}
	for distance := g.lanes() / 2; distance > 0; distance /= 2 {
		g.foldAcross(o, spare, vectors[0], distance)
	}
}

func (g *generator) foldAcross(o op, spare, v vec, distance int) {
	g.swap(spare, v, distance)
	g.do(o, v, v, spare)
}

// series lists n registers from first on.
func series(first vec, n int) (registers []vec) {
	for i := range n {
		registers = append(registers, first+vec(i))
	}
	return registers
}
