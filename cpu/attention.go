package cpu

import (
	"cmp"
	"math"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/internal/backend"
)

// chunkPositions is how many positions share a softmax. Chunks start at fixed positions and are folded in order, so a
// query's bits depend neither on the rows beside it nor on how the chunks are shared among threads.
const chunkPositions = 512

// attention is a job with a task for each key head and share of a block of rows. A task scores all the block's queries in one
// sweep of a chunk's keys, and weighs its values in one sweep too.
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

	shares []share
	split  bool // each chunk has its own share, and leaves its parts for a job of folding
	parts  []float32
}

// A rowBlock is adjacent rows of a span, counted from the span's first.
type rowBlock struct {
	span                 *backend.Span
	first, rows          int
	hiddenFrom, hiddenTo int // the span's, or both 0 if it hides nothing
	firstChunk, chunks   int
	parts                int // the first of its parts in a split job
}

// A share is a block with one of its chunks in a split job, and otherwise with all of them.
type share struct{ block, chunk int }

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
		shares: j.shares[:0], parts: j.parts,
	}
	work := 0
	for i := range d.spans {
		j.plan(&d.spans[i])
		work += len(d.spans[i].Parents) * (d.spans[i].Length + len(d.spans[i].Parents)) * op.Q.Cols
	}
	parts := j.share()
	d.run(j, len(j.shares)*l.Heads, work/16)
	if j.split {
		d.run((*folding)(j), len(j.blocks)*l.Heads*j.group, parts*l.Dim)
	}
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
	j.cut(span)
}

// evenTasks is how many tasks for each thread make an even finish, whatever their exact number.
const evenTasks = 4

// cut makes a span's blocks, finer than the caches ask if that gives every thread an equal share.
func (j *attention) cut(span *backend.Span) {
	rows, threads := len(span.Parents), len(j.threads)
	blocks, tasks := min(ceilDiv(rows*j.group, batchRows), rows), j.layout.Heads*max(1, span.Length/chunkPositions)
	for len(j.spans) == 1 && blocks < rows/2 && blocks*tasks < evenTasks*threads && blocks*tasks%threads != 0 {
		blocks++
	}
	for i := range blocks {
		b := rowBlock{span: span, first: rows * i / blocks, rows: rows*(i+1)/blocks - rows*i/blocks}
		if span.HiddenFrom < span.HiddenTo {
			b.hiddenFrom, b.hiddenTo = span.HiddenFrom, span.HiddenTo
		}
		from, to := math.MaxInt, 0
		for _, seen := range j.sights[span.First+b.first:][:b.rows] {
			from, to = min(from, seen.from), max(to, seen.to)
		}
		b.firstChunk = from / chunkPositions
		b.chunks = ceilDiv(to, chunkPositions) - b.firstChunk
		j.blocks = append(j.blocks, b)
	}
}

// share splits blocks along the context if there are too few for the threads. It returns how many parts they have.
func (j *attention) share() (parts int) {
	const mostFloats = 16 << 20
	long := false
	for i := range j.blocks {
		b := &j.blocks[i]
		b.parts, long = parts, long || b.chunks > 1
		parts += j.layout.Heads * b.chunks * b.rows * j.group
	}
	floats, threads := parts*j.layout.partWidth(), len(j.threads)
	j.split = long && threads > 1 && len(j.blocks)*j.layout.Heads < evenTasks*threads && floats <= mostFloats
	if j.split {
		j.parts = memory.Scratch(j.parts, floats)
	}
	for i, b := range j.blocks {
		j.shares = append(j.shares, share{i, b.firstChunk})
		for chunk := 1; j.split && chunk < b.chunks; chunk++ {
			j.shares = append(j.shares, share{i, b.firstChunk + chunk})
		}
	}
	return parts
}
