package metal

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// longQueue is more dispatches than commits leave. macOS ends a command buffer that runs for too long, so a
// prefill that never reads does not pile up its passes.
const longQueue = 128

// noState asks for a pass without buffers.
const noState = -1

type (
	spanRecord struct{ first, rows, length, certain, hiddenFrom, hiddenTo int32 }
	rowRecord  struct{ span, slot, position, straight, path int32 }

	pass struct {
		spans, rows, paths, buffers address
		buffersPerSpan              int64
	}
)

// tables describe the spans to kernels; see Pass in common.metal.
type tables struct {
	spans     []backend.Span
	records   []spanRecord
	rows      []rowRecord // without padding
	paths     []int32
	depths    []int // These belong to the span being added.
	slots     int   // the most of any span
	addresses []address
	uploaded  []uploadedPass
}

type uploadedPass struct {
	state int
	pass
}

func (t *tables) forget() { t.uploaded = t.uploaded[:0] }

func (d *device) Begin(spans []backend.Span) {
	if len(d.queue) > longQueue {
		d.flush()
	}
	t := &d.tables
	t.spans, t.records, t.rows, t.paths, t.slots = spans, t.records[:0], t.rows[:0], t.paths[:0], 0
	t.forget()
	for _, span := range spans {
		if span.First != len(t.rows) {
			d.fail(fmt.Errorf("a span starts at row %d, but the one before ends at %d", span.First, len(t.rows)))
		}
		t.add(span)
	}
}

func (t *tables) add(span backend.Span) {
	first, index := len(t.rows), int32(len(t.records))
	t.records = append(t.records, spanRecord{
		int32(first), int32(len(span.Parents)), int32(span.Length), int32(span.Certain), int32(span.HiddenFrom), int32(span.HiddenTo),
	})
	t.slots = max(t.slots, span.Length+len(span.Parents))
	t.depths = span.Depths(t.depths)
	for i, depth := range t.depths {
		row := rowRecord{
			span: index, slot: int32(span.Length + i), position: int32(span.Length + depth), straight: int32(span.Length + len(span.Parents)),
		}
		if depth != i {
			row.straight, row.path = min(t.rows[first+span.Parents[i]].straight, row.position), int32(len(t.paths))
			t.paths = append(t.paths, make([]int32, row.position-row.straight+1)...)
			span.PathSlots(t.paths[row.path:], i)
		}
		t.rows = append(t.rows, row)
	}
}

// pass uploads the tables with one state's buffers, once for all of its layers.
func (d *device) pass(state int, in backend.Tensor) pass {
	t := &d.tables
	if in.Rows < len(t.rows) {
		d.fail(fmt.Errorf("an operation has %d rows, but its spans have %d", in.Rows, len(t.rows)))
	}
	if i := slices.IndexFunc(t.uploaded, func(u uploadedPass) bool { return u.state == state }); i >= 0 {
		return t.uploaded[i].pass
	}
	p := pass{spans: upload(d, t.records), rows: upload(d, t.rows), paths: upload(d, t.paths)}
	if state != noState {
		p.buffers, p.buffersPerSpan = d.uploadBuffers(state)
	}
	t.uploaded = append(t.uploaded, uploadedPass{state, p})
	return p
}

func (d *device) uploadBuffers(state int) (table address, width int64) {
	t, most := &d.tables, 0
	for _, span := range t.spans {
		most = max(most, len(span.States[state]))
	}
	t.addresses = slices.Grow(t.addresses[:0], most*len(t.spans))[:most*len(t.spans)]
	clear(t.addresses)
	for i, span := range t.spans {
		for j, b := range span.States[state] {
			if b != nil {
				t.addresses[i*most+j] = d.use(b, 0)
			}
		}
	}
	return upload(d, t.addresses), int64(most)
}
