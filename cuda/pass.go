package cuda

import (
	"unsafe"

	"github.com/specdec/specdec/internal/backend"
)

// A pass is the begun spans, and the tables that tell kernels about them. A table is uploaded when the first layer
// needs it, and the nth table of every pass has the same address.
type pass struct {
	spans  []backend.Span
	tables []table
	used   int
	words  words // the table being built
}

// A tableKey is what a table depends on, besides the spans.
type tableKey struct {
	state, rows, window int
	keyHeads, group     int // The group is 0 if there are no queries.
	dim                 int
	wideFits            bool
	bidirectional       bool
	lineage             bool
}

type table struct {
	tableKey
	workspace
	plannedGrid
	at address
}

func (d *device) Begin(spans []backend.Span) {
	d.pass.spans, d.queue.limit = spans, firstBatch
	d.pass.forgetTables()
}

func (p *pass) forgetTables() { p.used = 0 }

func (d *device) tableFor(want tableKey) table {
	p := &d.pass
	for _, t := range p.tables[:p.used] {
		if t.tableKey == want {
			return t
		}
	}
	if p.used == len(p.tables) {
		p.tables = append(p.tables, table{})
	}
	t := &p.tables[p.used]
	p.used++
	t.tableKey, t.plannedGrid, p.words = want, plannedGrid{}, p.words[:0]
	if want.lineage {
		p.writeLineage(want)
	} else {
		t.plannedGrid = d.planner.plan(&p.words, p.spans, want)
	}
	t.at = d.upload(&t.workspace, p.words).Plus(t.tasks * int(unsafe.Sizeof(task{})))
	return *t
}

// words is a table under construction.
type words []int32

// add appends records of 32- or 64-bit members, aligned for either, and returns their offset.
func add[T any](w *words, records ...T) int32 {
	if len(*w)%2 != 0 {
		*w = append(*w, 0)
	}
	offset, raw := len(*w), bytesOf(records...)
	*w = append(*w, unsafe.Slice((*int32)(unsafe.Pointer(unsafe.SliceData(raw))), len(raw)/backend.ElementBytes)...)
	return int32(offset)
}

func addressOfBuffer(b backend.Buffer) address {
	if b == nil {
		return 0
	}
	return b.(*buffer).address
}

type lineageSpan struct {
	state, tape             address
	first, rows, certain, _ int32
}

type lineageRow struct{ span, parent int32 }

const noState = -1

// writeLineage lays out the spans' offset, the rows, and the spans.
func (p *pass) writeLineage(want tableKey) {
	rows := 0
	p.words = append(p.words, 0, 0)
	for i, span := range p.spans {
		for _, parent := range span.Parents {
			add(&p.words, lineageRow{int32(i), int32(parent)})
		}
		rows += len(span.Parents)
	}
	for ; rows < want.rows; rows++ {
		add(&p.words, lineageRow{span: -1})
	}
	p.words[0] = int32(len(p.words))
	for _, span := range p.spans {
		record := lineageSpan{first: int32(span.First), rows: int32(len(span.Parents)), certain: int32(span.Certain)}
		if want.state != noState {
			buffers := span.States[want.state]
			record.state = addressOfBuffer(buffers[0])
			if len(buffers) > 1 {
				record.tape = addressOfBuffer(buffers[1])
			}
		}
		add(&p.words, record)
	}
}
