package backend

import (
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// Pieces is a Matrix whose stacked parts have packings of their own, as a Q4_K_M file has for queries and values.
// As one matrix, all would have to take the finest.
type Pieces []Matrix

// PackPieces packs each run of parts that are of one kind as a matrix. If there are several, it returns *Pieces.
// Gated weights and experts stay whole.
func PackPieces[Kind comparable](w Weights, kind func(Weights) Kind, pack func(Weights) (Matrix, error)) (Matrix, error) {
	if _, _, err := w.Shape(); err != nil {
		return nil, err
	}
	piece := func(from, to int) Weights {
		some := w
		some.Parts = w.Parts[from:to]
		return some
	}
	joins := func(from, next int) bool {
		if w.Gated || w.Experts > 0 {
			return true
		}
		k := kind(piece(from, next))
		return kind(piece(next, next+1)) == k && kind(piece(from, next+1)) == k && sameOrder(w.Parts[from], w.Parts[next])
	}
	var pieces Pieces
	for from, to := 0, 1; to <= len(w.Parts); to++ {
		if to < len(w.Parts) && joins(from, to) {
			continue
		}
		m, err := pack(piece(from, to))
		if err != nil {
			pieces.Free()
			return nil, err
		}
		pieces, from = append(pieces, m), to
	}
	if len(pieces) == 1 {
		return pieces[0], nil
	}
	return &pieces, nil
}

// Shape is that of the whole stack.
func (p Pieces) Shape() (out, in int) {
	for _, piece := range p {
		var rows int
		rows, in = piece.Shape()
		out += rows
	}
	return out, in
}

// Bytes is the size of all pieces.
func (p Pieces) Bytes() (bytes int) {
	for _, piece := range p {
		bytes += piece.Bytes()
	}
	return bytes
}

// Free frees all pieces.
func (p Pieces) Free() {
	for _, piece := range p {
		piece.Free()
	}
}

// Locate finds a row in its piece.
func (p Pieces) Locate(row int) (Matrix, int) {
	for _, piece := range p[:len(p)-1] {
		out, _ := piece.Shape()
		if row < out {
			return piece, row
		}
		row -= out
	}
	return p[len(p)-1], row
}

// Multiply runs op on a device once for each piece, with the piece's columns of the result.
func (p Pieces) Multiply(device Operations, op Linear) {
	first := 0
	for _, piece := range p {
		out, _ := piece.Shape()
		share := op
		share.Weights, share.Out = piece, op.Out.Columns(first, out)
		if op.Bias.Exists() {
			share.Bias = op.Bias.Columns(first, out)
		}
		device.Linear(share)
		first += out
	}
}

// SmallerApart reports whether a gate and its up projection would take less memory as Pieces than in one packing.
func (p Policy) SmallerApart(w Weights) bool {
	size := func(parts ...weight.Tensor) int {
		return p.Choose(Weights{Parts: parts, Format: w.Format}).Bytes(weight.BlockValues)
	}
	return w.Gated && len(w.Parts) == 2 && size(w.Parts[0])+size(w.Parts[1]) < 2*size(w.Parts...)
}

// Sorted is for a device that can reorder a product's input. It replaces parts by their weight.Sorted forms, and
// returns the order of each expert's columns, one after another. The order is nil, and the weights are unchanged,
// unless every expert's parts agree on an order and the format keeps their levels.
func (w Weights) Sorted() (_ Weights, order []int32) {
	if w.Format != Stored && w.Format != Q4 || len(w.Parts) < max(w.Experts, 1) {
		return w, nil
	}
	sorted := w
	sorted.Parts = nil
	for parts := range slices.Chunk(w.Parts, len(w.Parts)/max(w.Experts, 1)) {
		for _, part := range parts {
			if part.Sorted == nil || !sameOrder(part, parts[0]) {
				return w, nil
			}
			sorted.Parts = append(sorted.Parts, part.Sorted.Tensor)
		}
		order = append(order, parts[0].Sorted.Order...)
	}
	return sorted, order
}

func sameOrder(a, b weight.Tensor) bool {
	if a.Sorted == nil || b.Sorted == nil {
		return a.Sorted == b.Sorted
	}
	return slices.Equal(a.Sorted.Order, b.Sorted.Order)
}
