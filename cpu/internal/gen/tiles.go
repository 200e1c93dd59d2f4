package main

import (
	"fmt"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// A product on tiles has these general registers in the places of others. It counts rCount up through the depth.
const (
	rScratch = rSums
	rSpare   = rColumn
)

// A tiled describes a product on AMX's tiles, which takes the whole depth of a panel.
type tiled struct {
	*tile
	tiles amx
}

var stageOrder, fakePlanes = "TUVS", false

func (g *generator) tileKernels() {
	for f := range panel.Format(panel.Formats) {
		t := tiled{&tile{generator: g, format: f, weights: series(1, 2)}, amx{g.machine.(*x86)}}
		member := fmt.Sprintf("Tiles[panel.%v]", f)
		switch {
		case f == panel.BF16:
			g.function(member, "(p *Product)", t.bf16)
		case f == panel.Q8Short:
			fmt.Fprintln(&g.members, "s.Tiles[panel.Q8Short] = s.Tiles[panel.Q8]")
		case f >= panel.Q8:
			g.function(member, "(p *Product)", t.integers)
		}
	}
	g.splitBF16()
}

func (t tiled) begin() {
	t.argument(rProduct, "p")
	t.field(rScratch, rProduct, "Product_Scratch")
	t.tiles.transfer(loadShapes, 0, at(rScratch, panel.TileShapes))
	t.field(rRows, rProduct, "Product_Rows")
	t.field(rAhead, rProduct, "Product_Ahead")
	t.field(rPace, rProduct, "Product_Pace")
	t.field(rW, rProduct, panelField("Weights"))
	t.field(rX, rProduct, "Product_Inputs")
	t.set(rCount, 0)
}

// nextInput moves x past a run, and on to the next slab if reached, the depth that it has got to, starts one.
func (t tiled) nextInput(x, reached gpr, runBytes int) {
	within := t.newLabel()
	t.advance(runBytes, x)
	t.tiles.jumpUnlessMultiple(reached, panel.Slab, within)
	t.field(rSpare, rProduct, "Product_SlabStride")
	t.address(x, mem{x, rSpare, 1, -runBytes * panel.Slab / t.format.Run()})
	t.label(within)
}

// bf16 keeps its sums in tiles throughout. Each block adds the products of the input's high terms, and then of its low ones.
func (t tiled) bf16() {
	t.begin()
	t.field(rSums, rProduct, "Product_Sums")
	t.set(rStride, panel.LineBytes)
	t.set(rStride3, t.format.InputBytes())
	if fakePlanes {
		t.field(rInputs, rProduct, panelField("Plane"))
	}
	one := t.newLabel()
	t.jump(less, rRows, panel.TileRows+1, one)
	t.bf16Sets(2)
	t.leave()
	t.label(one)
	t.bf16Sets(1)
}

func (t tiled) bf16Sets(sets int) {
	moveSums := func(o tileOp) {
		for i := range 2 * sets {
			t.tiles.transfer(o, panel.SumTiles+i, mem{rSums, rStride, 1, i/2*panel.TileRows*panel.LineBytes + i%2*64})
		}
	}
	moveSums(loadTile)
	top, blockBytes := t.newLabel(), t.format.Bytes(panel.Block)
	t.label(top)
	for term := range 2 {
		for set := range sets {
			input := panel.InputTiles + (term*sets+set)%2
			t.tiles.transfer(loadTile, input, mem{rX, rStride3, 1, set*panel.TileRows*t.format.InputBytes() + term*panel.LowTerms})
			for half := range 2 {
				if term == 0 && set == 0 {
					stride := rStride
					if fakePlanes {
						stride = rInputs
					}
					t.tiles.transfer(loadTile, panel.WeightTiles+half, mem{rW, stride, 1, 64 * half})
				}
				t.tiles.onTiles(multiplyBF16, panel.SumTiles+2*set+half, input, panel.WeightTiles+half)
				if !fakePlanes {
					t.fetch(1, blockBytes/(4*sets))
				}
			}
		}
	}
	if fakePlanes {
		t.address(rSpare, at(rAhead, 0))
		for range 16 {
			t.prefetch(at(rSpare, 0))
			t.prefetch(at(rSpare, 64))
			t.address(rSpare, mem{rSpare, rInputs, 1, 0})
		}
		t.address(rAhead, mem{rAhead, rPace, 2, 0})
		blockBytes = 128
	}
	t.advance(blockBytes, rW)
	t.advance(panel.Block, rCount)
	t.nextInput(rX, rCount, 2*panel.Block)
	t.tiles.jumpByDepth(less, rCount, top)
	moveSums(storeTile)
}

// splitBF16 writes the kernel that turns each input into two bfloat16 terms: its high bits, and the rest rounded.
func (g *generator) splitBF16() {
	const x, high, mask, half vec = 0, 1, 2, 3
	g.function("Quantize[panel.BF16]", "(dst []byte, x []float32)", func() {
		g.slices("dst", "x")
		g.constant(mask, 0xffff0000)
		g.constant(half, 0x8000)
		g.walk([]gpr{r2}, g.lanes(), func() {
			g.load(word, x, at(r2, 0))
			g.do(and, high, x, mask)
			g.do(sub, x, x, high)
			g.do(addInt, x, x, half)
			for term, v := range []vec{high, x} {
				g.shift(v, v, -16)
				g.store(i16, at(r1, term*panel.LowTerms), v)
			}
			g.advance(2*g.lanes(), r1)
		})
	})
}

// A run of an integer format goes through four stages, each so many runs behind the first. Tiles meet vectors only in
// memory, and without these lags each stage would wait for the stores of the one before.
const (
	unpackLag   = 0 // vectors write the run's levels as signed bytes
	multiplyLag = 2 // tiles sum their products with the input
	storeLag    = 3 // tiles store the sums
	scaleLag    = 5 // vectors scale the sums, and add them to the totals
)

// The vector registers of an integer product, after the input and the weights. Totals take the rest.
const (
	vScales vec = 3
	vCentre vec = 5
	vMinima vec = 6
)

// integers rounds just as the vector kernels do, so that the number of rows may choose between them.
func (t tiled) integers() {
	f := t.format
	t.begin()
	t.address(rInputs, at(rX, 0))
	t.field(rScales, rProduct, panelField("Scales"))
	t.field(rStride, rProduct, panelField("Plane"))
	t.address(rStride3, mem{base: rStride, index: rStride, scale: 2})
	t.beginProduct(f)
	t.constant(vCentre, uint32(f.Centre())*0x01010101)
	t.moveTotals(true)

	top := t.newLabel()
	t.label(top)
	for step := range 2 {
		for _, c := range stageOrder {
			switch c {
			case 'T':
				t.stage(step, multiplyLag, t.multiplyRun)
			case 'U':
				t.stage(step, unpackLag, t.unpackRun)
			case 'V':
				t.stage(step, scaleLag, t.scaleRun)
			case 'S':
				t.stage(step, storeLag, t.storeRun)
			}
		}
		if f.Run() == panel.Block || step == 1 {
			t.advance(f.ScaleBytes(panel.Block), rScales)
		}
		t.advance(f.Run(), rCount)
	}
	t.address(rSpare, at(rCount, -scaleLag*f.Run()))
	t.jump(less, rSpare, 0, top)
	t.tiles.jumpByDepth(less, rSpare, top)
	t.moveTotals(false)
}

// stage runs body on the run that is lag behind, if there is one. Even runs have the first turn, and odd ones the second.
func (t tiled) stage(step, lag int, body func(turn int)) {
	skip := t.newLabel()
	t.address(rSpare, at(rCount, -lag*t.format.Run()))
	t.tiles.jumpByDepth(atLeast, rSpare, skip)
	body((step + lag) % 2)
	t.label(skip)
}

func linesAt(turn, line, half int) mem {
	return at(rScratch, panel.TileLines+(turn*panel.Block/4+line)*panel.LineBytes+64*half)
}

func sumsAt(turn, row, half int) mem {
	return at(rScratch, panel.TileSums+(turn*panel.TileRows+row)*panel.LineBytes+64*half)
}

func rowsFrom(m mem) mem { return mem{m.base, rSpare, 1, m.offset} }

func (t tiled) unpackRun(turn int) {
	f := t.format
	t.set(rColumn, 0)
	for line := 0; line < f.Run()/4; line += panel.Planes {
		first := (turn*f.Run()/4 + line) % (panel.Block / 4)
		t.planes(func(i int) {
			if f > panel.Q4Min {
				t.composeLine(first + i)
			} else {
				t.loadLine(!f.HasBytes() && first > 0)
			}
			for half, w := range t.weights {
				if f.Centre() != 0 {
					t.tiles.subtractBytes(w, w, vCentre)
				}
				t.store(word, linesAt(turn, line+i, half), w)
			}
		})
		if f.HasBytes() || first > 0 {
			t.nextLines()
		}
		if first > 0 {
			t.fetchScales()
		}
	}
}

func (t tiled) multiplyRun(turn int) {
	t.set(rSpare, t.format.InputBytes())
	t.tiles.transfer(loadTile, panel.InputTiles+turn, rowsFrom(at(rX, 0)))
	t.set(rSpare, panel.LineBytes)
	for half := range 2 {
		sums := panel.SumTiles + 2*turn + half
		t.tiles.transfer(loadTile, panel.WeightTiles+half, rowsFrom(linesAt(turn, 0, half)))
		t.tiles.onTiles(zeroTile, sums, 0, 0)
		t.tiles.onTiles(multiplyBytes, sums, panel.InputTiles+turn, panel.WeightTiles+half)
	}
	t.passRun(rX, multiplyLag)
}

func (t tiled) passRun(x gpr, lag int) {
	t.address(rSpare, at(rCount, (1-lag)*t.format.Run()))
	t.nextInput(x, rSpare, t.format.InputRunBytes())
}

func (t tiled) storeRun(turn int) {
	t.set(rSpare, panel.LineBytes)
	for half := range 2 {
		t.tiles.transfer(storeTile, panel.SumTiles+2*turn+half, rowsFrom(sumsAt(turn, 0, half)))
	}
}

func (t tiled) scaleRun(turn int) {
	f := t.format
	blocksBehind := (turn*f.Run()%panel.Block + scaleLag*f.Run()) / panel.Block
	terms := -f.ScaleBytes(blocksBehind * panel.Block)
	if f.Split() {
		terms += turn * panel.LineBytes / 2
	}
	for half := range 2 {
		t.load(f16, vScales+vec(half), at(rScales, terms+32*half))
		if f.HasMinima() {
			t.load(f16, vMinima+vec(half), at(rScales, terms+2*panel.Width+32*half))
		}
	}
	t.eachRow(func(r int) {
		words, totals := r*f.InputBytes()+f.Run(), t.totals(r)
		t.load(single, vInput, at(rInputs, words+panel.InputScale))
		for half, w := range t.weights {
			t.tiles.loadAsFloat(w, sumsAt(turn, r, half))
			t.do(mul, w, w, vInput)
			if totals[half] == w {
				t.timesPlusMemory(w, vScales+vec(half), totalAt(r, half))
			} else {
				t.do(addProduct, totals[half], w, vScales+vec(half))
			}
		}
		if f.HasMinima() {
			t.load(single, vInput, at(rInputs, words+panel.InputTotal))
		}
		for half, total := range totals {
			if f.HasMinima() {
				t.do(addProduct, total, vMinima+vec(half), vInput)
			}
			if total == t.weights[half] {
				t.store(word, totalAt(r, half), total)
			}
		}
	})
	t.passRun(rInputs, scaleLag)
}

func (t tiled) eachRow(body func(r int)) {
	end := t.newLabel()
	for r := range panel.TileRows {
		if r > 0 {
			t.jump(less, rRows, r+1, end)
		}
		body(r)
	}
	t.label(end)
}

// totals names a row's registers. The last rows have none: they stay in memory, and pass through those of the weights.
func (t tiled) totals(r int) []vec {
	first := vMinima + vec(2*r)
	if t.format.HasMinima() {
		first += 2
	}
	if int(first)+2 > t.registers()-2 {
		return t.weights
	}
	return series(first, 2)
}

func totalAt(r, half int) mem { return at(rScratch, panel.TileTotals+r*panel.LineBytes+64*half) }

// moveTotals brings the totals in from the product's sums, or takes them out.
func (t tiled) moveTotals(in bool) {
	t.field(rSpare, rProduct, "Product_Sums")
	t.eachRow(func(r int) {
		for half, v := range t.totals(r) {
			outside, spilled := at(rSpare, r*panel.LineBytes+64*half), v == t.weights[half]
			from, to := outside, totalAt(r, half)
			if !in {
				from, to = to, from
			}
			if in || spilled {
				t.load(word, v, from)
			}
			if !in || spilled {
				t.store(word, to, v)
			}
		}
	})
}
