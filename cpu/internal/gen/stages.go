package main

import "github.com/specdec/specdec/cpu/internal/panel"

// On tiles, a block of an integer format goes through four stages, each so many blocks behind the first. Tiles meet vectors
// only in memory, and without these lags each stage would wait for the stores of the one before.
const (
	unpackLag   = 0 // vectors write the block's levels as signed bytes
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
		t.stages(step)
		t.advance(f.ScaleBytes(panel.Block), rScales)
		t.advance(panel.Block, rCount)
	}
	t.address(rSpare, at(rCount, -scaleLag*panel.Block))
	t.jump(less, rSpare, 0, top)
	t.tiles.jumpByDepth(less, rSpare, top)
	t.moveTotals(false)
}

// stages spreads the tiles' work among the vectors', since the two overlap only when they are close. Many rows take a sixth to a third
// less time than with whole stages in turn. Each place in scratch memory is read before it is written again.
func (t tiled) stages(step int) {
	t.stage(step, multiplyLag, t.loadInput)
	for quarter, next := range []func(turn, half int){t.loadWeights, t.loadWeights, t.multiplyHalf, t.multiplyHalf} {
		t.stage(step, scaleLag, func(turn int) { t.scaleQuarter(turn, quarter) })
		t.stage(step, multiplyLag, func(turn int) { next(turn, quarter%2) })
	}
	for half := range 2 {
		t.stage(step, storeLag, func(turn int) { t.storeHalf(turn, half) })
	}
	t.stage(step, unpackLag, t.unpackBlock)
}

// stage runs body on the block that is lag behind, if there is one. Even blocks have the first turn, and odd ones the second.
func (t tiled) stage(step, lag int, body func(turn int)) {
	skip := t.newLabel()
	t.address(rSpare, at(rCount, -lag*panel.Block))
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

func (t tiled) unpackBlock(turn int) {
	f := t.format
	for first := 0; first < panel.Block/4; first += panel.Planes {
		t.planes(func(i int) {
			t.loadLine(!f.HasBytes() && first > 0)
			for half, w := range t.weights {
				if f.Centre() != 0 {
					t.tiles.subtractBytes(w, w, vCentre)
				}
				t.store(word, linesAt(turn, first+i, half), w)
			}
		})
		if f.HasBytes() || first > 0 {
			t.nextLines()
		}
	}
	t.fetchScales()
}

func (t tiled) loadInput(turn int) {
	t.set(rSpare, t.format.InputBytes())
	t.tiles.transfer(loadTile, panel.InputTiles+turn, rowsFrom(at(rX, 0)))
	t.passBlock(rX, multiplyLag)
}

func (t tiled) loadWeights(turn, half int) {
	t.set(rSpare, panel.LineBytes)
	t.tiles.transfer(loadTile, panel.WeightTiles+half, rowsFrom(linesAt(turn, 0, half)))
}

func (t tiled) multiplyHalf(turn, half int) {
	sums := panel.SumTiles + 2*turn + half
	t.tiles.onTiles(zeroTile, sums, 0, 0)
	t.tiles.onTiles(multiplyBytes, sums, panel.InputTiles+turn, panel.WeightTiles+half)
}

func (t tiled) passBlock(x gpr, lag int) {
	t.address(rSpare, at(rCount, (1-lag)*panel.Block))
	t.nextInput(x, rSpare, t.format.InputRunBytes())
}

func (t tiled) storeHalf(turn, half int) {
	t.set(rSpare, panel.LineBytes)
	t.tiles.transfer(storeTile, panel.SumTiles+2*turn+half, rowsFrom(sumsAt(turn, 0, half)))
}

func (t tiled) loadTerms() {
	terms := -t.format.ScaleBytes(scaleLag * panel.Block)
	for half := range 2 {
		t.load(f16, vScales+vec(half), at(rScales, terms+32*half))
		if t.format.HasMinima() {
			t.load(f16, vMinima+vec(half), at(rScales, terms+2*panel.Width+32*half))
		}
	}
}

// scaleQuarter takes a quarter of the rows.
func (t tiled) scaleQuarter(turn, quarter int) {
	const rows = panel.TileRows / 4
	f := t.format
	if quarter == 0 {
		t.loadTerms()
	}
	t.eachRow(quarter*rows, (quarter+1)*rows, func(r int) {
		words, totals := r*f.InputBytes()+panel.Block, t.totals(r)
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
	if quarter == 3 {
		t.passBlock(rInputs, scaleLag)
	}
}

// eachRow stops at the product's last row.
func (t tiled) eachRow(from, to int, body func(r int)) {
	end := t.newLabel()
	for r := from; r < to; r++ {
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
	t.eachRow(0, panel.TileRows, func(r int) {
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
