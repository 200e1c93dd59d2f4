package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/internal/backend"
)

// experts sorts the rows' choices by expert, so that each expert's weights are read once. As a job, it adds
// up a row's experts in each task.
type experts struct {
	*device
	out     grid
	chosen  int
	replace bool

	// By row and rank.
	ids, places []int32
	weights     []float32
	// By place in the sorted order.
	sources         []int32
	hidden, results grid

	next          []int32 // each expert's next free place
	probabilities []float32
}

func (d *device) Experts(op backend.Experts) {
	if d.closed || op.In.Rows == 0 {
		return
	}
	j, gateUp, down := &d.experts, op.GateUp.(*matrix), op.Down.(*matrix)
	j.device, j.out, j.chosen, j.replace = d, view(op.Out), op.Chosen, op.Replace
	j.route(view(op.Router), op.Renormalize)
	if scales := view(op.Scales); scales.rows > 0 {
		for i, expert := range j.ids {
			j.weights[i] *= scales.values[expert]
		}
	}
	j.sort(gateUp.experts)
	j.hidden.resize(len(j.ids), gateUp.out)
	j.results.resize(len(j.ids), down.out)

	d.prepare(gateUp, view(op.In), norm{}, j.sources)
	d.multiply(j.hidden, gateUp, finish{bias: view(op.GateUpBias), activation: op.Activation})
	d.prepare(down, j.hidden, norm{}, nil)
	d.multiply(j.results, down, finish{bias: view(op.DownBias)})
	d.run(j, j.out.rows, len(j.results.values)/8)
}

func (j *experts) route(router grid, renormalize bool) {
	j.ids = memory.Scratch(j.ids, router.rows*j.chosen)
	j.weights = memory.Scratch(j.weights, len(j.ids))
	j.probabilities = memory.Scratch(j.probabilities, router.cols)
	for r := range router.rows {
		best := ranking{ids: j.ids[r*j.chosen:][:j.chosen], values: j.weights[r*j.chosen:][:j.chosen]}
		best.offer(router.row(r), 0, float32(math.Inf(-1)))
		top := best.values[0]
		sum := j.kernels.Exp(best.values, best.values, top, 1)
		if !renormalize {
			sum = j.kernels.Exp(j.probabilities, router.row(r), top, 1)
		}
		j.kernels.Scale(best.values, best.values, 1/sum)
	}
}

// sort is a counting sort, which also lists the product's batches.
func (j *experts) sort(experts int) {
	j.next = memory.Scratch(j.next, experts)
	clear(j.next)
	for _, expert := range j.ids {
		j.next[expert]++
	}
	j.product.batches = j.product.batches[:0]
	var first int32
	for expert, rows := range j.next {
		j.product.batches = appendBatches(j.product.batches, expert, int(first), int(rows))
		j.next[expert] = first
		first += rows
	}
	j.places, j.sources = memory.Scratch(j.places, len(j.ids)), memory.Scratch(j.sources, len(j.ids))
	for i, expert := range j.ids {
		j.places[i], j.sources[j.next[expert]] = j.next[expert], int32(i/j.chosen)
		j.next[expert]++
	}
}

func (j *experts) Do(r, _ int) {
	if j.replace {
		clear(j.out.row(r))
	}
	for i := r * j.chosen; i < (r+1)*j.chosen; i++ {
		j.kernels.AddScaled(j.out.row(r), j.results.row(int(j.places[i])), j.weights[i])
	}
}
