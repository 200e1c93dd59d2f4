package main

import (
	"fmt"
	"reflect"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// The general registers of a product.
const (
	rProduct gpr = iota + 1
	rSums        // of the tile's first row
	rInputs      // likewise
	rRows        // left to do
	rAhead
	rPace
	rColumn // the tile's first channel
	rW      // walks the weights
	rX      // walks the first row's inputs
	rCount
	rX4      // walks the fifth row's inputs
	rStride  // between rows of input, or from I16 on between planes
	rStride3 // three times that

	rScales = rX4 // formats with scales reach every row from rX
)

// vInput is low because NEON multiplies 16-bit lanes only by elements of the first 16 registers.
const vInput vec = 0

// A tile is the rows and channels whose sums are in registers at once.
type tile struct {
	*generator
	format   panel.Format
	unpacked bool    // the levels are bytes in the product's scratch memory
	weights  []vec   // a vector for each lanes() channels
	sums     [][]vec // by row, then as weights
}

// product writes the kernel for a format: full tiles while the rows last, and then one for the rest.
func (g *generator) product(f panel.Format) {
	most := g.tileRows(f)
	if g.unpacks(f) {
		most = g.tileRows(panel.Q8Short)
	}
	fmt.Fprintf(&g.members, "s.TileRows[panel.%v] = %d\n", f, most)
	g.function(fmt.Sprintf("Multiply[panel.%v]", f), "(p *Product)", func() {
		g.argument(rProduct, "p")
		for r, name := range []string{rSums: "Sums", rInputs: "Inputs", rRows: "Rows", rAhead: "Ahead", rPace: "Pace"} {
			if name != "" {
				g.field(gpr(r), rProduct, "Product_"+name)
			}
		}
		if f < panel.I16 {
			g.field(rStride, rProduct, "Product_InputStride")
		} else {
			g.field(rStride, rProduct, panelField("Plane"))
		}
		g.address(rStride3, mem{base: rStride, index: rStride, scale: 2})
		g.beginProduct(f)
		if g.unpacks(f) {
			many := g.newLabel()
			g.jump(atLeast, rRows, g.tileRows(f)+1, many)
			g.restTile(f, g.tileRows(f), false)
			g.leave()
			g.label(many)
			g.newTile(f, 1, false).unpackSlab()
		}
		g.loop(rRows, most, func() {
			t := g.newTile(f, most, g.unpacks(f))
			t.allColumns()
			t.nextRows()
		})
		g.restTile(f, most-1, g.unpacks(f))
	})
}

// unpacks reports whether rows that need several tiles first turn a slab's levels into bytes. That pays where
// putting levels together takes many steps, and a tile has few rows to share them.
func (g *generator) unpacks(f panel.Format) bool { return f > panel.Q4Min && g.lanes() == 8 }

// restTile ends a product with a tile for the rows that are left, if there are any.
func (g *generator) restTile(f panel.Format, most int, unpacked bool) {
	g.field(rPace, rProduct, "(Product_Pace+Pace_Rest)")
	for rows := 1; rows <= most; rows++ {
		skip := g.newLabel()
		g.jump(unequal, rRows, rows, skip)
		g.newTile(f, rows, unpacked).allColumns()
		g.leave()
		g.label(skip)
	}
}

// newTile takes as many channels as fit beside the rows.
func (g *generator) newTile(f panel.Format, rows int, unpacked bool) *tile {
	free := g.registers() - 3 // less the input's and the machine's own
	if (f <= panel.I16 || f == panel.Q8Short || unpacked) && g.lanes() == 8 {
		free++ // AVX2 is short of registers, and has no use for its helper here
	}
	vectors := panel.Width / g.lanes()
	for vectors*(rows+1) > free {
		vectors /= 2
	}
	t := &tile{generator: g, format: f, unpacked: unpacked, weights: series(1, vectors)}
	for r := range rows {
		t.sums = append(t.sums, series(vec(1+(r+1)*vectors), vectors))
	}
	return t
}

func (g *generator) onePassRows() (rows int) {
	for rows < g.tileRows(panel.Q8) && g.newTile(panel.Q8, rows+1, false).channels() == panel.Width {
		rows++
	}
	return rows
}

func (t *tile) channels() int { return len(t.weights) * t.lanes() }

func (t *tile) allColumns() {
	top := t.newLabel()
	t.set(rColumn, 0)
	t.label(top)
	switch t.format {
	case panel.F32, panel.Pairs:
		t.plain()
	case panel.I16:
		t.pairs()
	default:
		t.blocks()
	}
	if t.channels() < panel.Width {
		t.advance(t.channels(), rColumn)
		t.jump(less, rColumn, panel.Width, top)
	}
}

func (t *tile) nextRows() {
	rows := len(t.sums)
	if t.format >= panel.I16 {
		t.advance(rows*panel.LineBytes, rSums)
		t.advance(rows*t.format.InputBytes(), rInputs)
		return
	}
	t.field(rCount, rProduct, "Product_SumStride")
	for range rows / 2 {
		t.address(rSums, mem{base: rSums, index: rCount, scale: 2})
		t.address(rInputs, mem{base: rInputs, index: rStride, scale: 2})
	}
}

// rewind points at the start of the tile's weights and inputs.
func (t *tile) rewind(channelBytes int) {
	if t.unpacked {
		t.field(rW, rProduct, "Product_Scratch")
	} else {
		t.field(rW, rProduct, panelField("Weights"))
	}
	t.address(rW, mem{base: rW, index: rColumn, scale: channelBytes})
	t.address(rX, at(rInputs, 0))
	t.field(rCount, rProduct, "Product_Depth")
}

// panelField spells the offset of a member of a product's Panel. The assembler's header lacks other packages' types.
func panelField(name string) string {
	return fmt.Sprintf("(Product_Panel+%d)", fieldOffset[panel.Panel](name))
}

func fieldOffset[T any](name string) int {
	field, _ := reflect.TypeFor[T]().FieldByName(name)
	return int(field.Offset)
}

// strides is the address n strides past base, for n below 4.
func strides(base gpr, n, offset int) mem {
	m := [...]mem{{}, {index: rStride, scale: 1}, {index: rStride, scale: 2}, {index: rStride3, scale: 1}}[n]
	m.base, m.offset = base, offset
	return m
}

// inputAt is the address of a row's input, offset bytes from where the walk stands.
func (t *tile) inputAt(row, offset int) mem {
	if t.format >= panel.I16 {
		return at(rX, row*t.format.InputBytes()+offset)
	}
	return strides([...]gpr{rX, rX4}[row/4], row%4, offset)
}

// wordAt is the address of a word that follows a row's run of input.
func (t *tile) wordAt(row, offset int) mem { return t.inputAt(row, t.format.Run()+offset) }

// step multiplies a line of weights by a word of each row's input.
func (t *tile) step(input int, high, first bool) {
	t.loadLine(high)
	t.multiply(input, first)
}

func (t *tile) loadLine(high bool) {
	size := 4 * t.lanes()
	for i, w := range t.weights {
		t.machine.weights(t.format, w, at(rW, i*size), high)
	}
}

func (t *tile) multiply(input int, first bool) {
	for r, sums := range t.sums {
		t.input(vInput, t.inputAt(r, input))
		for i, w := range t.weights {
			t.accumulate(t.format, sums[i], w, vInput, first)
		}
	}
}

// fetch prefetches in proportion to the bytes just loaded from each of some planes.
func (t *tile) fetch(planes, bytes int) {
	for offset := 0; offset < bytes; offset += 64 {
		for plane := range planes {
			t.prefetch(strides(rAhead, plane, offset))
		}
	}
	t.address(rAhead, mem{base: rAhead, index: rPace, scale: bytes / 64})
}

// plain is for formats without scales, whose sums stay in registers throughout.
func (t *tile) plain() {
	const size = 4
	perLine := 2 / t.format.Lines(2)
	t.eachPlainSum(func(v vec, m mem) { t.load(word, v, m) })
	t.rewind(size)
	walkers := []gpr{rX}
	if len(t.sums) > 4 {
		t.address(rX4, mem{base: rX, index: rStride, scale: 4})
		walkers = append(walkers, rX4)
	}
	step := t.macro(rW, walkers, func() { t.step(0, false, false) })
	for _, steps := range []int{4, 1} {
		t.loop(rCount, steps*perLine, func() {
			for i := range steps {
				step(i*panel.LineBytes, 4*i)
			}
			if steps > 1 {
				t.fetch(1, steps*t.channels()*size)
			}
			t.advance(steps*panel.LineBytes, rW)
			t.advance(4*steps, walkers...)
		})
	}
	t.eachPlainSum(func(v vec, m mem) { t.store(word, m, v) })
}

// eachPlainSum visits the registers of sums with their places in memory. It spoils the walk's registers.
func (t *tile) eachPlainSum(visit func(vec, mem)) {
	t.field(rCount, rProduct, "Product_SumStride")
	t.address(rW, mem{base: rSums, index: rColumn, scale: 4})
	for _, sums := range t.sums {
		for i, v := range sums {
			visit(v, at(rW, 4*i*t.lanes()))
		}
		t.address(rW, mem{base: rW, index: rCount, scale: 1})
	}
}
