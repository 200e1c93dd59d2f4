package cpu

import (
	"cmp"
	"sort"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// packing is a job that reads, encodes and interleaves a panel in each task, so that no more than a panel
// for each thread is ever held twice.
type packing struct {
	matrix   *matrix
	parts    []weight.Tensor
	ends     []int // of each part, in stacked rows
	encoders []*encoder
}

func (d *device) Pack(w backend.Weights) (backend.Matrix, error) {
	if d.closed {
		return nil, errClosed
	}
	return backend.PackPieces(w, d.chooseFormat, d.pack)
}

func (d *device) pack(w backend.Weights) (backend.Matrix, error) {
	w, order := w.Sorted()
	m, err := d.planMatrix(w)
	if err != nil {
		return nil, err
	}
	m.order = order
	if m.Block, err = d.heap.AllocShared(m.stack.Bytes); err != nil {
		return nil, err
	}
	job, rows := &packing{matrix: m, parts: w.Parts, encoders: d.readyEncoders(m)}, 0
	for _, part := range w.Parts {
		rows += part.Rows()
		job.ends = append(job.ends, rows)
	}
	d.pool.Run(job, m.experts*m.panels, len(d.threads))
	for _, e := range job.encoders {
		err = cmp.Or(err, e.err)
	}
	if err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

func (d *device) readyEncoders(m *matrix) []*encoder {
	for len(d.encoders) < len(d.threads) {
		d.encoders = append(d.encoders, &encoder{kernels: d.kernels})
	}
	for _, e := range d.encoders {
		e.packing, e.format, e.depth, e.err = m.packing, m.format, m.depth, nil
		if m.packing.Terms() > 0 {
			e.row = backend.NewBlockRow(m.packing, weight.Quantizer{}, m.in)
		}
	}
	return d.encoders
}

func (j *packing) Do(task, thread int) {
	m, e := j.matrix, j.encoders[thread]
	expert, index := task/m.panels, task%m.panels
	m.stack.View(&e.panel, m.Data, task)
	e.begin()
	for c := 0; c < panel.Width; c += m.width() {
		row, _ := m.channel(index, c)
		rows := min(m.width(), m.out-index*m.width())
		j.encodeRows(e, c, expert*m.height()+row, rows)
		for padding := c + rows; padding < c+m.width(); padding++ {
			clear(e.words(padding))
		}
	}
	e.interleave()
}

// encodeRows puts n stacked rows, which may span parts, in adjacent channels.
func (j *packing) encodeRows(e *encoder, channel, row, n int) {
	for n > 0 && e.err == nil {
		i := sort.SearchInts(j.ends, row+1)
		part, count := j.parts[i], min(n, j.ends[i]-row)
		size := part.RowBytes()
		e.stored = memory.Scratch(e.stored, count*size)
		if e.err = part.ReadRows(e.stored, row-j.ends[i]+part.Rows()); e.err != nil {
			return
		}
		for r := range count {
			e.encode(channel+r, part.Encoding, e.stored[r*size:][:size], j.matrix.in)
		}
		channel, row, n = channel+count, row+count, n-count
	}
}
