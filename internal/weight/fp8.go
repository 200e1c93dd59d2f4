package weight

import "math"

// MaxE4M3 is the largest number of that format, which has no infinity.
const MaxE4M3 = 448

// FromE4M3 widens an 8-bit float with four bits of exponent.
func FromE4M3(b byte) float32 {
	if b&127 == 127 {
		return float32(math.NaN())
	}
	return 256 * FromF16(uint16(b&128)<<8|uint16(b&127)<<7)
}

// ToE4M3 rounds to the nearest such float, ties to even. It saturates.
func ToE4M3(f float32) byte {
	bits := math.Float32bits(f)
	sign, rest := byte(bits>>24&128), bits&0x7fffffff
	switch {
	case rest > 0x7f800000:
		return sign | 127
	case rest >= math.Float32bits(MaxE4M3):
		return sign | 126
	case rest < (127-6)<<23:
		// Adding 2¹⁴ leaves the subnormal's bits, rounded, at the bottom of the mantissa.
		return sign | byte(math.Float32bits(math.Float32frombits(rest)+0x1p14))
	default:
		return sign | byte((rest-(127-7)<<23+0x7ffff+rest>>20&1)>>20)
	}
}

// halfE8M0 is half of the power of two that a byte stands for. Unlike the power itself, that is always finite.
func halfE8M0(b byte) float32 {
	if b < 2 {
		return math.Float32frombits(1 << 21 << b)
	}
	return math.Float32frombits(uint32(b-1) << 23)
}

// QuantizeE4M3 rounds x under one scale, which is NaN if a value is not finite.
func QuantizeE4M3(levels []byte, x []float32) (scale float32) {
	var top uint32
	for _, v := range x {
		top = max(top, math.Float32bits(v)&^(1<<31))
	}
	largest := math.Float32frombits(top)
	scale = max(largest/MaxE4M3, 0x1p-60) + 0*largest
	for i, v := range x {
		levels[i] = ToE4M3(v / scale)
	}
	return scale
}
