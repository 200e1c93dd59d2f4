package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/internal/backend"
)

// topKChunk is how many logits are passed over on the evidence of their maximum.
const topKChunk = 256

// topK is a job with a task for each row.
type topK struct {
	*device
	ids, logProbs, logits grid
	scale                 float32
}

func (d *device) TopK(op backend.TopK) {
	if d.closed {
		return
	}
	d.topK = topK{d, view(op.IDs), view(op.LogProbs), view(op.Logits), op.Scale}
	d.run(&d.topK, op.Logits.Rows, op.Logits.Rows*op.Logits.Cols/2)
}

func (j *topK) Do(r, thread int) {
	t, logits := j.threads[thread], j.logits.row(r)
	best := ranking{ids: j.ids.ints(r), values: j.logProbs.row(r)}
	t.sums = memory.Scratch(t.sums, ceilDiv(len(logits), topKChunk))
	chunk := func(i int) []float32 { return logits[i*topKChunk : min((i+1)*topKChunk, len(logits))] }
	for i := range t.sums {
		t.sums[i] = j.kernels.Max(chunk(i))
	}

	// The k best logits are no less than the k-th best of the chunks' maxima.
	floor := float32(math.Inf(-1))
	best.offer(t.sums, 0, floor)
	if best.n == len(best.ids) {
		floor = best.values[best.n-1]
	}
	best.n = 0
	for i, top := range t.sums {
		if !(top < floor) {
			best.offer(chunk(i), i*topKChunk, floor)
		}
	}

	top, logSum := best.values[0], j.logSumExp(t, logits, best.values[0])
	for i, logit := range best.values {
		best.values[i] = (logit-top)*j.scale - logSum
	}
}

func (j *topK) logSumExp(t *thread, logits []float32, top float32) float32 {
	t.row = memory.Scratch(t.row, 2048)
	var sum float64
	for i := 0; i < len(logits); i += len(t.row) {
		sum += float64(j.kernels.Exp(t.row, logits[i:min(i+len(t.row), len(logits))], top, j.scale))
	}
	return float32(math.Log(sum))
}

// A ranking keeps the largest values offered, best first and ties to the earlier.
type ranking struct {
	ids    []int32
	values []float32
	n      int
}

// offer ranks the values that are not below floor, numbered from first.
func (r *ranking) offer(values []float32, first int, floor float32) {
	for i, v := range values {
		if v < floor || r.n == len(r.ids) && !(v > r.values[r.n-1]) {
			continue
		}
		if math.IsNaN(float64(v)) {
			v = float32(math.Inf(-1)) // or nothing would displace it
		}
		r.n = min(r.n+1, len(r.ids))
		at := r.n - 1
		for ; at > 0 && v > r.values[at-1]; at-- {
			r.ids[at], r.values[at] = r.ids[at-1], r.values[at-1]
		}
		r.ids[at], r.values[at] = int32(first+i), v
	}
}
