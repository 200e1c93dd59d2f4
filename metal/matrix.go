package metal

import (
	"fmt"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

const (
	panelRows   = 4
	chunkValues = 8
	blockValues = weight.BlockValues
)

// A matrix is the words of all experts' panels, their top bits, their terms and any order; see Matrix in product.metal.
type matrix struct {
	*buffer
	packing          backend.Packing
	out, in, experts int
	gated            bool
	ordered          bool
	table            *weight.Table

	embedKernel    string
	productKernels [len(tileHeights)]string
}

func (m *matrix) Shape() (out, in int) { return m.out, m.in }

// height is the stored rows of one expert.
func (m *matrix) height() int { return m.out << flag(m.gated) }

func (m *matrix) panels() int { return ceilDiv(m.height(), panelRows) }

// depth is a row's length with padding.
func (m *matrix) depth() int { return roundUp(m.in, blockValues) }

func (m *matrix) values() int { return m.experts * m.panels() * panelRows * m.depth() }

// topBits is what a level of 5 or 6 bits has above its nibble.
func (m *matrix) topBits() int { return m.packing.Bits() % 4 }

func (m *matrix) composed() bool { return m.topBits() > 0 || m.table != nil }

// These are where the parts after the words start, in bytes.

func (m *matrix) topsAt() int { return m.values() * (m.packing.Bits() - m.topBits()) / 8 }

func (m *matrix) termsAt() int { return m.values() * m.packing.Bits() / 8 }

func (m *matrix) orderAt() int { return m.termsAt() + m.values()/blockValues*m.packing.Terms()*2 }

// place finds a stored row's panel and its channel there. A gate's rows alternate with its up projection's.
func (m *matrix) place(row int) (panel, channel int) {
	expert, row := row/m.height(), row%m.height()
	if m.gated {
		row = row%m.out*2 + row/m.out
	}
	return expert*m.panels() + row/panelRows, row % panelRows
}

var policy = backend.Policy{
	Has: []backend.Packing{backend.Bits4Min, backend.Table4, backend.Bits5Min, backend.Bits6, backend.Bits6Min, backend.Bits8Min},
}

func (*device) Policy() backend.Policy { return policy }

func (d *device) Pack(w backend.Weights) (backend.Matrix, error) {
	return backend.PackPieces(w, policy.Choose, d.pack)
}

func (d *device) pack(w backend.Weights) (backend.Matrix, error) {
	w, order := w.Sorted()
	m, err := planMatrix(w)
	if err != nil {
		return nil, err
	}
	if m.buffer, err = d.alloc(m.orderAt() + len(bytesOf(order))); err != nil {
		return nil, fmt.Errorf("metal: tensor %s: %w", w.Parts[0].Name, err)
	}
	m.ordered = copy(m.Data[m.orderAt():], bytesOf(order)) > 0
	if err := m.fill(w.Parts); err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

// planMatrix gives all of a matrix but its memory.
func planMatrix(w backend.Weights) (*matrix, error) {
	out, in, err := w.Shape()
	if err != nil {
		return nil, err
	}
	m := &matrix{packing: policy.Choose(w), out: out, in: in, experts: max(w.Experts, 1), gated: w.Gated}
	if m.packing == backend.Table4 {
		m.table = w.Parts[0].Encoding.Scheme().Table
	}
	instance := fmt.Sprint(m.packing.Bits())
	if m.composed() {
		instance = "COMPOSED"
	}
	m.embedKernel = "embed_" + instance
	for i, rows := range tileHeights {
		m.productKernels[i] = fmt.Sprintf("product_%s_%d", instance, rows)
	}
	return m, nil
}
