package weight

import (
	"math"
	"slices"
)

// A Quantizer rounds blocks of values to levels with a float16 scale. A value is scale·(level − 2^(Bits−1)).
type Quantizer struct {
	Bits int // 8 or 4
	// Tries is how many scales are tried for the least squared error. The first is the least that holds the block,
	// and the rest are spaced evenly below 1+Span times it. Lower scales would cut the error too, but clipping
	// the largest weights harms a model more.
	Tries int
	Span  float32
	// Margin is added to the least scale. Without one, a tiny scale is rounded to zero.
	Margin float64
}

// scaleMargin makes a scale that is too small for a normal float16 round up.
const scaleMargin = 0x1.4p-25

// SearchingQuantizer tries several scales on each block.
func SearchingQuantizer(bits int) Quantizer {
	q := Quantizer{Bits: bits, Tries: 4, Span: 0.12, Margin: scaleMargin}
	if bits == 8 {
		q.Span = 0.056
	}
	return q
}

// Quantize gives a byte for each of x, which is whole blocks, and a scale for each block. The scale of a block
// with a value that is not finite is NaN, so that damaged weights do not pass for sound ones.
func (q Quantizer) Quantize(levels []byte, scales, x []float32) {
	var tried [BlockValues]byte
	centre := int32(1) << (q.Bits - 1)
	for b := range len(x) / BlockValues {
		block := (*[BlockValues]float32)(x[b*BlockValues:])
		least, best := q.leastScale(block, centre), float32(0)
		for i := range q.Tries {
			scale := FromF16(ToF16(least * (1 + float32(i)*q.Span/float32(q.Tries))))
			lost := roundBlock(&tried, block, scale, centre)
			if i == 0 || lost < best {
				scales[b], best = scale, lost
				copy(levels[b*BlockValues:], tried[:])
			}
		}
	}
}

// leastScale gives the value of greatest magnitude the lowest level, which has no counterpart above the centre.
func (q Quantizer) leastScale(block *[BlockValues]float32, centre int32) float32 {
	var extreme, zeroIfFinite float32
	for _, v := range block {
		zeroIfFinite += 0 * v
		if v*v > extreme*extreme {
			extreme = v
		}
	}
	scale := math.Abs(float64(extreme))/float64(centre) + q.Margin
	return float32(math.Copysign(scale, float64(-extreme))) - zeroIfFinite
}

// roundBlock rounds ties to even, and returns the squared error.
func roundBlock(dst *[BlockValues]byte, block *[BlockValues]float32, scale float32, centre int32) (lost float32) {
	const magic = 3 << 22 // Adding this leaves a small number's nearest integer in the low bits.
	var inverse float32
	if scale != 0 {
		inverse = 1 / scale
	}
	for i, v := range block {
		level := int32(math.Float32bits(float32(v*inverse)+magic) - math.Float32bits(magic))
		level = min(max(level, -centre), centre-1) // Go's limits cost far more on floats.
		dst[i], v = byte(level+centre), v-scale*float32(level)
		lost += v * v
	}
	return lost
}

// QuantizeRange rounds a block to 16 levels. A value is scale·level + minimum. Of the steps that span the block, it
// takes the one with the least squared error, which for weights that are already on a grid may be much less.
func QuantizeRange(levels []byte, block *[BlockValues]float32) (scale, minimum float32) {
	const tries = 12
	minimum = slices.Min(block[:])
	span, best := slices.Max(block[:])-minimum, float32(0)
	var shifted [BlockValues]float32
	var tried [BlockValues]byte
	for i := range tries {
		step := span / (15 - float32(i)/4)
		for k, v := range block {
			shifted[k] = v - minimum - float32(8*step)
		}
		if lost := roundBlock(&tried, &shifted, step, 8); i == 0 || lost < best {
			scale, best = step, lost
			copy(levels, tried[:])
		}
	}
	return scale, minimum
}
