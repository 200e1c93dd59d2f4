package kernel

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/internal/weight"
)

// A model runs the AMX kernels' assembly on any machine. It follows Intel's manual, decodes tile instructions from
// their bytes, and panics where a processor would fault or where a kernel strays from the memory that it was given.
type model struct {
	functions map[string]*function
	constants []byte

	regions  [][]byte
	frame    []uint64
	general  [16]uint64
	vectors  [32][16]uint32
	tiles    [8]modelTile
	compared [2]uint64
}

type function struct {
	code   []instruction
	labels map[string]int
}

type instruction struct {
	name     string
	operands []operand
	bytes    []byte
}

// An operand is a register, a number, a label, or the address number + base + index·scale.
type operand struct {
	text, base, index string
	number, scale     int64
	address           bool
}

var (
	generalNames   = strings.Fields("AX CX DX BX SP BP SI DI R8 R9 R10 R11 R12 R13 R14 R15")
	addressPattern = regexp.MustCompile(`^(.+?)\((\w+)\)(?:\((\w+)\*(\d)\))?$`)
	bytesPattern   = regexp.MustCompile(`(LONG|BYTE) \$(\w+)`)
)

func newModel(t *testing.T) *model {
	text, err := os.ReadFile("amx_amd64.s")
	if os.IsNotExist(err) {
		t.Skip("the test's binary is away from its sources")
	}
	require.NoError(t, err)
	m, f := &model{functions: map[string]*function{}}, new(function)
	for line := range strings.Lines(string(text)) {
		name, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case name == "DATA":
			m.constants = binary.LittleEndian.AppendUint32(m.constants, uint32(parseOperand(strings.Fields(rest)[1]).number))
		case name == "TEXT":
			f = &function{labels: map[string]int{}}
			m.functions[rest[len("·"):strings.Index(rest, "AMX")]] = f
		case strings.HasSuffix(name, ":"):
			f.labels[name[:len(name)-1]] = len(f.code)
		case line[0] == '\t':
			f.code = append(f.code, parseInstruction(name, rest))
		}
	}
	return m
}

func parseInstruction(name, rest string) instruction {
	i := instruction{name: name}
	if name != "LONG" {
		for text := range strings.SplitSeq(rest, ", ") {
			i.operands = append(i.operands, parseOperand(text))
		}
	}
	for _, match := range bytesPattern.FindAllStringSubmatch(name+" "+rest, -1) {
		word := binary.LittleEndian.AppendUint32(nil, uint32(parseOperand(match[2]).number))
		i.bytes = append(i.bytes, word[:map[string]int{"LONG": 4, "BYTE": 1}[match[1]]]...)
	}
	return i
}

func parseOperand(text string) operand {
	o := operand{text: text}
	if match := addressPattern.FindStringSubmatch(text); match != nil {
		text, o.base, o.index, o.address = match[1], match[2], match[3], true
		o.scale, _ = strconv.ParseInt(match[4], 0, 64)
	}
	for term := range strings.SplitSeq(strings.Trim(text, "$()Z"), "+") {
		n, _ := strconv.ParseInt(term, 0, 64) // The names of arguments count for nothing.
		if name, ok := strings.CutPrefix(term, "Product_"); ok {
			field, _ := reflect.TypeFor[Product]().FieldByName(name)
			n = int64(field.Offset)
		}
		o.number += n
	}
	return o
}

// product runs a kernel that takes a Product, with leave to touch just so many bytes of sums.
func (m *model) product(name string, p *Product, sumBytes int) {
	record := unsafe.Slice((*byte)(unsafe.Pointer(p)), unsafe.Sizeof(*p))
	m.run(name, []uint64{uint64(memory.Address(record))}, record, p.Weights, p.Scales, p.Inputs, p.Scratch, memory.As[byte](p.Sums)[:sumBytes])
}

// convert runs a kernel whose arguments are dst and x.
func (m *model) convert(name string, dst, x []byte, n int) {
	m.run(name, []uint64{uint64(memory.Address(dst)), 0, 0, uint64(memory.Address(x)), uint64(n)}, dst, x)
}

