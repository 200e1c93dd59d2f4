package main

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/panel"
)

const vConstant vec = 8

// An exponent is the registers of one exponential: its argument and result, and two that it spoils.
type exponent struct{ v, whole, sum vec }

// exponentials replaces each v, which must be within ±87, with its exponential: 2ⁿ·2ʳ for a whole n and |r| ≤ ½.
// Each step waits for the last, so several vectors take their steps in turn. It spoils vConstant.
func (g *generator) exponentials(all ...exponent) {
	const rounder = panel.Magic + 127 // leaves n, with the exponent's bias, in the low bits
	g.float(vConstant, math.Log2E)
	for _, e := range all {
		g.float(e.whole, rounder)
		g.do(addProduct, e.whole, e.v, vConstant)
	}
	for _, e := range all {
		g.float(e.sum, rounder)
		g.do(sub, e.sum, e.sum, e.whole)
	}
	for _, e := range all {
		g.timesPlus(e.v, vConstant, e.sum)
		g.float(e.sum, 0.0013264727) // A minimax polynomial for 2ʳ, exact at 0.
	}
	for _, coefficient := range []float64{0.009671513, 0.055507336, 0.24022242, 0.693147, 1} {
		g.float(vConstant, coefficient)
		for _, e := range all {
			g.timesPlus(e.sum, e.v, vConstant)
		}
	}
	for _, e := range all {
		g.shift(e.whole, e.whole, 23)
		g.do(mul, e.v, e.sum, e.whole)
	}
}

// bound applies o to a constant and v, in the order that keeps a NaN.
func (g *generator) bound(o op, v vec, limit float64) {
	g.float(vConstant, limit)
	g.do(o, v, vConstant, v)
}

// gate sets x to x·sigmoid(y), and spoils y.
func (g *generator) gate(x, y vec) {
	g.bound(mul, y, -1)
	g.bound(maximum, y, panel.ExpFloor)
	g.bound(minimum, y, -panel.ExpFloor)
	g.exponentials(exponent{y, 9, 10})
	g.bound(add, y, 1)
	g.do(div, x, x, y)
}

func (g *generator) exp() {
	const top, scale, sum vec = 0, 1, 2
	all := []exponent{{3, 4, 5}, {6, 7, 9}, {10, 11, 12}}
	g.function("Exp", "(dst []float32, x []float32, top float32, scale float32) float32", func() {
		slices := g.slices("dst", "x")
		g.floatArgument(top, "top")
		g.floatArgument(scale, "scale")
		g.do(xor, sum, sum, sum)
		step := func(e element, some []exponent) {
			for i, x := range some {
				g.load(e, x.v, at(r2, 4*i*g.lanes()))
				g.do(sub, x.v, x.v, top)
				g.do(mul, x.v, x.v, scale)
				g.bound(maximum, x.v, panel.ExpFloor)
			}
			g.exponentials(some...)
			for i, x := range some {
				g.store(e, at(r1, 4*i*g.lanes()), x.v)
				g.do(add, sum, sum, x.v)
			}
		}
		g.walk(slices, len(all)*g.lanes(), func() { step(word, all) })
		g.walk(slices, g.lanes(), func() { step(word, all[:1]) })
		g.fold(add, vConstant, sum)
		g.walk(slices, 1, func() { step(single, all[:1]) })
		g.floatResult(sum, "ret")
	})
}
