package main

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// The general registers of a kernel on vectors: the values left, and then its slices in order.
const (
	rLeft gpr = iota + 1
	r1
	r2
	r3
	r4
)

func (g *generator) float(dst vec, x float64) { g.constant(dst, math.Float32bits(float32(x))) }

// slices loads the named slices from r1 on, and x's length.
func (g *generator) slices(names ...string) (registers []gpr) {
	g.argument(rLeft, "x_len")
	for i, name := range names {
		registers = append(registers, r1+gpr(i))
		g.argument(registers[i], name+"_base")
	}
	return registers
}

// walk runs body on n values at a time while they last.
func (g *generator) walk(slices []gpr, n int, body func()) {
	g.loop(rLeft, n, func() {
		body()
		g.advance(4*n, slices...)
	})
}

// each runs body on whole vectors and then on single values.
func (g *generator) each(slices []gpr, body func(element)) {
	g.walk(slices, g.lanes(), func() { body(word) })
	g.walk(slices, 1, func() { body(single) })
}

// combine writes a kernel that stores what body leaves in register 0, given x there, y in 1 and scale in 2.
func (g *generator) combine(member, parameters string, body func(element)) {
	g.function(member, "(dst []float32, x []float32, "+parameters+")", func() {
		names := []string{"dst", "x"}
		_, hasY := g.arguments["y_base"]
		if hasY {
			names = append(names, "y")
		}
		if _, ok := g.arguments["scale"]; ok {
			g.floatArgument(2, "scale")
		}
		g.each(g.slices(names...), func(e element) {
			g.load(e, 0, at(r2, 0))
			if hasY {
				g.load(e, 1, at(r3, 0))
			}
			body(e)
			g.store(e, at(r1, 0), 0)
		})
	})
}

func (g *generator) vectorKernels() {
	const x, y, scale, old vec = 0, 1, 2, 3
	addTo := func(factor vec) func(element) {
		return func(e element) {
			g.load(e, old, at(r1, 0))
			g.timesPlus(x, factor, old)
		}
	}
	g.combine("Scale", "scale float32", func(element) { g.do(mul, x, x, scale) })
	g.combine("ScaleBy", "y []float32, scale float32", func(element) {
		g.do(mul, x, x, scale)
		g.do(mul, x, x, y)
	})
	g.combine("ScaleInts", "scale float32", func(element) {
		g.convert(toFloat, x, x)
		g.do(mul, x, x, scale)
	})
	g.combine("ScaleIntsBy", "y []float32", func(element) {
		g.convert(toFloat, x, x)
		g.do(mul, x, x, y)
	})
	g.combine("AddScaled", "scale float32", addTo(scale))
	g.combine("MulAdd", "y []float32", addTo(y))
	g.combine("Gate", "y []float32", func(element) { g.gate(x, y) })
	g.combine("Cap", "scale float32", func(element) { // c·tanh(z) is 2c·sigmoid(2z) − c
		g.do(add, y, x, x)
		g.do(div, y, y, scale)
		g.do(add, x, scale, scale)
		g.gate(x, y)
		g.do(sub, x, x, scale)
	})
	g.reduction("Dot", "(x []float32, y []float32) float32", add, 0, func(e element, sum vec, offset int) {
		g.load(e, x, at(r1, offset))
		g.load(e, y, at(r2, offset))
		g.do(addProduct, sum, x, y)
	}, "x", "y")
	g.reduction("Max", "(x []float32) float32", maximum, math.Inf(-1), func(e element, top vec, offset int) {
		g.load(e, x, at(r1, offset))
		g.do(maximum, top, x, top)
	}, "x")
	g.exp()
	g.activate()
	g.rotate()
	g.update()
	g.stores()
	g.touch()
}

// reduction keeps four running results, to hide the latency of each step.
func (g *generator) reduction(member, signature string, o op, start float64, step func(element, vec, int), names ...string) {
	g.function(member, signature, func() {
		slices, results := g.slices(names...), series(4, 4)
		for _, v := range results {
			g.float(v, start)
		}
		g.walk(slices, len(results)*g.lanes(), func() {
			for i, v := range results {
				step(word, v, 4*i*g.lanes())
			}
		})
		g.walk(slices, g.lanes(), func() { step(word, results[0], 0) })
		g.fold(o, 0, results...)
		g.walk(slices, 1, func() { step(single, results[0], 0) })
		g.floatResult(results[0], "ret")
	})
}

