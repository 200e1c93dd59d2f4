package weight

import (
	"math"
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

// MergeGroups rounds a block of 2-bit levels in two groups to 4-bit levels in one, in place. The block has at most
// eight different weights, so it is cheap to try several steps that span them, and keep the one with the least error.
func MergeGroups(levels *[BlockValues]byte, halves *[2]Group) Group {
	const tries, magic = 12, 3 << 22 // Adding and subtracting that rounds a small number.
	var counts [8]int32
	for i, level := range levels {
		counts[i/GroupValues*4+int(level&3)]++
	}
	var values, shares [8]float32
	least, most := float32(math.Inf(1)), float32(math.Inf(-1))
	for i, count := range counts {
		g := halves[i/4]
		values[i], shares[i] = float32(g.Scale*float32(i%4))+g.Minimum, float32(count)
		if count > 0 && values[i] < least {
			least = values[i]
		}
		if count > 0 && values[i] > most {
			most = values[i]
		}
	}
	span := most - least
	for i := range values {
		values[i] = (values[i] - least) / max(span, 0x1p-60)
	}
	steps, best := float32(15), float32(math.Inf(1))
	for try := range tries {
		n, lost := 15-float32(try)/4, float32(0)
		for i, value := range values {
			x := float32(value * n)
			x -= float32(x+magic) - magic
			lost += float32(shares[i] * x * x)
		}
		if lost /= n * n; lost < best {
			steps, best = n, lost
		}
	}
	var merged [8]byte
	for i, value := range values {
		merged[i] = byte(math.Float32bits(float32(value*steps)+magic)) & 15
	}
	for i, level := range levels {
		levels[i] = merged[i/GroupValues*4+int(level&3)]
	}
	return Group{Scale: span/steps + 0*(halves[0].Scale+halves[0].Minimum), Minimum: least} // Damage stays NaN.
}
