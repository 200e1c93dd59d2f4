package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/panel"
)

// A part is what one chunk gives a query: its weighted values, and after them these.
const (
	partSum = iota // of the weights, or 0 if the query sees nothing there
	partTop        // the logit whose weight is 1
)

func (l *pageLayout) partWidth() int { return l.padded + 16 }

// partsOf is where a split job keeps one chunk's parts for a block's queries.
func (j *attention) partsOf(b *rowBlock, head, chunk int) grid {
	n, width := b.rows*j.group, j.layout.partWidth()
	first := b.parts + (head*b.chunks+chunk-b.firstChunk)*n
	return grid{j.parts[first*width:][:n*width], n, width, width}
}

// fold adds the next chunk's part to a query's total.
func (j *attention) fold(total, part []float32) {
	sum, top := j.layout.padded+partSum, j.layout.padded+partTop
	shrink := func(by float32) float32 { return float32(math.Exp(float64(max(by, panel.ExpFloor)))) }
	switch {
	case part[sum] == 0:
	case total[sum] == 0:
		copy(total, part)
	case part[top] > total[top]:
		j.kernels.Scale(total, total[:top], shrink(total[top]-part[top]))
		j.kernels.AddScaled(total, part[:top], 1)
		total[top] = part[top]
	default:
		j.kernels.AddScaled(total, part[:top], shrink(part[top]-total[top]))
	}
}

// finish stores the result of a block's query q.
func (j *attention) finish(b *rowBlock, head, q int, total []float32) {
	sum, top := total[j.layout.padded+partSum], total[j.layout.padded+partTop]
	if j.sinks.rows > 0 {
		sum += float32(math.Exp(float64(j.sinks.values[head*j.group+q%j.group] - top)))
	}
	j.kernels.Scale(j.headOf(&j.out, b, head, q), total[:j.layout.Dim], 1/sum)
}

// headOf returns the columns of a pass's tensor that belong to a block's query q.
func (j *attention) headOf(g *grid, b *rowBlock, head, q int) []float32 {
	return g.row(b.span.First + b.first + q/j.group)[(head*j.group+q%j.group)*j.layout.Dim:][:j.layout.Dim]
}

// folding is the job that ends a split attention. Each task has one query head of a block, through all its rows.
type folding attention

func (f *folding) Do(task, _ int) {
	j := (*attention)(f)
	b, queryHead := &j.blocks[task%len(j.blocks)], task/len(j.blocks)
	head := queryHead / j.group
	totals := j.partsOf(b, head, b.firstChunk)
	for q := queryHead % j.group; q < totals.rows; q += j.group {
		for chunk := 1; chunk < b.chunks; chunk++ {
			parts := j.partsOf(b, head, b.firstChunk+chunk)
			j.fold(totals.row(q), parts.row(q))
		}
		j.finish(b, head, q, totals.row(q))
	}
}
