package weight

import (
	"encoding/binary"
	"math"
)

// An Encoding is a way of storing numbers.
type Encoding uint8

// These store one number at a time.
const (
	F32 Encoding = iota
	F16
	BF16
	I64
	Bool

	I32
	U32
	I8
	U8
	E4M3 // an 8-bit float
	E5M2 // an 8-bit float with more range
	E8M0 // a power of two
	// Expanded is float32 that came from quantised weights, so that 8 bits are enough to keep it.
	Expanded

	firstBlocks
)

// These are GGUF's blocks.
const (
	Q8Zero Encoding = firstBlocks + iota // Q8_0
	Q4Zero                               // Q4_0
	Q4One                                // Q4_1
	Q5Zero                               // Q5_0
	Q5One                                // Q5_1
	Q2K
	Q3K
	Q4K
	Q5K
	Q6K
	IQ1S
	IQ1M
	IQ2XXS
	IQ2XS
	IQ2S
	IQ3XXS
	IQ3S
	IQ4NL
	IQ4XS
	MXFP4

	firstUnpacked
)

// These are quantised safetensors. Files keep their levels and scales in separate tensors, which package checkpoint
// joins with PutUnpacked. Min means that zero is not the middle level.
const (
	FP8 Encoding = firstUnpacked + iota
	FP4          // NVFP4 or MXFP4
	Int4
	Int4Min
	Int5Min
	Int6Min
	Int8
	Int8Min
)

// unpacked marks the result of Encoding.Unpacked.
const unpacked Encoding = 0x80

type layout struct {
	name          string
	values, bytes int // of one block
	number        func(stored []byte) float32
	unpack        func(levels []byte, groups []Group, block []byte)
	scheme        Scheme
}

func scalar(name string, bytes int, number func([]byte) float32) layout {
	return layout{name: name, values: 1, bytes: bytes, number: number}
}

func blocks(name string, values, bytes int, unpack func([]byte, []Group, []byte), scheme Scheme) layout {
	return layout{name: name, values: values, bytes: bytes, unpack: unpack, scheme: scheme}
}

func joined(name string, scheme Scheme) layout {
	return blocks(name, BlockValues, unpackedBytes, readUnpacked, scheme)
}

