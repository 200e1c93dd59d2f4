package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

const (
	// A tile of weights is a panel of output channels by a step along the summed axis.
	panelChannels, stepCols = 64, 64
	tileBytes               = panelChannels * stepCols * 2

	stagingBytes = 8 << 20
)

type weights struct {
	data           address
	channels, cols int32
	exact, gated   int32
}

type matrix struct {
	*buffer
	weights
	experts, expertBytes int
}

func (m *matrix) Shape() (out, in int) { return int(m.channels), int(m.cols) }

// places counts the packed rows: channels, or gates and up projections in groups of eight, for whole steps of the next product.
func (w weights) places() int {
	if w.gated != 0 {
		return 2 * roundUp(int(w.channels), stepCols)
	}
	return int(w.channels)
}

func (w weights) panels() int { return ceilDiv(w.places(), panelChannels) }

func (w weights) steps() int { return ceilDiv(int(w.cols), stepCols) }

func (w weights) size() int {
	if w.exact != 0 {
		return w.places() * int(w.cols) * backend.ElementBytes
	}
	return w.panels() * w.steps() * tileBytes
}

func (d *device) Pack(w backend.Weights) (backend.Matrix, error) {
	experts := max(w.Experts, 1)
	layout, err := layoutOf(w)
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	m := &matrix{weights: layout, experts: experts, expertBytes: layout.size()}
	if m.buffer, err = d.allocateZeroed(experts * m.expertBytes); err != nil {
		return nil, err
	}
	m.data = m.address
	p := packer{device: d, args: packArgs{weights: m.weights}}
	for parts := range slices.Chunk(w.Parts, len(w.Parts)/experts) {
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

func layoutOf(w backend.Weights) (weights, error) {
	out, in, err := w.Shape()
	if err != nil {
		return weights{}, err
	}
	exact, err := keptExact(w)
	return weights{channels: int32(out), cols: int32(in), exact: flag(exact), gated: flag(w.Gated)}, err
}

// keptExact refuses what the kernels cannot multiply.
func keptExact(w backend.Weights) (bool, error) {
	if w.Format == backend.Q8 || w.Format == backend.Q4 {
		return false, fmt.Errorf("%w on quantised weights: use bf16 or f32, or the CPU", errors.ErrUnsupported)
	}
	for _, part := range w.Parts {
		if w.Format == backend.Stored && part.Encoding.BlockSize() > 1 {
			return false, fmt.Errorf("%w on quantised weights: tensor %s is stored as %s; ask for bf16 to expand it, or use the CPU",
				errors.ErrUnsupported, part.Name, part.Encoding)
		}
	}
	return backend.Policy{RoundIntegers: true}.Choose(w) == backend.Bits32, nil
}

type packArgs struct {
	weights     weights
	rows        address
	first, wide int32
}

// A packer uploads rows as they are, a few at a time, and the card arranges them.
type packer struct {
	*device
	args    packArgs
	stored  []byte
	decoded []float32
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
	p.stored = slices.Grow(p.stored[:0], rows*part.RowBytes())[:rows*part.RowBytes()]
	p.fail(part.ReadRows(p.stored, first))
	values := p.stored
	if part.Encoding != weight.BF16 && part.Encoding != weight.F32 {
		p.decoded = slices.Grow(p.decoded[:0], rows*part.Cols())[:rows*part.Cols()]
		part.Encoding.Decode(p.decoded, p.stored)
		values = bytesOf(p.decoded...)
	}
	p.args.rows, p.args.wide = p.reserve(&p.scratch.staging, len(values)), flag(part.Encoding != weight.BF16)
	if p.ready() {
		p.fail(p.stream.Upload(p.args.rows, values))
	}
	launch(p.device, packKernel, blocks(rows, 1, 1, min(256, roundUp(part.Cols(), warpLanes))), p.args)
	p.args.first += int32(rows)
}
