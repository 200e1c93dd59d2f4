package main

import (
	"encoding/binary"
	"fmt"
	"strings"
)

// amx is AVX-512 with tile registers. Go's assembler lacks their instructions, so they go in as bytes.
type amx struct{ *x86 }

// A tileOp is a name, with the implied prefix and the opcode of its encoding.
type tileOp struct {
	name           string
	prefix, opcode byte
}

var (
	loadShapes    = tileOp{"LDTILECFG", 0, 0x49}
	zeroTile      = tileOp{"TILEZERO", 3, 0x49}
	loadTile      = tileOp{"TILELOADD", 3, 0x4b}
	storeTile     = tileOp{"TILESTORED", 2, 0x4b}
	multiplyBytes = tileOp{"TDPBSSD", 3, 0x5e}
	multiplyBF16  = tileOp{"TDPBF16PS", 2, 0x5c}
)

// hardware is a register's number in encodings. No index is spelled as the stack pointer.
func hardware(r gpr) byte { return [...]byte{4, 0, 3, 1, 2, 6, 7, 8, 9, 10, 11, 12, 13, 14}[r] }

// onTiles works on three tiles. Those that an instruction does not take must be 0.
func (m amx) onTiles(o tileOp, dst, a, b int) {
	m.bytes(fmt.Sprintf("%s T%d, T%d, T%d", o.name, b, a, dst), 0xc4, 0xe2, ^byte(b)&15<<3|o.prefix, o.opcode, byte(0xc0|dst<<3|a))
}

// transfer moves a tile whose rows are a's index apart.
func (m amx) transfer(o tileOp, tile int, a mem) {
	base, index := hardware(a.base), hardware(a.index)
	code := []byte{0xc4, 0xe2 ^ index>>3<<6 ^ base>>3<<5, 0x78 | o.prefix, o.opcode, byte(0x84 | tile<<3), index&7<<3 | base&7}
	m.bytes(fmt.Sprintf("%s %s, T%d", o.name, m.m(a), tile), binary.LittleEndian.AppendUint32(code, uint32(a.offset))...)
}

func (m amx) bytes(comment string, code ...byte) {
	var parts []string
	for ; len(code) >= 4; code = code[4:] {
		parts = append(parts, fmt.Sprintf("LONG $%#08x", binary.LittleEndian.Uint32(code)))
	}
	for _, b := range code {
		parts = append(parts, fmt.Sprintf("BYTE $%#02x", b))
	}
	m.emit("%s /* %s */", strings.Join(parts, "; "), comment)
}

// jumpByDepth compares a, as an unsigned number, with the product's depth.
func (m amx) jumpByDepth(c condition, a gpr, label string) {
	m.emit("CMPQ %s, Product_Depth(%s)", m.r(a), m.r(rProduct))
	m.emit("%s %s", [...]string{less: "JCS", atLeast: "JCC"}[c], label)
}

// jumpUnlessMultiple takes a power of two.
func (m amx) jumpUnlessMultiple(a gpr, n int, label string) {
	m.emit("TESTQ $%d, %s", n-1, m.r(a))
	m.emit("JNE %s", label)
}

func (m amx) loadAsFloat(dst vec, a mem)  { m.emit("VCVTDQ2PS %s, %s", m.m(a), m.v(dst)) }
func (m amx) subtractBytes(dst, a, b vec) { m.three("VPSUBB", dst, a, b) }
