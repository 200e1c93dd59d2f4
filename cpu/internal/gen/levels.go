package main

import (
	"fmt"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// The registers of a kernel that rounds weights.
const (
	vLeast vec = iota // the scale of which the others are multiples
	vScale
	vInverse
	vLowest // level
	vHighest
	vMagic
	vExact // level
	vSpare
	vErrors // and the next

	rLevels, rScales32, rValues, rValuesLeft = r1, r2, r3, r4
)

// levels writes the kernel that rounds weights. Each lane tries a scale on the whole block, and the best is kept.
func (g *generator) levels(f panel.Format) {
	g.function(fmt.Sprintf("Levels[panel.%v]", f), "(levels []byte, scales []float32, x []float32)", func() {
		g.slices("levels", "scales", "x")
		g.float(vLowest, float64(-f.Centre()))
		g.float(vHighest, float64(f.Centre()-1))
		g.float(vMagic, panel.Magic)
		g.loop(rLeft, panel.Block, func() {
			values := g.loadValues(rValues, panel.Block)
			g.leastScale(f, values)
			g.number(vScale)
			g.numberedScale(f)
			g.squaredErrors(f)
			g.bestLane(vScale, vErrors)
			g.numberedScale(f)
			g.store(single, at(rScales32, 0), vScale)
			g.constant(vSpare, uint32(f.Centre()))
			for i, v := range values {
				g.do(mul, v, v, vInverse)
				g.do(maximum, v, v, vLowest)
				g.do(minimum, v, v, vHighest)
				g.convert(toInt, v, v)
				g.do(addInt, v, v, vSpare)
				g.store(i8, at(rLevels, i*g.lanes()), v)
			}
			g.advance(panel.Block, rLevels)
			g.advance(4, rScales32)
		})
	})
}

// leastScale gives the value of greatest magnitude the lowest level, which has no counterpart above the centre.
func (g *generator) leastScale(f panel.Format, values []vec) {
	const high, low, sign = vScale, vInverse, vExact
	g.do(maximum, high, values[0], values[1])
	g.do(minimum, low, values[0], values[1])
	for _, v := range values[2:] {
		g.do(maximum, high, high, v)
		g.do(minimum, low, low, v)
	}
	g.fold(maximum, vSpare, high)
	g.fold(minimum, vSpare, low)
	g.constant(vSpare, signBit)
	g.do(add, sign, high, low)
	g.do(xor, sign, sign, vSpare)
	g.do(and, sign, sign, vSpare)
	g.do(xor, low, low, vSpare)
	g.do(maximum, high, high, low)

	g.float(vLeast, f.Quantizer().Margin)
	g.float(vSpare, 1/float64(f.Centre()))
	g.do(mul, high, high, vSpare)
	if f == panel.Q8Short && g.traits().shortSums {
		g.strandScales(low, values, panel.StrandLength, vSpare)
		g.foldAcross(maxInt, vSpare, low, betweenStrands)
		g.do(maxInt, high, high, low)
	}
	g.do(add, vLeast, vLeast, high)
	g.do(xor, vLeast, vLeast, sign)

	g.do(xor, high, high, high) // adds zero, or NaN for a damaged block, which maxima pass over
	for _, v := range values {
		g.do(sub, low, v, v)
		g.do(add, high, high, low)
	}
	g.fold(add, vSpare, high)
	g.do(add, vLeast, vLeast, high)
}

// numberedScale replaces the number in each lane of vScale with that scale of the format's span.
func (g *generator) numberedScale(f panel.Format) {
	g.convert(toFloat, vScale, vScale)
	g.float(vSpare, float64(f.Quantizer().Span)/float64(g.lanes()))
	g.float(vInverse, 1)
	g.timesPlus(vScale, vSpare, vInverse)
	g.do(mul, vScale, vScale, vLeast)
	g.convert(throughF16, vScale, vScale)
	g.do(div, vInverse, vInverse, vScale)
}

// squaredErrors walks over a block, and leaves in vErrors what each lane's scale would lose.
func (g *generator) squaredErrors(f panel.Format) {
	const unrolled = 8
	g.do(xor, vErrors, vErrors, vErrors)
	g.move(vErrors+1, vErrors)
	g.set(rValuesLeft, panel.Block)
	g.loop(rValuesLeft, unrolled, func() {
		for i := range unrolled {
			g.load(single, vExact, at(rValues, 4*i))
			g.do(mul, vExact, vExact, vInverse)
			level := vExact
			if !f.HasBytes() { // bytes are hardly ever clipped
				g.do(minimum, vSpare, vExact, vHighest)
				level = vSpare
			}
			g.do(add, vSpare, level, vMagic)
			g.do(sub, vSpare, vSpare, vMagic)
			g.do(sub, vSpare, vSpare, vExact)
			g.do(addProduct, vErrors+vec(i%2), vSpare, vSpare)
		}
		g.advance(4*unrolled, rValues)
	})
	g.do(add, vErrors, vErrors, vErrors+1)
	g.do(mul, vErrors, vErrors, vScale)
	g.do(mul, vErrors, vErrors, vScale)
}

// bestLane sets dst to the number of the lane with the least error, which rides in that error's low bits.
func (g *generator) bestLane(dst, errors vec) {
	g.constant(vSpare, uint32(-g.lanes()))
	g.do(and, errors, errors, vSpare)
	g.number(dst)
	g.do(xor, dst, dst, errors)
	g.fold(minimum, vSpare, dst)
	g.constant(vSpare, uint32(g.lanes()-1))
	g.do(and, dst, dst, vSpare)
}
