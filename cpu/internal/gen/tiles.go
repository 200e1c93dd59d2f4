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

func (g *generator) tileKernels() {
	for f := range panel.Format(panel.Formats) {
		t := tiled{&tile{generator: g, format: f, weights: series(1, 2)}, amx{g.machine.(*x86)}}
		member := fmt.Sprintf("Tiles[panel.%v]", f)
		switch {
		case f == panel.BF16:
			g.function(member, "(p *Product)", t.bf16)
		case f == panel.Q8Short:
			fmt.Fprintln(&g.members, "s.Tiles[panel.Q8Short] = s.Tiles[panel.Q8]")
		case f >= panel.Q8 && f <= panel.Q4Min: // Levels that need putting together have not been faster on tiles.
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

// nextInput moves x past a block, and on to the next slab if reached, the depth that it has got to, starts one.
func (t tiled) nextInput(x, reached gpr, blockBytes int) {
	within := t.newLabel()
	t.advance(blockBytes, x)
	t.tiles.jumpUnlessMultiple(reached, panel.Slab, within)
	t.field(rSpare, rProduct, "Product_SlabStride")
	t.address(x, mem{x, rSpare, 1, -blockBytes * panel.Slab / panel.Block})
	t.label(within)
}

// bf16 keeps its sums in tiles throughout. Each block adds the products of the input's high terms, and then of its low ones.
func (t tiled) bf16() {
	t.begin()
	t.field(rSums, rProduct, "Product_Sums")
	t.set(rStride, panel.LineBytes)
	t.set(rStride3, t.format.InputBytes())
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
					t.tiles.transfer(loadTile, panel.WeightTiles+half, mem{rW, rStride, 1, 64 * half})
				}
				t.tiles.onTiles(multiplyBF16, panel.SumTiles+2*set+half, input, panel.WeightTiles+half)
				t.fetch(1, blockBytes/(4*sets))
			}
		}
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