var encodings = [...]layout{
	F32:      scalar("F32", 4, nil),
	F16:      scalar("F16", 2, nil),
	BF16:     scalar("BF16", 2, nil),
	I64:      scalar("I64", 8, func(b []byte) float32 { return float32(int64(word(b))) }),
	Bool:     scalar("BOOL", 1, func(b []byte) float32 { return float32(b[0]) }),
	I32:      scalar("I32", 4, func(b []byte) float32 { return float32(int32(binary.LittleEndian.Uint32(b))) }),
	U32:      scalar("U32", 4, func(b []byte) float32 { return float32(binary.LittleEndian.Uint32(b)) }),
	I8:       scalar("I8", 1, func(b []byte) float32 { return float32(int8(b[0])) }),
	U8:       scalar("U8", 1, func(b []byte) float32 { return float32(b[0]) }),
	E4M3:     scalar("F8_E4M3", 1, func(b []byte) float32 { return FromE4M3(b[0]) }),
	E5M2:     scalar("F8_E5M2", 1, func(b []byte) float32 { return FromF16(uint16(b[0]) << 8) }),
	E8M0:     scalar("F8_E8M0", 1, func(b []byte) float32 { return 2 * halfE8M0(b[0]) }),
	Expanded: scalar("expanded", 4, nil),

	Q8Zero: blocks("Q8_0", 32, 34, unpackQ8Zero, Scheme{Bits: 8}),
	Q4Zero: blocks("Q4_0", 32, 18, unpackQ4Zero, Scheme{Bits: 4}),
	Q4One:  blocks("Q4_1", 32, 20, unpackQ4One, Scheme{Bits: 4, Minima: true}),
	Q5Zero: blocks("Q5_0", 32, 22, unpackQ5Zero, Scheme{Bits: 5}),
	Q5One:  blocks("Q5_1", 32, 24, unpackQ5One, Scheme{Bits: 5, Minima: true}),
	Q2K:    blocks("Q2_K", 256, 84, unpackQ2K, Scheme{Bits: 2, Minima: true, Split: true}),
	Q3K:    blocks("Q3_K", 256, 110, unpackQ3K, Scheme{Bits: 4, Split: true, Table: &tableQ3K}),
	Q4K:    blocks("Q4_K", 256, 144, unpackQ4K, Scheme{Bits: 4, Minima: true}),
	Q5K:    blocks("Q5_K", 256, 176, unpackQ5K, Scheme{Bits: 5, Minima: true}),
	Q6K:    blocks("Q6_K", 256, 210, unpackQ6K, Scheme{Bits: 6, Split: true}),
	IQ1S:   blocks("IQ1_S", 256, 50, unpackIQ1S, Scheme{Bits: 4, Table: &tableIQ1}),
	IQ1M:   blocks("IQ1_M", 256, 56, unpackIQ1M, Scheme{Bits: 4, Split: true, Table: &tableIQ1}),
	IQ2XXS: blocks("IQ2_XXS", 256, 66, unpackIQ2XXS, Scheme{Bits: 4, Table: &tableIQ2}),
	IQ2XS:  blocks("IQ2_XS", 256, 74, unpackIQ2XS, Scheme{Bits: 4, Split: true, Table: &tableIQ2}),
	IQ2S:   blocks("IQ2_S", 256, 82, unpackIQ2S, Scheme{Bits: 4, Split: true, Table: &tableIQ2}),
	IQ3XXS: blocks("IQ3_XXS", 256, 98, unpackIQ3XXS, Scheme{Bits: 4, Table: &tableIQ3XXS}),
	IQ3S:   blocks("IQ3_S", 256, 110, unpackIQ3S, Scheme{Bits: 4, Table: &tableIQ3S}),
	IQ4NL:  blocks("IQ4_NL", 32, 18, unpackIQ4NL, Scheme{Bits: 4, Table: &tableIQ4}),
	IQ4XS:  blocks("IQ4_XS", 256, 136, unpackIQ4XS, Scheme{Bits: 4, Table: &tableIQ4}),
	MXFP4:  blocks("MXFP4", 32, 17, unpackMXFP4, Scheme{Bits: 4, Table: &tableFP4}),

	FP8:     joined("FP8", Scheme{Bits: 8, Float: true}),
	FP4:     joined("FP4", Scheme{Bits: 4, Split: true, Table: &tableFP4}),
	Int4:    joined("INT4", Scheme{Bits: 4}),
	Int4Min: joined("asymmetric INT4", Scheme{Bits: 4, Minima: true}),
	Int5Min: joined("asymmetric INT5", Scheme{Bits: 5, Minima: true}),
	Int6Min: joined("asymmetric INT6", Scheme{Bits: 6, Minima: true}),
	Int8:    joined("INT8", Scheme{Bits: 8}),
	Int8Min: joined("asymmetric INT8", Scheme{Bits: 8, Minima: true}),
}

// Quantised lists the encodings that have levels.
func Quantised() (all []Encoding) {
	for e := firstBlocks; int(e) < len(encodings); e++ {
		all = append(all, e)
	}
	return all
}

func (e Encoding) String() string { return encodings[e&^unpacked].name }

// Scheme is zero unless the encoding has levels.
func (e Encoding) Scheme() Scheme { return encodings[e&^unpacked].scheme }

// Unpacked is the encoding with the same levels and groups, laid out as PutUnpacked leaves them.
func (e Encoding) Unpacked() Encoding {
	if e >= firstUnpacked {
		return e
	}
	return e | unpacked
}

// layout says how the bytes lie, which is the same for all unpacked encodings.
func (e Encoding) layout() *layout { return &encodings[min(e, firstUnpacked)] }

// BlockSize is how many values are stored together.
func (e Encoding) BlockSize() int { return e.layout().values }

// Bytes is the stored size of a row of n values, whose last block may be partly padding.
func (e Encoding) Bytes(n int) int {
	l := e.layout()
	return (n + l.values - 1) / l.values * l.bytes
}

// Decode fills dst from the stored bytes of as many values.
func (e Encoding) Decode(dst []float32, src []byte) {
	switch l := e.layout(); {
	case e == F32 || e == Expanded:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))
		}
	case e == F16:
		for i := range dst {
			dst[i] = half(src[2*i:])
		}
	case e == BF16:
		for i := range dst {
			dst[i] = FromBF16(binary.LittleEndian.Uint16(src[2*i:]))
		}
	case l.number != nil:
		for i := range dst {
			dst[i] = l.number(src[i*l.bytes:])
		}
	default:
		e.decodeBlocks(dst, src)
	}
}
