package cpu

import (
	"sort"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
)

// batchRows bounds the rows of one sweep, so that their sums stay in L1 and their inputs in L2.
const batchRows = 64

func (d *device) Linear(op backend.Linear) {
	if d.closed {
		return
	}
	if pieces, ok := op.Weights.(*backend.Pieces); ok {
		pieces.Multiply(d, op)
		return
	}
	m := op.Weights.(*matrix)
	d.product.batches = appendBatches(d.product.batches[:0], 0, 0, op.In.Rows)
	d.prepare(m, view(op.In), viewNorm(op.Norm), nil)
	d.multiply(view(op.Out), m, finish{view(op.Bias), op.Activation, op.Add})
}

// inputs is a job that norms and quantises a row in each task. The result is laid out as [slab, row], so
// that a kernel reads one stretch of memory.
type inputs struct {
	*device
	from    grid
	norm    norm
	sources []int32 // if not nil, the row of from for each row
	order   []int32 // as the matrix has it
	format  panel.Format

	rows, depth int
	prepared    []byte
}

// prepare expects the product's batches to be listed.
func (d *device) prepare(m *matrix, from grid, n norm, sources []int32) {
	rows := from.rows
	if sources != nil {
		rows = len(sources)
	}
	prepared := memory.Scratch(d.inputs.prepared, ceilDiv(m.depth, panel.Slab)*rows*m.format.InputBytes())
	d.inputs = inputs{d, from, n, sources, m.order, m.format, rows, m.depth, prepared}
	d.run(&d.inputs, rows, rows*m.depth/2)
}

func (j *inputs) Do(r, thread int) {
	source := r
	if j.sources != nil {
		source = int(j.sources[r])
	}
	x := j.from.row(source)
	if t := j.threads[thread]; len(j.norm.weights) > 0 || len(x) < j.depth {
		t.row = memory.Scratch(t.row, j.depth)
		j.norm.apply(j.kernels, t.row, x)
		clear(t.row[len(x):])
		x = t.row
	}
	if j.order != nil {
		x = j.reorder(j.threads[thread], x, r)
	}
	for k := 0; k < j.depth; k += panel.Slab {
		j.kernels.Prepare(j.format, j.prepared[(k/panel.Slab*j.rows+r)*j.format.InputBytes():], x[k:min(k+panel.Slab, j.depth)])
	}
}

// reorder puts row r in the order of its expert's columns.
func (j *inputs) reorder(t *thread, x []float32, r int) []float32 {
	batches, cols := j.product.batches, j.from.cols
	b := batches[sort.Search(len(batches), func(i int) bool { return batches[i].first > r })-1]
	t.sums = memory.Scratch(t.sums, j.depth)
	for i, column := range j.order[b.expert*cols:][:cols] {
		t.sums[i] = x[column]
	}
	clear(t.sums[cols:])
	return t.sums
}

// A batch is adjacent rows for one expert.
type batch struct {
	expert, first, rows int
	plan                kernel.Plan
}

func appendBatches(batches []batch, expert, first, rows int) []batch {
	for r := 0; r < rows; r += batchRows {
		batches = append(batches, batch{expert: expert, first: first + r, rows: min(batchRows, rows-r)})
	}
	return batches
}

// A finish is what a product does besides multiplying.
type finish struct {
	bias       grid // optional: a row for each expert
	activation backend.Activation
	add        bool
}

// product is a job that multiplies the prepared inputs by a matrix, with a task for each batch and panel.
type product struct {
	*device
	out    grid
	matrix *matrix
	finish
	store   kernel.Finish
	batches []batch
}

func (d *device) multiply(out grid, m *matrix, f finish) {
	j := &d.product
	*j = product{d, out, m, f, d.kernels.Store, j.batches}
	if m.gated {
		j.store = d.kernels.StoreGated
	} else if f.add {
		j.store = d.kernels.StoreAdded
	}
	for i := range j.batches {
		b := &j.batches[i]
		b.plan = d.kernels.Plan(m.format, b.rows, m.depth)
	}
	const loadRows = 4 // reading the weights costs about as much as multiplying this many rows
	d.run(j, len(j.batches)*m.panels, (len(j.batches)*loadRows+out.rows)*m.panels*m.depth/4)
}

func (j *product) Do(task, thread int) {
	t, m := j.threads[thread], j.matrix
	b, index := &j.batches[task/m.panels], task%m.panels
	t.sums = memory.Scratch(t.sums, b.rows*panel.Width)
	j.start(t.sums, b.expert, index)

	p, inputBytes := &t.call, m.format.InputBytes()
	m.stack.View(&p.Panel, m.Data, b.expert*m.panels+index)
	p.Sums, p.Inputs, p.SlabStride, p.Scratch = t.sums, j.inputs.prepared[b.first*inputBytes:], j.inputs.rows*inputBytes, t.scratch
	j.kernels.MultiplyPanel(p, &b.plan)
	j.storePanel(t, b, index)
}

// start sets each row of sums to the panel's bias.
func (j *product) start(sums []float32, expert, index int) {
	clear(sums)
	if j.bias.rows == 0 {
		return
	}
	for c := range panel.Width {
		if channel, ok := j.matrix.channel(index, c); ok {
			sums[c] = j.bias.row(expert)[channel]
		}
	}
	for r := panel.Width; r < len(sums); r += panel.Width {
		copy(sums[r:], sums[:panel.Width])
	}
}

func (j *product) storePanel(t *thread, b *batch, index int) {
	width := j.matrix.width()
	first := index * width
	cols := min(width, j.matrix.out-first)
	if a := j.activation; j.matrix.gated && a != (backend.Activation{}) {
		for r := range b.rows {
			sums := t.sums[r*panel.Width:]
			j.kernels.Activate(j.out.row(b.first + r)[first:], sums[:cols], sums[width:], a.Slope, a.Cubic, a.Limit, a.Shift)
		}
		return
	}
	if cols == width {
		j.store(j.out.values[b.first*j.out.stride+first:], 4*j.out.stride, t.sums)
		return
	}
	// The last panel overhangs the row, so it goes by way of a full one.
	t.row = memory.Scratch(t.row, panel.Width)
	for r := range b.rows {
		out := j.out.row(b.first + r)[first:][:cols]
		copy(t.row, out)
		j.store(t.row, 0, t.sums[r*panel.Width:][:panel.Width])
		copy(out, t.row)
	}
}
