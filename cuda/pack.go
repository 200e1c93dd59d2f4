package cuda

import (
	"fmt"
	"runtime"
	"slices"
	"sync"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

const stagingBytes = 8 << 20

type packArgs struct {
	weights     weights
	rows, terms address
	first, wide int32
}

// A packer uploads rows a few at a time, and the card arranges them.
type packer struct {
	*device
	args      packArgs
	blockRows []*backend.BlockRow // Quantised weights have one for each processor.

	stored, levels []byte
	floats         []float32 // These are decoded values, or the levels' terms.
}

var _ backend.Packer = (*device)(nil)

func (*device) Policy() backend.Policy {
	return backend.Policy{KeepMixed: true, RoundIntegers: true, Has: []backend.Packing{
		backend.Bits4Min, backend.Table4, backend.Bits5Min, backend.Bits6, backend.Bits6Min, backend.Bits8Min, backend.Float8,
	}}
}

// Pack gives each part of a quantised stack its own form. Tensor cores then multiply by all, so none stays float32.
func (d *device) Pack(w backend.Weights) (backend.Matrix, error) {
	if _, _, err := w.Shape(); err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	whole := d.Policy().Choose(w)
	hasNibbles := func(t weight.Tensor) bool { return t.Encoding.Scheme().Bits == 4 || t.Sorted != nil }
	hasLevels := slices.ContainsFunc(w.Parts, func(t weight.Tensor) bool { return t.Encoding.Scheme().Bits > 0 || t.Sorted != nil })
	keepsParts := hasLevels && (w.Format == backend.Stored || w.Format == backend.Q4 && slices.ContainsFunc(w.Parts, hasNibbles))
	packingOf := func(piece backend.Weights) backend.Packing {
		if !keepsParts {
			return whole
		}
		piece, _ = piece.Sorted()
		piece.Format = backend.Stored
		return max(d.Policy().Choose(piece), backend.Bits16)
	}
	return backend.PackPieces(w, packingOf, func(piece backend.Weights) (backend.Matrix, error) {
		return d.packPiece(piece, packingOf(piece))
	})
}

func (d *device) packPiece(w backend.Weights, packing backend.Packing) (backend.Matrix, error) {
	w, order := w.Sorted()
	out, in, err := w.Shape()
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	m := &matrix{weights: newWeights(formOf(packing, w.Parts[0].Encoding), out, in, w.Gated), experts: max(w.Experts, 1)}
	m.expertBytes = m.size()
	if m.buffer, err = d.allocateZeroed(m.experts*m.expertBytes + roundUp(len(order)*backend.ElementBytes, 16)); err != nil {
		return nil, err
	}
	m.data = m.address
	if order != nil && d.ready() {
		m.order = m.data.Plus(m.experts * m.expertBytes)
		d.fail(d.stream.Upload(m.order, bytesOf(order...)))
	}
	p := packer{device: d, args: packArgs{weights: m.weights}}
	for m.quantised() && len(p.blockRows) < runtime.GOMAXPROCS(0) {
		p.blockRows = append(p.blockRows, backend.NewBlockRow(packing, quantizerFor(packing), in))
	}
	for parts := range slices.Chunk(w.Parts, len(w.Parts)/m.experts) {
		p.packStack(parts)
		p.args.weights.data = p.args.weights.data.Plus(m.expertBytes)
	}
	// Products read weights before they await the kernels ahead of them, so packing must have ended.
	if err := d.Sync(); err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

// quantizerFor does not search at 8 bits, where rounding the scale to bfloat16 would undo what a search gains.
func quantizerFor(packing backend.Packing) weight.Quantizer {
	q := weight.SearchingQuantizer(packing.Bits())
	if packing == backend.Bits8 {
		q.Tries = 1
	}
	return q
}

func (p *packer) packStack(parts []weight.Tensor) {
	p.args.first = 0
	for _, part := range parts {
		most := max(1, stagingBytes/(part.Cols()*backend.ElementBytes))
		for first := 0; first < part.Rows() && p.err == nil; first += most {
			p.packRows(part, first, min(most, part.Rows()-first))
		}
	}
}

func (p *packer) packRows(part weight.Tensor, first, rows int) {
	p.stored = resized(p.stored, rows*part.RowBytes())
	p.fail(part.ReadRows(p.stored, first))
	values, terms := p.stored, []byte(nil)
	switch {
	case p.args.weights.quantised():
		p.encodeBlocks(part, rows)
		values, terms = p.levels, bytesOf(p.floats...)
	case part.Encoding != weight.BF16 && part.Encoding != weight.F32:
		p.floats = resized(p.floats, rows*part.Cols())
		for r := range rows {
			part.Encoding.Decode(p.floats[r*part.Cols():][:part.Cols()], p.stored[r*part.RowBytes():][:part.RowBytes()])
		}
		values = bytesOf(p.floats...)
	}
	p.args.rows, p.args.wide = p.reserve(&p.scratch.staging, len(values)+len(terms)), flag(part.Encoding != weight.BF16)
	p.args.terms = p.args.rows.Plus(len(values))
	if p.ready() {
		p.fail(p.stream.Upload(p.args.rows, values))
	}
	if len(terms) > 0 && p.ready() {
		p.fail(p.stream.Upload(p.args.terms, terms))
	}
	launch(p.device, packKernel, blocks(rows, 1, 1, min(256, roundUp(part.Cols(), warpLanes))), p.args)
	p.args.first += int32(rows)
}

// encodeBlocks turns the stored rows into levels and terms, on all processors.
func (p *packer) encodeBlocks(part weight.Tensor, rows int) {
	levels, terms, workers := len(p.blockRows[0].Levels), len(p.blockRows[0].Terms), min(len(p.blockRows), rows)
	p.levels, p.floats = resized(p.levels, rows*levels), resized(p.floats, rows*terms)
	var group sync.WaitGroup
	for i, row := range p.blockRows[:workers] {
		group.Go(func() {
			for r := rows * i / workers; r < rows*(i+1)/workers; r++ {
				row.Encode(part.Encoding, p.stored[r*part.RowBytes():][:part.RowBytes()])
				copy(p.levels[r*levels:], row.Levels)
				copy(p.floats[r*terms:], row.Terms)
			}
		})
	}
	group.Wait()
}

// resized returns n stale elements, in s if it has room.
func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
