package main

import "github.com/specdec/specdec/cpu/internal/panel"

func (g *generator) conversionKernels() {
	const v, scale vec = 0, 1
	convert := func(dstBytes, xBytes int, body func()) {
		g.slices("dst", "x")
		g.loop(rLeft, g.lanes(), func() {
			body()
			g.advance(dstBytes*g.lanes(), r1)
			g.advance(xBytes*g.lanes(), r2)
		})
	}
	g.function("ToF16", "(dst []uint16, x []float32)", func() {
		convert(2, 4, func() {
			g.load(word, v, at(r2, 0))
			g.store(f16, at(r1, 0), v)
		})
	})
	g.function("ToI16", "(dst []int16, x []float32, scale float32)", func() {
		g.floatArgument(scale, "scale")
		convert(2, 4, func() {
			g.load(word, v, at(r2, 0))
			g.do(mul, v, v, scale)
			g.convert(toInt, v, v)
			g.store(i16, at(r1, 0), v)
		})
	})
	widen := func(member string, e element) {
		g.function(member, "(dst []float32, x []uint16)", func() {
			convert(4, 2, func() {
				g.load(e, v, at(r2, 0))
				g.store(word, at(r1, 0), v)
			})
		})
	}
	widen("FromF16", f16)
	widen("FromBF16", bf16)
	g.levels(panel.Q4)
	g.slotScales()
}

func (g *generator) slotScales() {
	const both, v, lowest, upper vec = 0, 1, 2, 3
	g.function("SlotScales", "(keys []float32, values []float32, x []byte)", func() {
		slices := g.slices("keys", "values", "x")
		g.set(rLeft, panel.Width)
		g.constant(lowest, 0x00010001)
		g.constant(upper, 0xffff0000)
		g.walk(slices, g.lanes(), func() {
			g.do(xor, both, both, both)
			for line := range panel.ScaleLines {
				g.load(word, v, at(r3, line*panel.LineBytes))
				g.do(and, v, v, lowest)
				g.shift(v, v, line)
				g.do(xor, both, both, v)
			}
			g.shift(v, both, 16)
			g.store(word, at(r1, 0), v)
			g.do(and, both, both, upper)
			g.store(word, at(r2, 0), both)
		})
	})
}
