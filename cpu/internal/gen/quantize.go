package main

import (
	"fmt"
	"math"

	"github.com/specdec/specdec/cpu/internal/panel"
)

const signBit = 1 << 31

// loadValues puts some floats in the last registers that a kernel may use.
func (g *generator) loadValues(from gpr, count int) []vec {
	n := count / g.lanes()
	values := series(vec(g.registers()-2-n), n)
	for i, v := range values {
		g.load(word, v, at(from, 4*i*g.lanes()))
	}
	return values
}

// quantize writes the kernel that prepares input for a format.
func (g *generator) quantize(f panel.Format) {
	if f == panel.Q8Short {
		g.quantizeStrands()
		return
	}
	const top, scale, sum, a, b vec = 0, 1, 2, 3, 4
	g.function(fmt.Sprintf("Quantize[panel.%v]", f), "(dst []byte, x []float32)", func() {
		g.slices("dst", "x")
		g.walk([]gpr{r2}, f.Run(), func() {
			values := g.loadValues(r2, f.Run())
			g.magnitudes(top, values, fillsBytes(f) && g.traits().shortSums, a, b)
			g.fold(maxInt, a, top)
			g.byteScale(scale, top, a)
			g.constant(a, ^uint32(3))
			g.do(and, scale, scale, a)
			g.storeLevels(sum, values, scale, a)
			g.inputWords(f, scale, sum, a, b)
			g.advance(f.InputRunBytes(), r1)
		})
	})
}

// magnitudes sets top to the greatest of each lane. Where products of bytes saturate in pairs, each pair's sum
// counts too: within ±128, its products with weights up to 255 are within an int16.
func (g *generator) magnitudes(top vec, values []vec, paired bool, spare, mask vec) {
	g.constant(mask, ^uint32(signBit))
	g.do(xor, top, top, top)
	for _, v := range values {
		g.do(and, spare, v, mask)
		g.do(maxInt, top, top, spare)
		if paired {
			g.swap(spare, v, 1)
			g.do(add, spare, spare, v)
			g.do(and, spare, spare, mask)
			g.do(maxInt, top, top, spare)
		}
	}
}

// byteScale sets dst to a scale above zero in which top is at most 127.
func (g *generator) byteScale(dst, top, spare vec) {
	g.float(dst, 0x1p-60)
	g.float(spare, 1.0/127)
	g.do(addProduct, dst, top, spare)
}

// storeLevels rounds a block of input, which it spoils, and adds up the levels of each lane.
func (g *generator) storeLevels(sum vec, values []vec, scale, spare vec) {
	g.float(spare, 1)
	g.do(div, spare, spare, scale)
	g.do(xor, sum, sum, sum)
	for i, v := range values {
		g.do(mul, v, v, spare)
		g.convert(toInt, v, v)
		g.do(addInt, sum, sum, v)
		g.store(i8, at(r1, i*g.lanes()), v)
	}
}

// inputWords stores what follows a run's levels, given the sum of each lane's, which it spoils.
func (g *generator) inputWords(f panel.Format, scale, laneSums, spare, sum vec) {
	put := func(offset int, v vec) { g.store(single, at(r1, f.Run()+offset), v) }
	put(panel.InputScale, scale)
	g.move(sum, laneSums)
	g.fold(addInt, spare, sum)
	if f.HasMinima() {
		g.convert(toFloat, spare, sum)
		g.do(mul, spare, spare, scale)
		put(panel.InputTotal, spare)
	}
	if g.traits().sumsStrands(f) {
		g.constant(spare, 0x00010001)
		put(panel.InputMultiples, spare)
		g.storeStrandStarts(f, laneSums, spare)
		return
	}
	centre := int32(f.Centre())
	if fillsBytes(f) && g.traits().signedWeights {
		centre = 0
	}
	g.float(spare, -panel.Magic)
	g.do(mul, spare, spare, scale)
	put(panel.InputBias, spare)
	g.constant(spare, uint32(-centre))
	g.do(mulInt, sum, sum, spare)
	g.constant(spare, math.Float32bits(panel.Magic))
	g.do(addInt, sum, sum, spare)
	put(panel.InputStart, sum)
}
