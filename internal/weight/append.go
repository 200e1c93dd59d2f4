package weight

import (
	"encoding/binary"
	"math"
)

// AppendFloats appends values as little-endian F32, or as BF16.
func AppendFloats(dst []byte, values []float32, bf16 bool) []byte {
	if bf16 {
		return AppendBF16(dst, values)
	}
	for _, value := range values {
		dst = binary.LittleEndian.AppendUint32(dst, math.Float32bits(value))
	}
	return dst
}