func (m *model) run(name string, frame []uint64, regions ...[]byte) {
	m.frame, m.regions = frame, append(regions, m.constants, memory.As[byte](frame))
	m.tiles = [8]modelTile{} // The call may be on a thread that has never used them.
	f := m.functions[name]
	for next := 0; f.code[next].name != "RET"; {
		i := &f.code[next]
		next++
		switch a, b := m.compared[0], m.compared[1]; i.name[0] {
		case 'J':
			if map[string]bool{"JLT": int64(a) < int64(b), "JGE": int64(a) >= int64(b), "JNE": a != b, "JCS": a < b, "JCC": a >= b}[i.name] {
				next = f.labels[i.operands[0].text]
			}
		case 'V':
			m.vectorStep(i.name, i.operands)
		default:
			m.step(i)
		}
	}
}

func (m *model) at(address uint64, n int) []byte {
	for _, region := range m.regions {
		if offset := address - uint64(memory.Address(region)); offset < uint64(len(region)) && int(offset)+n <= len(region) {
			return region[offset:][:n]
		}
	}
	panic(fmt.Sprintf("%d bytes at %#x are out of bounds", n, address))
}

func (m *model) register(name string) *uint64 { return &m.general[slices.Index(generalNames, name)] }

func (m *model) address(o operand) uint64 {
	switch {
	case o.base == "SB":
		return uint64(memory.Address(m.constants)) + uint64(o.number)
	case o.base == "FP":
		return uint64(memory.Address(memory.As[byte](m.frame))) + uint64(o.number)
	case o.index != "":
		return *m.register(o.base) + *m.register(o.index)*uint64(o.scale) + uint64(o.number)
	}
	return *m.register(o.base) + uint64(o.number)
}

func (m *model) value(o operand) uint64 {
	switch {
	case o.address:
		return binary.LittleEndian.Uint64(m.at(m.address(o), 8))
	case o.text[0] == '$':
		return uint64(o.number)
	}
	return *m.register(o.text)
}

func (m *model) step(i *instruction) {
	switch o := i.operands; i.name {
	case "MOVQ":
		*m.register(o[1].text) = m.value(o[0])
	case "LEAQ":
		*m.register(o[1].text) = m.address(o[0])
	case "ADDQ":
		*m.register(o[1].text) += m.value(o[0])
	case "SUBQ":
		*m.register(o[1].text) -= m.value(o[0])
	case "CMPQ":
		m.compared = [2]uint64{m.value(o[0]), m.value(o[1])}
	case "TESTQ":
		m.compared = [2]uint64{m.value(o[0]) & m.value(o[1]), 0}
	case "LONG":
		m.tileStep(i.bytes)
	case "PREFETCHT1":
	default:
		panic("the model lacks " + i.name)
	}
}

// bytes is the first n of a vector register or of memory.
func (m *model) bytes(o operand, n int) []byte {
	if o.address {
		return m.at(m.address(o), n)
	}
	return memory.As[byte](m.vectors[o.number][:])[:n]
}

func (m *model) vectorStep(name string, o []operand) {
	switch name {
	case "VZEROUPPER":
	case "VMOVUPS":
		copy(m.bytes(o[1], 64), m.bytes(o[0], 64))
	case "VBROADCASTSS":
		copy(m.bytes(o[1], 64), slices.Repeat(m.bytes(o[0], 4), 16))
	case "VCVTPH2PS":
		fromF16(memory.As[float32](m.bytes(o[1], 64)), memory.As[uint16](m.bytes(o[0], 32)))
	case "VCVTDQ2PS":
		for i, v := range memory.As[int32](m.bytes(o[0], 64)) {
			m.vectors[o[1].number][i] = math.Float32bits(float32(v))
		}
	case "VPMOVDW":
		for i, v := range m.vectors[o[0].number] {
			memory.As[uint16](m.bytes(o[1], 32))[i] = uint16(v)
		}
	case "VPSUBB":
		a, dst := m.bytes(o[1], 64), m.bytes(o[2], 64)
		for i, v := range m.bytes(o[0], 64) {
			dst[i] = a[i] - v
		}
	default:
		b := slices.Repeat([]uint32{uint32(o[0].number)}, 16)
		if o[0].text[0] != '$' {
			b = memory.As[uint32](m.bytes(o[0], 64))
		}
		for i, dst := 0, &m.vectors[o[2].number]; i < 16; i++ {
			dst[i] = lane(name, dst[i], m.vectors[o[1].number][i], b[i])
		}
	}
}

