package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/internal/backend"
)

func (d *device) Embed(out backend.Tensor, table backend.Matrix, tokens backend.Tensor) {
	if d.closed {
		return
	}
	to, ids := view(out), view(tokens)
	vocabulary, _ := table.Shape()
	for r := range to.rows {
		token := int(ids.ints(r)[0])
		if token < 0 || token >= vocabulary {
			d.fail("token %d is outside the vocabulary of %d", token, vocabulary)
			return
		}
		m, row := locate(table, token)
		m.readRow(to.row(r), row, &d.threads[0].row)
	}
}

func (d *device) Gather(out, x, rows backend.Tensor) {
	if d.closed {
		return
	}
	to, from, list := view(out), view(x), view(rows)
	for r := range to.rows {
		source := int(list.ints(r)[0])
		if source < 0 || source >= from.rows {
			d.fail("cannot gather row %d of %d", source, from.rows)
			return
		}
		copy(to.row(r), from.row(source))
	}
}

func (d *device) Copy(out, x backend.Tensor) {
	if d.closed {
		return
	}
	to, from := view(out), view(x)
	for r := range to.rows {
		copy(to.row(r), from.row(r))
	}
}

func (d *device) Gate(x, gate backend.Tensor) {
	if d.closed {
		return
	}
	values, gates := view(x), view(gate)
	for r := range values.rows {
		if row := values.row(r); gates.cols == 1 {
			d.kernels.Scale(row, row, kernel.Sigmoid(gates.row(r)[0]))
		} else {
			d.kernels.Gate(row, row, gates.row(r))
		}
	}
}

func (d *device) Activate(x, gate backend.Tensor, a backend.Activation) {
	if d.closed {
		return
	}
	values, gates := view(x), view(gate)
	a = a.Spelled()
	for r := range values.rows {
		d.kernels.Activate(values.row(r), gates.row(r), values.row(r), a.Slope, a.Cubic, a.Limit, a.Shift)
	}
}

// caps is a job with a task for each row.
type caps struct {
	*device
	x     grid
	limit float32
}

func (d *device) Cap(x backend.Tensor, limit float32) {
	if d.closed {
		return
	}
	d.caps = caps{d, view(x), limit}
	d.run(&d.caps, x.Rows, x.Rows*x.Cols/2)
}

func (j *caps) Do(r, _ int) { j.kernels.Cap(j.x.row(r), j.x.row(r), j.limit) }

func (d *device) Add(op backend.Add) {
	if d.closed {
		return
	}
	out, in, n, t := view(op.Out), view(op.In), viewNorm(op.Norm), d.threads[0]
	t.row = memory.Scratch(t.row, out.cols)
	for r := range out.rows {
		row := out.row(r)
		if in.rows > 0 {
			n.apply(d.kernels, t.row, in.row(r))
			d.kernels.AddScaled(row, t.row, 1)
		}
		if op.Scale != 0 {
			d.kernels.Scale(row, row, op.Scale)
		}
	}
}

// A norm is a backend.Norm whose weights are at hand.
type norm struct {
	weights []float32 // nil for none
	epsilon float32
}

func viewNorm(n backend.Norm) norm {
	return norm{view(n.Weight).values[:n.Weight.Cols], n.Epsilon}
}

func (n norm) apply(k *kernel.Set, dst, x []float32) {
	size := len(n.weights)
	if size == 0 {
		copy(dst, x)
		return
	}
	for i := 0; i < len(x); i += size {
		run := x[i:][:size]
		mean := k.Dot(run, run) / float32(size)
		k.ScaleBy(dst[i:][:size], run, n.weights, inverseRoot(mean+n.epsilon))
	}
}

func inverseRoot(x float32) float32 { return 1 / float32(math.Sqrt(float64(x))) }

// norms is a job with a task for each row.
type norms struct {
	*device
	out, in grid
	norm    norm
}

func (d *device) Norm(out, x backend.Tensor, n backend.Norm) {
	if d.closed {
		return
	}
	d.norms = norms{d, view(out), view(x), viewNorm(n)}
	d.run(&d.norms, x.Rows, x.Rows*x.Cols/8)
}

func (j *norms) Do(r, _ int) { j.norm.apply(j.kernels, j.out.row(r), j.in.row(r)) }
