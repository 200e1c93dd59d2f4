package main

import (
	"slices"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// scalesAhead is how far ahead of a product its scales are prefetched.
const scalesAhead = 1024

// pairs sums a slab of I16 exactly, and then scales it.
func (t *tile) pairs() {
	t.eachSum(func(v, _ vec, _ mem) { t.do(xor, v, v, v) })
	t.rewind(4)
	t.findScales(4)
	line := t.macro(rW, []gpr{rX}, func() { t.step(0, false, false) })
	t.loop(rCount, 2*panel.Planes, func() {
		t.planes(func(i int) { line(0, 4*i) })
		t.nextLines()
		t.advance(4*panel.Planes, rX)
	})
	t.address(rX, at(rInputs, 0))
	t.scaleByInput(panel.I16Scale)
	t.prefetch(at(rScales, scalesAhead))
	t.scaleAndAdd(word, 4)
	t.storeSums()
}

// blocks sums each run of a block exactly, and then scales it.
func (t *tile) blocks() {
	if m, ok := t.machine.(*neon); ok && m.i8mm && len(t.sums)%2 == 0 {
		squares{t, m}.blocks()
		return
	}
	t.rewind(4)
	t.findScales(2)
	t.loop(rCount, panel.Block, func() {
		if t.format > panel.Q4Min {
			t.composedBlock()
		} else {
			t.plainBlock()
		}
		t.advance(t.format.ScaleBytes(panel.Block), rScales)
	})
}

// plainBlock is for levels that are just bytes or nibbles.
func (t *tile) plainBlock() {
	short := !t.format.HasBytes() && t.traits().shortSums
	both := func(first bool) {
		t.step(0, false, first)
		if !t.format.HasBytes() {
			t.step(panel.Block/2, true, false)
		}
	}
	line := t.macro(rW, []gpr{rX}, func() { both(false) })
	if !short {
		t.startSums()
	}
	for first := 0; first < t.format.Lines(panel.Block); first += panel.Planes {
		t.planes(func(i int) {
			if short && i == 0 {
				both(true)
			} else {
				line(0, 4*(first+i))
			}
		})
		t.nextLines()
	}
	t.prefetch(at(rScales, scalesAhead))
	t.macro(rScales, nil, func() { t.endRun(short) })(0, 0)
}

// composedBlock is for nibbles that need their top bits or a table. It passes over the planes for each half.
func (t *tile) composedBlock() {
	f := t.format
	multiply := t.macro(rW, []gpr{rX}, func() { t.multiply(0, false) })
	endRun := t.macro(rScales, nil, func() { t.endRun(false) })
	for half := range 2 {
		first := half * panel.Block / 2
		if first%f.Run() == 0 {
			t.macro(rW, nil, t.startSums)(0, 0)
		}
		t.composedLines(first/4, func(i int) { multiply(0, first%f.Run()+4*i) })
		switch {
		case f.Split():
			endRun(half*panel.LineBytes/2, 0)
		case half == 1 || f.Run() < panel.Block:
			endRun(0, 0)
		}
	}
	if t.unpacked {
		t.advance(unpackedBlockBytes, rW)
		t.fetch(panel.Planes, 4*t.channels())
	} else {
		t.nextLines()
	}
	t.fetchScales()
}

const unpackedBlockBytes = panel.Block * panel.Width

// composedLines runs body with the levels of each of half a block's lines in turn.
func (t *tile) composedLines(first int, body func(i int)) {
	if !t.unpacked {
		t.planes(func(i int) {
			t.macro(rW, nil, func() { t.composeLine(first + i) })(0, 0)
			body(i)
		})
		return
	}
	for i := range panel.Planes {
		for k, w := range t.weights {
			t.load(word, w, at(rW, (first+i)*panel.LineBytes+4*k*t.lanes()))
		}
		body(i)
	}
}

// unpackSlab needs a tile with all the channels.
func (t *tile) unpackSlab() {
	t.set(rColumn, 0)
	t.rewind(4)
	t.findScales(2)
	t.field(rX, rProduct, "Product_Scratch")
	t.loop(rCount, panel.Block, func() {
		for first := 0; first < panel.Block/4; first += panel.Planes {
			t.composedLines(first, func(i int) {
				for k, w := range t.weights {
					t.store(word, at(rX, (first+i)*panel.LineBytes+4*k*t.lanes()), w)
				}
			})
		}
		t.advance(panel.LineBytes, rW)
		t.advance(unpackedBlockBytes, rX)
		t.advance(t.format.ScaleBytes(panel.Block), rScales)
	})
}

func (t *tile) fetchScales() {
	for offset := 0; offset < t.format.ScaleBytes(panel.Block); offset += 64 {
		t.prefetch(at(rScales, scalesAhead*(1+t.format.TopBits())+offset))
	}
}

// composeLine loads the levels of a block's ith four values.
func (t *tile) composeLine(i int) {
	t.loadLine(i >= panel.Planes)
	if t.format == panel.Q4Table {
		t.lookUp(t.weights, at(rProduct, fieldOffset[panel.Panel]("Table")), vInput) // A Product starts with its Panel.
		return
	}
	spare := vec(t.registers() - 1)
	line, shift := t.format.Top(i)
	t.constant(vInput, t.format.TopMask())
	for k, w := range t.weights {
		t.load(word, spare, mem{rScales, rColumn, 2, line*panel.LineBytes + 4*k*t.lanes()}) // rScales has half the column's offset.
		if shift != 4 {
			t.shift(spare, spare, 4-shift)
		}
		t.do(and, spare, spare, vInput)
		t.do(xor, w, w, spare)
	}
}

// endRun scales a run's sums, adds them to those in memory, and moves on to the next input.
func (t *tile) endRun(short bool) {
	if t.traits().sumsStrands(t.format) {
		t.scaleStrands()
	} else {
		t.scaleFromMagic(short)
	}
	t.scaleAndAdd(f16, 2)
	if t.format.HasMinima() {
		t.addMinima()
	}
	t.storeSums()
	t.advance(t.format.InputRunBytes(), rX)
}

// planes runs body with the walk at a line of each plane in turn.
func (t *tile) planes(body func(plane int)) {
	for plane := range panel.Planes {
		if plane > 0 {
			t.address(rW, strides(rW, 1, 0))
		}
		body(plane)
	}
	t.subtract(rW, rStride3)
}

func (t *tile) nextLines() {
	t.advance(panel.LineBytes, rW)
	t.fetch(panel.Planes, 4*t.channels())
}

func (t *tile) findScales(size int) {
	t.field(rScales, rProduct, panelField("Scales"))
	t.address(rScales, mem{base: rScales, index: rColumn, scale: size})
}

// eachSum visits the registers of sums, with their registers of weights and their places in memory.
func (t *tile) eachSum(visit func(sum, weights vec, m mem)) {
	for r, sums := range t.sums {
		for i, v := range sums {
			visit(v, t.weights[i], t.sumAt(r, i))
		}
	}
}

func (t *tile) sumAt(row, vector int) mem {
	return mem{rSums, rColumn, 4, row*panel.LineBytes + 4*vector*t.lanes()}
}

func (t *tile) storeSums() { t.eachSum(func(v, _ vec, m mem) { t.store(word, m, v) }) }

// scaleAndAdd multiplies the sums by their channels' scales, and adds what is in memory.
func (t *tile) scaleAndAdd(e element, size int) {
	for i, w := range t.weights {
		t.load(e, w, at(rScales, i*t.lanes()*size))
	}
	t.eachSum(t.timesPlusMemory)
}

func (t *tile) startSums() {
	for r, sums := range t.sums {
		t.load(single, sums[0], t.wordAt(r, panel.InputStart))
		for _, v := range sums[1:] {
			t.move(v, sums[0])
		}
	}
}

// scaleByInput turns integer sums into floats, times each row's scale.
func (t *tile) scaleByInput(offset int) {
	for r, sums := range t.sums {
		t.load(single, vInput, t.inputAt(r, offset))
		for _, v := range sums {
			t.convert(toFloat, v, v)
			t.do(mul, v, v, vInput)
		}
	}
}

// scaleFromMagic does the same in one step, for sums that start from panel.Magic.
func (t *tile) scaleFromMagic(short bool) {
	spare := t.weights[0]
	if short {
		t.constant(spare, 0x00010001)
		t.widen(slices.Concat(t.sums...), spare)
	}
	for r, sums := range t.sums {
		if short {
			t.load(single, spare, t.wordAt(r, panel.InputStart))
			for _, v := range sums {
				t.do(addInt, v, v, spare)
			}
		}
		t.load(single, vInput, t.wordAt(r, panel.InputScale))
		t.load(single, spare, t.wordAt(r, panel.InputBias))
		for _, v := range sums {
			t.timesPlus(v, vInput, spare)
		}
	}
}

func (t *tile) addMinima() {
	for i, w := range t.weights {
		t.load(f16, w, at(rScales, 2*(panel.Width+i*t.lanes())))
	}
	for r, sums := range t.sums {
		t.load(single, vInput, t.wordAt(r, panel.InputTotal))
		for i, v := range sums {
			t.do(addProduct, v, t.weights[i], vInput)
		}
	}
}
