package main

import (
	"fmt"
	"math/bits"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// neon is arm64 with the dot-product extension. Go's assembler lacks most of its vector instructions, so they
// go in as words. R14 holds computed addresses.
type neon struct {
	*listing
	i8mm bool // multiplies unsigned weights as they are, and two rows at once
}

const neonTemp, neonHelper vec = 31, 30

// An instruction is a name and an encoding with all registers zero.
type instruction struct {
	name string
	bits uint32
}

func (m *neon) word(i instruction, dst vec, operands ...vec) {
	encoding, text := i.bits|uint32(dst), fmt.Sprintf("%s v%d", i.name, dst)
	for n, v := range operands {
		encoding |= uint32(v) << [...]int{5, 16}[n]
		text += fmt.Sprintf(", v%d", v)
	}
	m.emit("WORD $%#08x /* %s */", encoding, text)
}

// m spells an address, after adding any index to the base.
func (m *neon) m(a mem) string {
	if a.index == 0 {
		return fmt.Sprintf("%s(R%d)", m.offset(a), a.base)
	}
	m.emit("ADD R%d<<%d, R%d, R14", a.index, bits.TrailingZeros(uint(a.scale)), a.base)
	return m.offset(a) + "(R14)"
}

func (m *neon) lanes() int     { return 4 }
func (m *neon) registers() int { return 32 }

func (m *neon) argument(dst gpr, name string)      { m.emit("MOVD %s, R%d", m.frame(name), dst) }
func (m *neon) field(dst, record gpr, name string) { m.emit("MOVD %s(R%d), R%d", name, record, dst) }
func (m *neon) set(dst gpr, n int)                 { m.emit("MOVD $%d, R%d", n, dst) }
func (m *neon) subtract(dst, a gpr)                { m.emit("SUB R%d, R%d", a, dst) }
func (m *neon) prefetch(a mem)                     { m.emit("PRFM %s, PLDL2KEEP", m.m(a)) }
func (m *neon) leave()                             { m.emit("RET") }

func (m *neon) address(dst gpr, a mem) {
	if a.index != 0 {
		m.emit("ADD R%d<<%d, R%d, R%d", a.index, bits.TrailingZeros(uint(a.scale)), a.base, dst)
		a.base = dst
	}
	if a.offset != 0 || a.base != dst {
		m.emit("ADD $%d, R%d, R%d", a.offset, a.base, dst)
	}
}

func (m *neon) jump(c condition, a gpr, n int, label string) {
	m.emit("CMP $%d, R%d", n, a)
	m.emit("%s %s", [...]string{less: "BLT", atLeast: "BGE", unequal: "BNE"}[c], label)
}

func (m *neon) spread(v vec) { m.emit("VDUP V%d.S[0], V%[1]d.S4", v) }

func (m *neon) floatArgument(dst vec, name string) {
	m.emit("FMOVS %s, F%d", m.frame(name), dst)
	m.spread(dst)
}

func (m *neon) floatResult(v vec, name string) { m.emit("FMOVS F%d, %s", v, m.frame(name)) }

func (m *neon) constant(dst vec, bits uint32) { m.vector(dst, bits, bits, bits, bits) }

func (m *neon) number(dst vec) { m.vector(dst, 0, 1, 2, 3) }

func (m *neon) vector(dst vec, words ...uint32) {
	m.emit("MOVD $constants<>(SB), R14")
	m.emit("FMOVQ %d(R14), F%d", m.words(words...), dst)
}

var (
	widenF16  = instruction{"fcvtl", 0x0e217800}
	narrowF16 = instruction{"fcvtn", 0x0e216800}
)

func transfer(e element) string {
	return map[element]string{word: "FMOVQ", single: "FMOVS", f16: "FMOVD", bf16: "FMOVD", i16: "FMOVD", i8: "FMOVS"}[e]
}

func (m *neon) load(e element, dst vec, a mem) {
	m.emit("%s %s, F%d", transfer(e), m.m(a), dst)
	switch e {
	case single:
		m.spread(dst)
	case f16:
		m.word(widenF16, dst, dst)
	case bf16:
		m.word(instruction{"shll #16", 0x2e613800}, dst, dst)
	}
}

func (m *neon) store(e element, a mem, v vec) {
	if e == f16 {
		m.word(narrowF16, neonTemp, v)
		v = neonTemp
	}
	if e == i16 || e == i8 {
		m.word(instruction{"xtn.4h", 0x0e612800}, v, v)
	}
	if e == i8 {
		m.word(instruction{"xtn.8b", 0x0e212800}, v, v)
	}
	m.emit("%s F%d, %s", transfer(e), v, m.m(a))
}

func (m *neon) move(dst, a vec) { m.emit("VMOV V%d.B16, V%d.B16", a, dst) }

func (m *neon) do(o op, dst, a, b vec) {
	m.word([...]instruction{
		add: {"fadd", 0x4e20d400}, sub: {"fsub", 0x4ea0d400}, mul: {"fmul", 0x6e20dc00}, div: {"fdiv", 0x6e20fc00},
		maximum: {"fmax", 0x4e20f400}, minimum: {"fmin", 0x4ea0f400},
		addInt: {"add", 0x4ea08400}, mulInt: {"mul", 0x4ea09c00}, maxInt: {"smax", 0x4ea06400},
		and: {"and", 0x4e201c00}, xor: {"eor", 0x6e201c00},
		addProduct: {"fmla", 0x4e20cc00}, subProduct: {"fmls", 0x4ea0cc00},
	}[o], dst, a, b)
}

func (m *neon) timesPlus(dst, a, b vec) {
	m.move(neonTemp, dst)
	m.move(dst, b)
	m.do(addProduct, dst, neonTemp, a)
}

func (m *neon) timesPlusMemory(dst, a vec, b mem) {
	m.move(neonTemp, dst)
	m.load(word, dst, b)
	m.do(addProduct, dst, neonTemp, a)
}

func (m *neon) convert(c conversion, dst, a vec) {
	m.word([...]instruction{
		toInt: {"fcvtns", 0x4e21a800}, toFloat: {"scvtf", 0x4e21d800}, root: {"fsqrt", 0x6ea1f800}, throughF16: narrowF16,
	}[c], dst, a)
	if c == throughF16 {
		m.word(widenF16, dst, dst)
	}
}

func (m *neon) shift(dst, a vec, n int) {
	if n < 0 {
		m.emit("VUSHR $%d, V%d.S4, V%d.S4", -n, a, dst)
	} else {
		m.emit("VSHL $%d, V%d.S4, V%d.S4", n, a, dst)
	}
}

func (m *neon) swap(dst, a vec, distance int) {
	if distance == 1 {
		m.emit("VREV64 V%d.S4, V%d.S4", a, dst)
	} else {
		m.emit("VEXT $8, V%d.B16, V%[1]d.B16, V%d.B16", a, dst)
	}
}

func (m *neon) traits() traits            { return traits{signedWeights: !m.i8mm} }
func (m *neon) tileRows(panel.Format) int { return 6 }

func (m *neon) beginProduct(f panel.Format) {
	switch {
	case f.HasPairs(): // a shuffle that puts the first of each pair in the low half
		m.vector(neonHelper, 0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a)
	case f == panel.Q8 && !m.i8mm:
		m.constant(neonHelper, 0x80808080)
	case f >= panel.Q4:
		m.constant(neonHelper, 0x0f0f0f0f)
	}
}

func (m *neon) weights(f panel.Format, dst vec, a mem, high bool) {
	m.load(word, dst, a)
	switch {
	case f.HasPairs():
		m.emit("VTBL V%d.B16, [V%d.B16], V%[2]d.B16", neonHelper, dst)
	case f == panel.Q8 && !m.i8mm:
		m.do(xor, dst, dst, neonHelper)
	case high:
		m.emit("VUSHR $4, V%d.B16, V%[1]d.B16", dst)
	case f >= panel.Q4:
		m.do(and, dst, dst, neonHelper)
	}
}

func (m *neon) lookUp(nibbles []vec, table mem, spare vec) {
	table.offset += fieldOffset[panel.Table]("Signed")
	m.load(word, spare, table)
	for _, v := range nibbles {
		m.emit("VTBL V%d.B16, [V%d.B16], V%[1]d.B16", v, spare)
	}
}

// input fills only the first lane, since accumulate multiplies by element.
func (m *neon) input(dst vec, a mem) { m.emit("FMOVS %s, F%d", m.m(a), dst) }

func (m *neon) accumulate(f panel.Format, sums, weights, input vec, _ bool) {
	switch f {
	case panel.F32:
		m.word(instruction{"fmla.s[0]", 0x4f801000}, sums, weights, input)
	case panel.Pairs, panel.I16:
		m.word(instruction{"smlal.h[0]", 0x0f402000}, sums, weights, input)
		m.word(instruction{"smlal2.h[1]", 0x4f502000}, sums, weights, input)
	default:
		dot := instruction{"sdot.4b[0]", 0x4f80e000}
		if m.i8mm {
			dot = instruction{"usdot.4b[0]", 0x4f80f000}
		}
		m.word(dot, sums, weights, input)
	}
}

func (m *neon) widen([]vec, vec) {}
