package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
)

// A deltaLayout keeps each head's matrix as panels, [ValueDim/32, KeyDim, 32], of which the last may be
// narrower. Its tape has, for each guess and layer, the keys, then the corrections, then the decays.
type deltaLayout backend.DeltaLayout

// panel returns a head's columns from first on.
func (l *deltaLayout) panel(state []float32, layer, head, first int) []float32 {
	return state[((layer*l.ValueHeads+head)*l.ValueDim+first)*l.KeyDim:][:min(panel.Width, l.ValueDim-first)*l.KeyDim]
}

func (l *deltaLayout) keyHead(head int) int { return head / (l.ValueHeads / l.KeyHeads) }

func (l *deltaLayout) entry(tape []float32, guess, layer, head int) (key, correction []float32, decay *float32) {
	keys, values := l.KeyHeads*l.KeyDim, l.ValueHeads*l.ValueDim
	e := tape[(guess*l.Layers+layer)*(keys+values+l.ValueHeads):]
	return e[l.keyHead(head)*l.KeyDim:][:l.KeyDim], e[keys+head*l.ValueDim:][:l.ValueDim], &e[keys+values+head]
}

// widen returns a panel of full width: the stored one, or else a padded copy in spare, for narrow to put back.
func widen(stored, spare []float32) []float32 {
	if len(stored) == len(spare) {
		return stored
	}
	clear(spare)
	for k, width := 0, len(stored)*panel.Width/len(spare); k*width < len(stored); k++ {
		copy(spare[k*panel.Width:], stored[k*width:][:width])
	}
	return spare
}

func narrow(stored, wide []float32) {
	if len(stored) == len(wide) {
		return
	}
	for k, width := 0, len(stored)*panel.Width/len(wide); k*width < len(stored); k++ {
		copy(stored[k*width:][:width], wide[k*panel.Width:])
	}
}

// deltaRule is a job with a task for each span and value head. A task takes one panel at a time through all
// the rows, so that the panel stays in L1.
type deltaRule struct {
	*device
	out, q, k, v, z, a, b grid
	rate, bias            []float32
	norm                  norm
	layout                deltaLayout
	state, layer          int

	steps []deltaStep // by row of the pass
	forks int         // the most copies of a panel that a span needs
	free  []int
}

// A deltaStep says which copy of the matrix a row reads and which it writes. Copy 0 is the state itself.
type deltaStep struct{ from, to, lastChild int }

const noCopy = -1

func (d *device) DeltaRule(op backend.DeltaRule) {
	if d.closed {
		return
	}
	j := &d.delta
	*j = deltaRule{
		device: d, out: view(op.Out), q: view(op.Q), k: view(op.K), v: view(op.V), z: view(op.Z), a: view(op.A), b: view(op.B),
		rate: view(op.Rate).values, bias: view(op.Bias).values, norm: viewNorm(op.Norm),
		layout: deltaLayout(op.Layout), state: op.State, layer: op.Layer, steps: j.steps[:0], free: j.free,
	}
	for i := range d.spans {
		j.plan(&d.spans[i])
	}
	d.run(j, len(d.spans)*op.Layout.ValueHeads, op.V.Rows*op.V.Cols*op.Layout.KeyDim/8)
	d.clearPadding(j.out)
}

// plan gives a copy to each guess that has children, and takes it back after the last of them.
func (j *deltaRule) plan(span *backend.Span) {
	for len(j.steps) < span.First+len(span.Parents) {
		j.steps = append(j.steps, deltaStep{})
	}
	steps, forks := j.steps[span.First:], 0
	for i, parent := range span.Parents {
		if parent >= 0 {
			steps[parent].lastChild = i
		}
	}
	j.free = j.free[:0]
	for i := span.Certain; i < len(steps); i++ {
		step := &steps[i]
		if parent := span.Parents[i]; parent >= span.Certain {
			step.from = steps[parent].to
			if steps[parent].lastChild == i {
				j.free = append(j.free, step.from)
			}
		}
		switch last := len(j.free) - 1; {
		case step.lastChild == 0:
			step.to = noCopy
		case last >= 0:
			step.to, j.free = j.free[last], j.free[:last]
		default:
			forks++
			step.to = forks
		}
	}
	j.forks = max(j.forks, forks)
}

// A deltaRow is a row's unit key and query, side by side, and then its decay, its step and their dot product.
type deltaRow []float32

func (j *deltaRule) Do(task, thread int) {
	t, l := j.threads[thread], &j.layout
	span, head := &j.spans[task/l.ValueHeads], task%l.ValueHeads
	size, stride := l.KeyDim*panel.Width, 2*l.KeyDim+3
	t.row = memory.Scratch(t.row, len(span.Parents)*stride)
	t.wide, t.sums = memory.Scratch(t.wide, (1+j.forks)*size), memory.Scratch(t.sums, 2*panel.Width)
	for i := range span.Parents {
		j.loadRow(t.row[i*stride:][:stride], span, i, head)
	}
	for first := 0; first < l.ValueDim; first += panel.Width {
		stored := l.panel(floatsOf(span.States[j.state][checkpoint]), j.layer, head, first)
		state := widen(stored, t.wide[:size])
		matrix := func(n int) []float32 {
			if n == 0 {
				return state
			}
			return t.wide[n*size:][:size]
		}
		for i := range span.Parents {
			row, step := deltaRow(t.row[i*stride:][:stride]), j.steps[span.First+i]
			j.read(t, matrix(step.from), row, i == 0)
			correction := j.correct(t.sums, row, span, i, head, first)
			if step.to != noCopy {
				j.kernels.Update(matrix(step.to), matrix(step.from), row[:l.KeyDim], correction, row[2*l.KeyDim])
			}
		}
		narrow(stored, state)
	}
	for r := span.First; r < span.First+len(span.Parents); r++ {
		out, z := j.out.row(r)[head*l.ValueDim:][:l.ValueDim], j.z.row(r)[head*l.ValueDim:][:l.ValueDim]
		j.norm.apply(j.kernels, out, out)
		j.kernels.ScaleBy(out, out, z, 1)
		j.kernels.Gate(out, out, z)
	}
}

