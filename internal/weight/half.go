package weight

import (
	"encoding/binary"
	"math"
)

// FromBF16 widens a bfloat16.
func FromBF16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// ToBF16 rounds to the nearest bfloat16, ties to even.
func ToBF16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&0x7fffffff > 0x7f800000 {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromF16 widens an IEEE half.
func FromF16(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	default:
		return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
	}
}

// ToF16 rounds to the nearest IEEE half, ties to even.
func ToF16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, rest := uint16(bits>>16&0x8000), bits&0x7fffffff
	switch {
	case rest > 0x7f800000:
		return sign | 0x7e00
	case rest >= (127+16)<<23:
		return sign | 0x7c00
	case rest < (127-14)<<23:
		// Adding 0.5 leaves the subnormal's bits, rounded, at the bottom of the mantissa.
		return sign | uint16(math.Float32bits(math.Float32frombits(rest)+0.5)-math.Float32bits(0.5))
	default:
		return sign | uint16((rest-(127-15)<<23+0xfff+rest>>13&1)>>13)
	}
}

// AppendBF16 appends values as a file stores them.
func AppendBF16(dst []byte, values []float32) []byte {
	for _, value := range values {
		dst = binary.LittleEndian.AppendUint16(dst, ToBF16(value))
	}
	return dst
}
