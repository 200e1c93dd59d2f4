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

// A matrix is the words of all experts' panels and then their scales; see Matrix in product.metal.
type matrix struct {
	*buffer
	packing          backend.Packing
	out, in, experts int
	gated            bool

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

func (m *matrix) wordBytes() int { return m.values() * m.packing.Bits() / 8 }

func (m *matrix) scaleBytes() int { return m.values() / blockValues * m.packing.Terms() * 2 }

// place finds a stored row's panel and its channel there. A gate's rows alternate with its up projection's.
func (m *matrix) place(row int) (panel, channel int) {
	expert, row := row/m.height(), row%m.height()
	if m.gated {
		row = row%m.out*2 + row/m.out
	}
	return expert*m.panels() + row/panelRows, row % panelRows
}

func (d *device) Pack(w backend.Weights) (backend.Matrix, error) {
	m, err := planMatrix(w)
	if err != nil {
		return nil, err
	}
	if m.buffer, err = d.alloc(m.wordBytes() + m.scaleBytes()); err != nil {
		return nil, fmt.Errorf("metal: tensor %s: %w", w.Parts[0].Name, err)
	}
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
	m := &matrix{packing: backend.Policy{}.Choose(w), out: out, in: in, experts: max(w.Experts, 1), gated: w.Gated}
	m.embedKernel = fmt.Sprintf("embed_%d", m.packing.Bits())
	for i, rows := range tileHeights {
		m.productKernels[i] = fmt.Sprintf("product_%d_%d", m.packing.Bits(), rows)
	}
	return m, nil
}