func (j *deltaRule) loadRow(row deltaRow, span *backend.Span, i, head int) {
	const epsilon = 1e-6
	l, r, n := &j.layout, span.First+i, j.layout.KeyDim
	k, q := j.k.row(r)[l.keyHead(head)*n:][:n], j.q.row(r)[l.keyHead(head)*n:][:n]
	j.kernels.Scale(row[:n], k, inverseRoot(j.kernels.Dot(k, k)+epsilon))
	j.kernels.Scale(row[n:2*n], q, inverseRoot(j.kernels.Dot(q, q)+epsilon)*inverseRoot(float32(n)))
	decay := float32(math.Exp(max(float64(j.rate[head])*softplus(float64(j.a.row(r)[head]+j.bias[head])), panel.ExpFloor)))
	row[2*n], row[2*n+1], row[2*n+2] = decay, kernel.Sigmoid(j.b.row(r)[head]), j.kernels.Dot(row[:n], row[n:2*n])
	if i < span.Certain {
		return
	}
	tapeKey, _, tapeDecay := l.entry(floatsOf(span.States[j.state][tape]), i-span.Certain, j.layer, head)
	*tapeDecay = decay
	if head%(l.ValueHeads/l.KeyHeads) == 0 {
		copy(tapeKey, row)
	}
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

// read leaves Sᵀk and Sᵀq in the thread's sums. A panel's first read prefetches the next panel.
func (j *deltaRule) read(t *thread, matrix []float32, row deltaRow, first bool) {
	clear(t.sums)
	weights, p := memory.As[byte](matrix), &t.call
	*p = kernel.Product{
		Panel: panel.Panel{Weights: weights}, Sums: t.sums, SumStride: panel.LineBytes,
		Inputs: memory.As[byte](row), InputStride: 4 * j.layout.KeyDim,
		Rows: 2, Depth: j.layout.KeyDim, Ahead: memory.Address(weights),
	}
	if first {
		p.Ahead, p.Pace = p.Ahead+uintptr(len(weights)), j.kernels.Pace(panel.F32, 2)
	}
	j.kernels.Multiply[panel.F32](p)
}

// correct finds a row's correction and output from what read left, since with S′ = decay·S + k·correctionᵀ,
// S′ᵀq = decay·Sᵀq + (k·q)·correction.
func (j *deltaRule) correct(sums []float32, row deltaRow, span *backend.Span, i, head, first int) []float32 {
	l, r := &j.layout, span.First+i
	decay, step, overlap := row[2*l.KeyDim], row[2*l.KeyDim+1], row[2*l.KeyDim+2]
	column, width := head*l.ValueDim+first, min(panel.Width, l.ValueDim-first)
	correction, out := sums[:width], j.out.row(r)[column:][:width]
	j.kernels.Scale(correction, correction, -step*decay)
	j.kernels.AddScaled(correction, j.v.row(r)[column:][:width], step)
	j.kernels.Scale(out, sums[panel.Width:][:width], decay)
	j.kernels.AddScaled(out, correction, overlap)
	if i >= span.Certain {
		_, taped, _ := l.entry(floatsOf(span.States[j.state][tape]), i-span.Certain, j.layer, head)
		copy(taped[first:], correction)
	}
	return sums[:panel.Width]
}

// deltaReplay is a job with a task for each value head of each layer.
type deltaReplay struct {
	*device
	layout      deltaLayout
	state, tape []float32
	guesses     []int
}

func (d *device) Replay(layout backend.Recurrence, state, tape backend.Buffer, guesses []int) {
	if d.closed || len(guesses) == 0 || layout.StateBytes() == 0 {
		return
	}
	switch l := layout.(type) {
	case backend.ConvLayout:
		replayConv(l, floatsOf(state), floatsOf(tape), guesses)
	case backend.DeltaLayout:
		d.replay = deltaReplay{d, deltaLayout(l), floatsOf(state), floatsOf(tape), guesses}
		d.run(&d.replay, l.Layers*l.ValueHeads, len(d.replay.state)/4)
	default:
		d.fail("the CPU cannot replay a state of type %T", layout)
	}
}

func (j *deltaReplay) Do(task, thread int) {
	t, l := j.threads[thread], &j.layout
	layer, head := task/l.ValueHeads, task%l.ValueHeads
	t.wide, t.sums = memory.Scratch(t.wide, l.KeyDim*panel.Width), memory.Scratch(t.sums, panel.Width)
	clear(t.sums)
	for first := 0; first < l.ValueDim; first += panel.Width {
		stored := l.panel(j.state, layer, head, first)
		state := widen(stored, t.wide)
		for _, guess := range j.guesses {
			key, correction, decay := l.entry(j.tape, guess, layer, head)
			copy(t.sums, correction[first:])
			j.kernels.Update(state, state, key, t.sums, *decay)
		}
		narrow(stored, state)
	}
}
