package main

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// x86 is AVX2 with FMA and F16C at 8 lanes, and AVX-512 (F, BW, DQ and VL) at 16.
type x86 struct {
	*listing
	width int
	vnni  bool
}

func (m *x86) lanes() int     { return m.width }
func (m *x86) registers() int { return 2 * m.width }
func (m *x86) wide() bool     { return m.width == 16 }
func (m *x86) temp() vec      { return vec(m.registers() - 1) }
func (m *x86) helper() vec    { return vec(m.registers() - 2) }

// part names the first 1/n of a register, or its first 128 bits if that is less.
func (m *x86) part(v vec, n int) string { return fmt.Sprintf("%c%d", "XXYYZ"[m.width/n/4], v) }
func (m *x86) v(v vec) string           { return m.part(v, 1) }

func (m *x86) r(r gpr) string {
	return [...]string{1: "AX", "BX", "CX", "DX", "SI", "DI", "R8", "R9", "R10", "R11", "R12", "R13", "R14"}[r]
}

func (m *x86) m(a mem) string {
	if a.index == 0 {
		return fmt.Sprintf("%s(%s)", m.offset(a), m.r(a.base))
	}
	return fmt.Sprintf("%s(%s)(%s*%d)", m.offset(a), m.r(a.base), m.r(a.index), a.scale)
}

func (m *x86) three(name string, dst, a, b vec) {
	m.emit("%s %s, %s, %s", name, m.v(b), m.v(a), m.v(dst))
}

func (m *x86) argument(dst gpr, name string) { m.emit("MOVQ %s, %s", m.frame(name), m.r(dst)) }
func (m *x86) set(dst gpr, n int)            { m.emit("MOVQ $%d, %s", n, m.r(dst)) }
func (m *x86) subtract(dst, a gpr)           { m.emit("SUBQ %s, %s", m.r(a), m.r(dst)) }
func (m *x86) prefetch(a mem)                { m.emit("PREFETCHT1 %s", m.m(a)) }

func (m *x86) address(dst gpr, a mem) {
	switch {
	case a.base == dst && a.index == 0:
		m.emit("ADDQ $%d, %s", a.offset, m.r(dst))
	case a.base == dst && a.scale == 1 && a.offset == 0:
		m.emit("ADDQ %s, %s", m.r(a.index), m.r(dst))
	default:
		m.emit("LEAQ %s, %s", m.m(a), m.r(dst))
	}
}

func (m *x86) field(dst, record gpr, name string) {
	m.emit("MOVQ %s(%s), %s", name, m.r(record), m.r(dst))
}

func (m *x86) jump(c condition, a gpr, n int, label string) {
	m.emit("CMPQ %s, $%d", m.r(a), n)
	m.emit("%s %s", [...]string{less: "JLT", atLeast: "JGE", unequal: "JNE"}[c], label)
}

func (m *x86) leave() {
	m.emit("VZEROUPPER")
	m.emit("RET")
}

func (m *x86) floatArgument(dst vec, name string) {
	m.emit("VBROADCASTSS %s, %s", m.frame(name), m.v(dst))
}

func (m *x86) floatResult(v vec, name string) { m.emit("VMOVSS X%d, %s", v, m.frame(name)) }

func (m *x86) constant(dst vec, bits uint32) {
	m.emit("VBROADCASTSS constants<>+%d(SB), %s", m.words(bits), m.v(dst))
}

func (m *x86) number(dst vec) {
	m.emit("VMOVUPS constants<>+%d(SB), %s", m.words([]uint32{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}...), m.v(dst))
}

func (m *x86) load(e element, dst vec, a mem) {
	name := map[element]string{word: "VMOVUPS", single: "VBROADCASTSS", f16: "VCVTPH2PS", bf16: "VPMOVZXWD"}[e]
	m.emit("%s %s, %s", name, m.m(a), m.v(dst))
	if e == bf16 {
		m.shift(dst, dst, 16)
	}
}

func (m *x86) store(e element, a mem, v vec) {
	switch {
	case e == word:
		m.emit("VMOVUPS %s, %s", m.v(v), m.m(a))
	case e == single:
		m.emit("VMOVSS X%d, %s", v, m.m(a))
	case e == f16:
		m.emit("VCVTPS2PH $0, %s, %s", m.v(v), m.m(a))
	case m.wide():
		m.emit("%s %s, %s", map[element]string{i16: "VPMOVDW", i8: "VPMOVDB"}[e], m.v(v), m.m(a))
	default:
		m.storePacked(e, a, v)
	}
}

// storePacked masks bytes first, since AVX2 narrows only with saturation.
func (m *x86) storePacked(e element, a mem, v vec) {
	if e == i8 {
		m.constant(m.temp(), 0xff)
		m.do(and, v, v, m.temp())
	}
	m.emit("VEXTRACTI128 $1, Y%d, X%d", v, m.temp())
	m.emit("VPACKSSDW X%d, X%d, X%[2]d", m.temp(), v)
	if e == i16 {
		m.emit("VMOVDQU X%d, %s", v, m.m(a))
		return
	}
	m.emit("VPACKUSWB X%d, X%[1]d, X%[1]d", v)
	m.emit("VMOVQ X%d, %s", v, m.m(a))
}

func (m *x86) move(dst, a vec) { m.emit("VMOVAPS %s, %s", m.v(a), m.v(dst)) }

