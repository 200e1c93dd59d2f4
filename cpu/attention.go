package cpu

import (
	"cmp"

	"github.com/specdec/specdec/internal/backend"
)

// attention is a job with a task for each key head and block of rows. A task scores all its queries in one
// sweep of the keys, and weighs the values that they all see in one sweep too. What only some see comes before
// or after, row by row, so every query takes its terms in the order of their positions.
type attention struct {
	*keyStore
	out, q        grid
	queryNorm     norm
	scale         float32
	sinks         grid
	group         int // query heads for each key head
	window        int
	bidirectional bool
	blocks        []rowBlock
	sights        []sight // by row of the pass
	depths        []int   // These belong to the span being planned.
}

// A rowBlock is adjacent rows of a span, counted from the span's first.
type rowBlock struct {
	span        *backend.Span
	first, rows int
}

// A sight is the positions that a row sees, unless its span hides them.
type sight struct {
	from, to int
	straight int // before this, each position is stored in the slot of the same number
}

func (d *device) Attention(op backend.Attention) {
	if d.closed {
		return
	}
	l := op.Layout
	d.keys = keyStore{d, newPageLayout(l), view(op.K), view(op.V), view(op.Rotary), viewNorm(op.KNorm), viewNorm(op.VNorm), op.State, op.Layer}
	if op.K.Exists() {
		d.run(&d.keys, l.Heads, op.K.Rows*op.K.Cols*4)
	}
	if !op.Out.Exists() {
		return
	}
	j := &d.attention
	*j = attention{
		keyStore: &d.keys, out: view(op.Out), q: view(op.Q), queryNorm: viewNorm(op.QNorm), group: op.Q.Cols / (l.Heads * l.Dim),
		scale: cmp.Or(op.Scale, inverseRoot(float32(l.Dim))), sinks: view(op.Sinks),
		window: op.Window, bidirectional: op.Bidirectional, blocks: j.blocks[:0], sights: j.sights[:0], depths: j.depths,
	}
	work := 0
	for i := range d.spans {
		j.plan(&d.spans[i])
		work += len(d.spans[i].Parents) * (d.spans[i].Length + len(d.spans[i].Parents)) * op.Q.Cols
	}
	d.run(j, len(j.blocks)*l.Heads, work/16)
	d.clearPadding(j.out)
}

// clearPadding zeroes the rows after the last span.
func (d *device) clearPadding(out grid) {
	r := 0
	for _, span := range d.spans {
		r = span.First + len(span.Parents)
	}
	for ; r < out.rows; r++ {
		clear(out.row(r))
	}
}

func (j *attention) plan(span *backend.Span) {
	for len(j.sights) < span.First {
		j.sights = append(j.sights, sight{})
	}
	rows := len(span.Parents)
	j.depths = span.Depths(j.depths)
	for i, parent := range span.Parents {
		var s sight
		if parent >= 0 {
			s = j.sights[span.First+parent]
		}
		s.to = span.Length + j.depths[i] + 1
		if j.window > 0 {
			s.from = max(0, s.to-j.window)
		}
		if s.from >= span.HiddenFrom {
			s.from = max(s.from, span.HiddenTo)
		}
		if j.bidirectional {
			s.to = span.Length + rows
		}
		if j.depths[i] == i {
			s.straight = s.to
		}
		j.sights = append(j.sights, s)
	}
	// Cut finer than the caches ask if that gives every thread an equal share.
	blocks := min(ceilDiv(rows*j.group, batchRows), rows)
	for len(j.spans) == 1 && blocks < min(rows/2, len(j.threads)) && blocks*j.layout.Heads%len(j.threads) != 0 {
		blocks++
	}
	for b := range blocks {
		j.blocks = append(j.blocks, rowBlock{span, rows * b / blocks, rows*(b+1)/blocks - rows*b/blocks})
	}
}
