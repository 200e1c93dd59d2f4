package metal

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/metal/internal/mtl"
)

const (
	tileFloats  = 4096
	maxTileRows = 16
	groupPanels = 8 // share a staged tile
)

// tileHeights are the rows that each instance of the product kernel holds in registers.
var tileHeights = [...]int{1, 4, 8, maxTileRows}

// tileFor returns the index of the lowest tile that holds rows, or of the highest.
func tileFor(rows int) (tile int) {
	for tile < len(tileHeights)-1 && tileHeights[tile] < rows {
		tile++
	}
	return tile
}

type packed struct {
	words, tops, terms, order      address
	chunks, panels                 int32
	topBits, minima, split, tabled int32
	table                          [len(weight.Table{})]int32
}

// matrix returns m with its addresses, or fails unless it is this device's and has the given shape.
func (d *device) matrix(m backend.Matrix, out, in int) (*matrix, packed) {
	own, ok := m.(*matrix)
	if !ok {
		d.fail(errors.New("a matrix is missing or another device's"))
		return &matrix{}, packed{}
	}
	if own.out != out || own.in != in {
		d.fail(fmt.Errorf("a matrix of %d×%d is used as one of %d×%d", own.out, own.in, out, in))
	}
	words := d.use(own.buffer, 0)
	p := packed{
		words: words, tops: words + address(own.topsAt()), terms: words + address(own.termsAt()),
		chunks: int32(own.depth() / chunkValues), panels: int32(own.panels()),
		topBits: int32(own.topBits()), minima: flag(own.packing.Minima()), split: flag(own.packing.Split()), tabled: flag(own.table != nil),
	}
	if own.ordered {
		p.order = words + address(own.orderAt())
	}
	if own.table != nil {
		for i, number := range own.table {
			p.table[i] = int32(number)
		}
	}
	return own, p
}

type embedArguments struct {
	table             packed
	out               view
	tokens            address
	first, vocabulary int32
}

func (d *device) Embed(out backend.Tensor, table backend.Matrix, tokens backend.Tensor) {
	pieces, first := backend.Pieces{table}, 0
	if several, ok := table.(*backend.Pieces); ok {
		pieces = *several
	}
	for _, piece := range pieces {
		vocabulary, _ := piece.Shape()
		m, weights := d.matrix(piece, vocabulary, out.Cols)
		launch(d, m.embedKernel, eachThread(out.Rows, int(weights.chunks)),
			embedArguments{weights, d.view(out), d.start(tokens), int32(first), int32(vocabulary)})
		first += vocabulary
	}
}

type productArguments struct {
	weights                  packed
	out, in                  view
	bias, batches            address
	rows, fanOut, gated, add int32
	activation               backend.Activation
}

func (d *device) Linear(op backend.Linear) {
	if pieces, ok := op.Weights.(*backend.Pieces); ok {
		pieces.Multiply(d, op)
		return
	}
	d.makeRoom(productWork(op.Weights, op.In.Rows))
	rows, in := op.In.Rows, d.view(op.In)
	if op.Norm.Weight.Exists() {
		d.resetScratch()
		normed := denseView(d.temporary(rows*op.In.Cols), op.In.Cols)
		d.normRows(rows, normArguments{out: normed, in: in, norm: d.norm(op.Norm)})
		in = normed
	}
	tile := tileFor(rows)
	d.multiply(op.Weights, tile, ceilDiv(rows, tileHeights[tile]), productArguments{
		out: d.view(op.Out), in: in, bias: d.start(op.Bias), rows: int32(rows), fanOut: 1, add: flag(op.Add), activation: op.Activation,
	})
}

// productWork counts the multiply-adds of so many rows, each with one expert.
func productWork(weights backend.Matrix, rows int) int64 {
	m, ok := weights.(*matrix)
	if !ok {
		return 0
	}
	return int64(rows) * int64(m.height()) * int64(m.in)
}

// multiply fills in the arguments that depend on the weights, and launches so many tiles.
func (d *device) multiply(weights backend.Matrix, tile, tiles int, a productArguments) {
	var m *matrix
	m, a.weights = d.matrix(weights, int(a.out.cols), int(a.in.cols))
	a.gated = flag(m.gated)
	g := eachSimdgroup(tiles, int(a.weights.panels))
	// A short last row leaves threadgroup memory for other threadgroups.
	unused := max(0, tileFloats/tileHeights[tile]-m.depth())
	g.members, g.sharedBytes = groupPanels*mtl.Lanes, (tileFloats-unused)*backend.ElementBytes
	launch(d, m.productKernels[tile], g, a)
}