func (m *x86) do(o op, dst, a, b vec) {
	m.three([...]string{
		add: "VADDPS", sub: "VSUBPS", mul: "VMULPS", div: "VDIVPS", maximum: "VMAXPS", minimum: "VMINPS",
		addInt: "VPADDD", mulInt: "VPMULLD", maxInt: "VPMAXSD", and: "VANDPS", xor: "VXORPS",
		addProduct: "VFMADD231PS", subProduct: "VFNMADD231PS",
	}[o], dst, a, b)
}

func (m *x86) timesPlus(dst, a, b vec) { m.three("VFMADD213PS", dst, a, b) }

func (m *x86) timesPlusMemory(dst, a vec, b mem) {
	m.emit("VFMADD213PS %s, %s, %s", m.m(b), m.v(a), m.v(dst))
}

func (m *x86) convert(c conversion, dst, a vec) {
	if c == throughF16 {
		m.emit("VCVTPS2PH $0, %s, %s", m.v(a), m.part(dst, 2))
		m.emit("VCVTPH2PS %s, %s", m.part(dst, 2), m.v(dst))
		return
	}
	m.emit("%s %s, %s", [...]string{toInt: "VCVTPS2DQ", toFloat: "VCVTDQ2PS", root: "VSQRTPS"}[c], m.v(a), m.v(dst))
}

func (m *x86) shift(dst, a vec, n int) {
	if n < 0 {
		m.emit("VPSRLD $%d, %s, %s", -n, m.v(a), m.v(dst))
	} else {
		m.emit("VPSLLD $%d, %s, %s", n, m.v(a), m.v(dst))
	}
}

func (m *x86) swap(dst, a vec, distance int) {
	order := map[int]int{1: 0xb1, 2: 0x4e, 4: 0xb1, 8: 0x4e}[distance]
	switch {
	case distance < 4:
		m.emit("VPSHUFD $%#x, %s, %s", order, m.v(a), m.v(dst))
	case m.wide():
		m.emit("VSHUFI32X4 $%#x, %s, %[2]s, %s", order, m.v(a), m.v(dst))
	default:
		m.emit("VPERM2I128 $1, %s, %[1]s, %s", m.v(a), m.v(dst))
	}
}

func (m *x86) traits() traits { return traits{shortSums: !m.vnni} }

func (m *x86) tileRows(f panel.Format) int {
	switch {
	case m.wide():
		return 8
	case f <= panel.I16, f == panel.Q8Short:
		return 6
	default:
		return 4
	}
}

func (m *x86) beginProduct(f panel.Format) {
	if f >= panel.Q4 {
		m.constant(m.helper(), 0x0f0f0f0f)
	} else if f == panel.Q8 && !m.vnni {
		m.constant(m.helper(), 0x00010001)
	}
}

func (m *x86) weights(f panel.Format, dst vec, a mem, high bool) {
	switch {
	case f < panel.Q4:
		m.load(word, dst, a)
	case high:
		m.load(word, dst, a)
		m.shift(dst, dst, -4)
		m.do(and, dst, dst, m.helper())
	default:
		m.emit("VANDPS %s, %s, %s", m.m(a), m.v(m.helper()), m.v(dst))
	}
}

func (m *x86) lookUp(nibbles []vec, table mem, spare vec) {
	m.emit("%s %s, %s", map[int]string{8: "VBROADCASTI128", 16: "VBROADCASTI32X4"}[m.width], m.m(table), m.v(spare))
	for _, v := range nibbles {
		m.three("VPSHUFB", v, spare, v)
	}
}

func (m *x86) input(dst vec, a mem) { m.load(single, dst, a) }

func (m *x86) accumulate(f panel.Format, sums, weights, input vec, first bool) {
	switch t := m.temp(); {
	case f == panel.F32:
		m.do(addProduct, sums, weights, input)
	case m.vnni:
		m.dot(f, sums, weights, input)
	case f.HasPairs():
		m.three("VPMADDWD", t, weights, input)
		m.do(addInt, sums, sums, t)
	case f == panel.Q8:
		m.three("VPMADDUBSW", t, weights, input)
		m.three("VPMADDWD", t, t, m.helper())
		m.do(addInt, sums, sums, t)
	case f == panel.Q4Table: // The helper is taken.
		m.three("VPMADDUBSW", t, weights, input)
		m.emit("VPMADDWD constants<>+%d(SB), %s, %[2]s", m.words(slices.Repeat([]uint32{0x00010001}, m.width)...), m.v(t))
		m.do(addInt, sums, sums, t)
	case first:
		m.three("VPMADDUBSW", sums, weights, input)
	default:
		m.three("VPMADDUBSW", t, weights, input)
		m.three("VPADDW", sums, sums, t)
	}
}

// dot spells out AVX-VNNI's bytes, since Go's assembler knows only the encoding that needs AVX-512.
func (m *x86) dot(f panel.Format, sums, weights, input vec) {
	name, opcode := "VPDPBUSD", vec(0x50)
	if f.HasPairs() {
		name, opcode = "VPDPWSSD", 0x52
	}
	if m.wide() {
		m.three(name, sums, weights, input)
		return
	}
	prefix := 0xc4 | (0xe2^sums>>3<<7^input>>3<<5)<<8 | (0x7d^weights<<3)<<16
	m.emit("LONG $%#08x; BYTE $%#02x /* %s Y%d, Y%d, Y%d */", uint32(prefix)|uint32(opcode)<<24, 0xc0|sums&7<<3|input&7, name, input, weights, sums)
}

func (m *x86) widen(sums []vec, factors vec) {
	for _, v := range sums {
		m.three("VPMADDWD", v, v, factors)
	}
}