func (g *generator) activate() {
	const gate, up, slope, cubic, limit, shift, floor, argument vec = 0, 1, 2, 3, 4, 5, 6, 7
	const parameters = "(dst []float32, x []float32, y []float32, slope float32, cubic float32, limit float32, shift float32)"
	g.function("Activate", parameters, func() {
		for i, name := range []string{"slope", "cubic", "limit", "shift"} {
			g.floatArgument(slope+vec(i), name)
		}
		g.do(xor, floor, floor, floor)
		g.do(sub, floor, floor, limit)
		g.each(g.slices("dst", "x", "y"), func(e element) {
			g.load(e, gate, at(r2, 0))
			g.load(e, up, at(r3, 0))
			g.do(minimum, gate, limit, gate)
			g.do(minimum, up, limit, up)
			g.do(maximum, up, floor, up)
			g.do(add, up, up, shift)
			g.do(mul, argument, gate, gate)
			g.timesPlus(argument, cubic, slope)
			g.do(mul, argument, argument, gate)
			g.gate(gate, argument)
			g.do(mul, gate, gate, up)
			g.store(e, at(r1, 0), gate)
		})
	})
}

func (g *generator) rotate() {
	const x, y, cos, sin, newX, newY vec = 0, 1, 2, 3, 4, 5
	g.function("Rotate", "(x []float32, y []float32, cos []float32, sin []float32)", func() {
		slices := g.slices("x", "y", "cos", "sin")
		g.each(slices, func(e element) {
			for i, r := range slices {
				g.load(e, vec(i), at(r, 0))
			}
			g.do(mul, newX, x, cos)
			g.do(subProduct, newX, y, sin)
			g.do(mul, newY, y, cos)
			g.do(addProduct, newY, x, sin)
			g.store(e, at(r1, 0), newX)
			g.store(e, at(r2, 0), newY)
		})
	})
}

func (g *generator) update() {
	const x, decay, v vec = 0, 1, 2
	g.function("Update", "(dst []float32, src []float32, x []float32, y []float32, decay float32)", func() {
		g.slices("dst", "src", "x", "y")
		g.floatArgument(decay, "decay")
		ys := series(3, panel.Width/g.lanes())
		for i, y := range ys {
			g.load(word, y, at(r4, 4*i*g.lanes()))
		}
		g.walk([]gpr{r3}, 1, func() {
			g.load(single, x, at(r3, 0))
			g.prefetch(at(r2, 16*panel.LineBytes))
			g.prefetch(at(r2, 16*panel.LineBytes+64))
			for i, y := range ys {
				g.load(word, v, at(r2, 4*i*g.lanes()))
				g.do(mul, v, v, decay)
				g.do(addProduct, v, x, y)
				g.store(word, at(r1, 4*i*g.lanes()), v)
			}
			g.advance(panel.LineBytes, r1, r2)
		})
	})
}

func (g *generator) stores() {
	const v, other vec = 0, 1
	const rOut, rSums, rStride = r1, r2, r3
	finish := func(member string, width int, body func(offset int)) {
		g.function(member, "(out []float32, stride int, x []float32)", func() {
			g.slices("out", "x")
			g.argument(rStride, "stride")
			g.walk([]gpr{rSums}, panel.Width, func() {
				for offset := 0; offset < 4*width; offset += 4 * g.lanes() {
					g.load(word, v, at(rSums, offset))
					body(offset)
					g.store(word, at(rOut, offset), v)
				}
				// The next panel's columns.
				for offset := 4 * width; offset < 8*width; offset += 64 {
					g.prefetch(at(rOut, offset))
				}
				g.address(rOut, mem{base: rOut, index: rStride, scale: 1})
			})
		})
	}
	finish("Store", panel.Width, func(int) {})
	finish("StoreAdded", panel.Width, func(offset int) {
		g.load(word, other, at(rOut, offset))
		g.do(add, v, v, other)
	})
	finish("StoreGated", panel.Width/2, func(offset int) {
		g.load(word, other, at(rSums, offset))
		g.gate(v, other)
		g.load(word, other, at(rSums, offset+panel.LineBytes/2))
		g.do(mul, v, v, other)
	})
}

// touch reads its quarters side by side, as a product reads planes, and leaves prefetching to the processor.
func (g *generator) touch() {
	g.function("Touch", "(x []byte, plane int)", func() {
		g.argument(rW, "x_base")
		g.argument(rStride, "plane")
		g.argument(rCount, "plane")
		g.address(rStride3, mem{base: rStride, index: rStride, scale: 2})
		g.loop(rCount, panel.LineBytes, func() {
			for plane := range panel.Planes {
				for offset := 0; offset < panel.LineBytes; offset += 4 * g.lanes() {
					g.load(word, 0, strides(rW, plane, offset))
				}
			}
			g.advance(panel.LineBytes, rW)
		})
	})
}