func lane(name string, dst, a, b uint32) uint32 {
	z, x, y := math.Float32frombits(dst), math.Float32frombits(a), math.Float32frombits(b)
	switch name {
	case "VANDPS":
		return a & b
	case "VPADDD":
		return a + b
	case "VPSRLD":
		return a >> b
	case "VSUBPS":
		return math.Float32bits(x - y)
	case "VMULPS":
		return math.Float32bits(x * y)
	case "VFMADD231PS":
		return math.Float32bits(fused(x, y, z))
	case "VFMADD213PS":
		return math.Float32bits(fused(z, x, y))
	}
	panic("the model lacks " + name)
}

// fused rounds twice, which differs from rounding once in about one sum of 2²⁹.
func fused(a, b, c float32) float32 { return float32(float64(a)*float64(b) + float64(c)) }

type modelTile struct {
	height, width int
	rows          [16][16]uint32
}

func (m *model) tile(number byte) *modelTile {
	if m.tiles[number].height == 0 {
		panic("a tile has no shape")
	}
	return &m.tiles[number]
}

func (m *model) tileStep(code []byte) {
	if code[0] != 0xc4 || code[1]&0x9f != 0x82 || code[2]&0x84 != 0 {
		panic("not VEX.128.0F38.W0")
	}
	operation := fmt.Sprintf("%s %X", [...]string{"NP", "66", "F3", "F2"}[code[2]&3], code[3])
	mode, reg, rm, third := code[4]>>6, code[4]>>3&7, code[4]&7, ^code[2]>>3&15
	switch {
	case mode == 2 && rm == 4 && third == 0 && len(code) == 10:
		base, index := code[5]&7|^code[1]>>5&1<<3, code[5]>>3&7|^code[1]>>6&1<<3
		start := m.general[base] + uint64(int32(binary.LittleEndian.Uint32(code[6:])))
		m.transfer(operation, reg, start, m.general[index]<<(code[5]>>6)) // Index 4 means none, and SP stays 0.
	case mode == 3 && operation == "F2 49" && rm == 0 && third == 0:
		m.tile(reg).rows = [16][16]uint32{}
	case mode == 3 && reg != rm && reg != third && rm != third:
		multiplyTile(operation, m.tile(reg), m.tile(rm), m.tile(third))
	default:
		panic(fmt.Sprintf("the model lacks % x", code))
	}
}

func (m *model) transfer(operation string, number byte, start, stride uint64) {
	if operation == "NP 49" && number == 0 {
		m.configure(m.at(start, 64))
		return
	}
	t := m.tile(number)
	for r := range t.height {
		inside, outside := memory.As[byte](t.rows[r][:]), m.at(start+uint64(r)*stride, t.width)
		switch operation {
		case "F2 4B":
			copy(inside, outside)
		case "F3 4B":
			copy(outside, inside)
		default:
			panic("the model lacks " + operation)
		}
	}
}

func (m *model) configure(config []byte) {
	if reserved := slices.Concat(config[1:16], config[32:48], config[56:]); config[0] != 1 || slices.Max(reserved) != 0 {
		panic("a bad configuration")
	}
	for i := range m.tiles {
		t := modelTile{height: int(config[48+i]), width: int(binary.LittleEndian.Uint16(config[16+2*i:]))}
		if m.tiles[i] = t; t.height > 16 || t.width > 64 || t.width%4 != 0 || (t.height == 0) != (t.width == 0) {
			panic("a bad shape")
		}
	}
}

func multiplyTile(operation string, c, a, b *modelTile) {
	if c.height != a.height || c.width != b.width || a.width != 4*b.height {
		panic("the shapes do not match")
	}
	for r := range c.height {
		for n := range c.width / 4 {
			sum := &c.rows[r][n]
			var pair [2]float32
			for k := range b.height {
				switch x, w := a.rows[r][k], b.rows[k][n]; operation {
				case "F2 5E":
					for i := 0; i < 32; i += 8 {
						*sum += uint32(int32(int8(x>>i)) * int32(int8(w>>i)))
					}
				case "F3 5C":
					for i := range pair {
						pair[i] = fused(weight.FromBF16(uint16(x>>(16*i))), weight.FromBF16(uint16(w>>(16*i))), pair[i])
					}
				default:
					panic("the model lacks " + operation)
				}
			}
			if operation == "F3 5C" {
				*sum = math.Float32bits(math.Float32frombits(*sum) + (pair[0] + pair[1]))
			}
		}
	}
}
