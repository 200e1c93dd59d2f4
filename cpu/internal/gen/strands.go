package main

import "github.com/specdec/specdec/cpu/internal/panel"

const betweenStrands = 2 // lanes

// foldStrands is fold among the lanes of each strand.
func (g *generator) foldStrands(o op, spare, v vec) {
	for distance := g.lanes() / 2; distance > 0; distance /= 2 {
		if distance != betweenStrands {
			g.foldAcross(o, spare, v, distance)
		}
	}
}

// strandScales gives each lane of dst the least scale in which its strand of a block is within a length.
func (g *generator) strandScales(dst vec, values []vec, length float64, spare vec) {
	g.do(mul, dst, values[0], values[0])
	for _, v := range values[1:] {
		g.do(addProduct, dst, v, v)
	}
	g.foldStrands(add, spare, dst)
	g.convert(root, dst, dst)
	g.float(spare, 1/length)
	g.do(mul, dst, dst, spare)
}

// storeStrands stores a word with the low half of each strand's lanes, and spoils v.
func (g *generator) storeStrands(m mem, v, spare vec) {
	g.constant(spare, 0xffff)
	g.do(and, v, v, spare)
	g.swap(spare, v, betweenStrands)
	g.shift(spare, spare, 16)
	g.do(xor, v, v, spare)
	g.store(single, m, v)
}

// storeStrandStarts takes the weights' centre off each strand, given the sum of each lane's levels, which it spoils.
func (g *generator) storeStrandStarts(f panel.Format, sum, spare vec) {
	g.foldStrands(addInt, spare, sum)
	g.constant(spare, 1<<16-uint32(f.Centre()))
	g.do(mulInt, sum, sum, spare)
	g.storeStrands(at(r1, f.Run()+panel.InputStart), sum, spare)
}

// quantizeStrands writes the kernel that prepares input for Q8Short, where sums are short. Widening them
// multiplies anyway, so each strand has a scale of its own, as a whole multiple of the block's.
func (g *generator) quantizeStrands() {
	const top, scale, sum, a, b vec = 0, 1, 2, 3, 4
	const multiples = 1 << 14
	g.function("Quantize[panel.Q8Short]", "(dst []byte, x []float32)", func() {
		g.slices("dst", "x")
		g.walk([]gpr{r2}, panel.Block, func() {
			values := g.loadValues(r2, panel.Block)
			g.magnitudes(top, values, true, a, b)
			g.foldStrands(maxInt, a, top)
			g.byteScale(scale, top, a)
			g.strandScales(top, values, panel.InputStrandLength, a)
			g.do(maxInt, top, top, scale)

			g.float(scale, 1.0/multiples)
			g.do(mul, scale, scale, top)
			g.foldAcross(maxInt, a, scale, betweenStrands)
			g.store(single, at(r1, panel.Block+panel.InputScale), scale)
			g.do(div, top, top, scale)
			g.float(a, 0.5) // rounds up
			g.do(add, top, top, a)
			g.convert(toInt, top, top)
			g.convert(toFloat, b, top)
			g.do(mul, scale, scale, b)
			g.storeStrands(at(r1, panel.Block+panel.InputMultiples), top, a)

			g.storeLevels(sum, values, scale, a)
			g.storeStrandStarts(panel.Q8Short, sum, a)
			g.advance(panel.Q8Short.InputRunBytes(), r1)
		})
	})
}

// scaleStrands ends a run of strands: it adds each channel's two strands, and applies the input's scale.
func (t *tile) scaleStrands() {
	for r, sums := range t.sums {
		t.load(single, vInput, t.wordAt(r, panel.InputMultiples))
		t.widen(sums, vInput)
	}
	t.scaleByInput(t.format.Run() + panel.InputScale)
}
