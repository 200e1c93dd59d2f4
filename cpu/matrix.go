package cpu

import (
	"slices"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// A matrix is each expert's panels in turn. A gated panel has 16 gate channels and then their 16 up channels.
type matrix struct {
	*memory.Block
	packing       backend.Packing
	format        panel.Format
	out, in       int
	depth, panels int // in, padded to whole blocks; panels for one expert
	experts       int
	gated         bool
	stack         panel.Stack
	order         []int32 // if not nil, the column of input for each of an expert's columns
}

func (m *matrix) Shape() (out, in int) { return m.out, m.in }

// Leading views the first rows of a plain matrix, for drafters that use only part of a head. The view shares
// m's memory, so only m is to be freed.
func (m *matrix) Leading(rows int) backend.Matrix {
	part := *m
	part.out = min(rows, m.out)
	part.panels = ceilDiv(part.out, m.width())
	return &part
}

// Tensor reads a plain matrix back, for as long as it is not freed.
func (m *matrix) Tensor() weight.Tensor {
	return weight.Computed("a packed matrix", weight.F32, []int{m.out, m.in}, func(dst []byte, first int) error {
		var scratch []float32
		for values := range slices.Chunk(memory.As[float32](dst), m.in) {
			m.readRow(values, first, &scratch)
			first++
		}
		return nil
	})
}

func (m *matrix) readRow(dst []float32, row int, scratch *[]float32) {
	var p panel.Panel
	m.stack.View(&p, m.Data, row/panel.Width)
	if m.order == nil {
		p.ReadChannel(dst, row%panel.Width)
		return
	}
	*scratch = memory.Scratch(*scratch, m.in)
	p.ReadChannel(*scratch, row%panel.Width)
	for i, column := range m.order {
		dst[column] = (*scratch)[i]
	}
}

// width is how many columns of the result a panel gives.
func (m *matrix) width() int {
	if m.gated {
		return panel.Width / 2
	}
	return panel.Width
}

// height is how many stored rows an expert has.
func (m *matrix) height() int { return m.out * panel.Width / m.width() }

// channel finds the stored row behind channel c of a panel, unless that is padding.
func (m *matrix) channel(index, c int) (row int, ok bool) {
	column := index*m.width() + c%m.width()
	return c/m.width()*m.out + column, column < m.out
}

// planMatrix gives all of a matrix but its memory.
func (d *device) planMatrix(w backend.Weights) (*matrix, error) {
	out, in, err := w.Shape()
	if err != nil {
		return nil, err
	}
	m := &matrix{packing: policy.Choose(w), format: d.chooseFormat(w), out: out, in: in, experts: max(w.Experts, 1), gated: w.Gated}
	m.depth, m.panels = roundUp(m.in, panel.Block), ceilDiv(m.out, m.width())
	m.stack = panel.NewStack(m.format, m.experts*m.panels, m.depth)
	if m.format == panel.Q4Table {
		m.stack.Table = panel.NewTable(*w.Parts[0].Encoding.Scheme().Table)
	}
	return m, nil
}

var policy = backend.Policy{
	Has:       []backend.Packing{backend.Bits4Min, backend.Table4, backend.Bits5Min, backend.Bits6, backend.Bits6Min},
	KeepMixed: true,
}

func (*device) Policy() backend.Policy { return policy }

var formats = [...]panel.Format{
	backend.Bits32: panel.F32, backend.Bits16: panel.I16, backend.Bits8: panel.Q8, backend.Bits4: panel.Q4, backend.Bits4Min: panel.Q4Min,
	backend.Table4: panel.Q4Table, backend.Bits5Min: panel.Q5Min, backend.Bits6: panel.Q6, backend.Bits6Min: panel.Q6Min,
}

// locate finds a row of any matrix in its piece.
func locate(table backend.Matrix, row int) (*matrix, int) {
	if pieces, ok := table.(*backend.Pieces); ok {
		table, row = pieces.Locate(row)
	}
	return table.(*matrix), row
}

// chooseFormat prefers Q8Short to Q8, unless that would round stored bytes again that must stay exact.
func (d *device) chooseFormat(w backend.Weights) panel.Format {
	packing := policy.Choose(w)
	keepsLevels := func(part weight.Tensor) bool { return packing.KeepsLevels(part.Encoding) }
	if packing == backend.Bits8 && (w.Inexact || !slices.ContainsFunc(w.Parts, keepsLevels)) {
		return panel.Q8Short
	}
	if packing == backend.Bits16 && d.tilesBF16(w) {
		return panel.BF16
	}
	return formats[packing]
}

// tilesBF16 reports whether tiles should multiply stored bfloat16 as it is. They then take single rows too, for which they are
// slower than vectors unless the panels are long.
func (d *device) tilesBF16(w backend.Weights) bool {
	const leastDepth = 2048
	_, in, _ := w.Shape()
	other := func(part weight.Tensor) bool { return part.Encoding != weight.BF16 }
	return d.kernels.Tiles[panel.BF16] != nil && in >= leastDepth && !slices.ContainsFunc(w.Parts, other)
}
