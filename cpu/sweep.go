package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
)

// A sweep is one task of attention. Its grids have a row for each query: by row of the block, then by head.
type sweep struct {
	*attention
	*thread
	*rowBlock
	head   int
	sights []sight
	pages  []backend.Buffer

	queries     grid
	queryScales []float32 // turn a query's scores into logits
	units       []float32 // of a query's weights, once they are integers

	// These belong to one chunk. Scores and scales have a column for each slot from base on.
	chunk, base                        int
	scores                             grid
	keyScales, valueScales, pathScales []float32
}

func (j *attention) Do(task, thread int) {
	share, t := j.shares[task%len(j.shares)], j.threads[thread]
	b := &j.blocks[share.block]
	s := sweep{
		attention: j, thread: t, rowBlock: b, head: task / len(j.shares),
		sights: j.sights[b.span.First+b.first:][:b.rows], pages: b.span.States[j.state],
	}
	n, width := b.rows*j.group, j.layout.partWidth()
	t.row, t.sums = memory.Scratch(t.row, 3*n*width), memory.Scratch(t.sums, 2*n)
	scratch := func(i int) grid { return grid{t.row[i*n*width:][:n*width], n, width, width} }
	s.queries, s.queryScales, s.units = scratch(0), t.sums[:n], t.sums[n:]
	s.loadQueries()
	if j.split {
		s.attend(j.partsOf(b, s.head, share.chunk), share.chunk)
		return
	}
	totals, parts := scratch(1), scratch(2)
	s.attend(totals, b.firstChunk)
	for chunk := b.firstChunk + 1; chunk < b.firstChunk+b.chunks; chunk++ {
		s.attend(parts, chunk)
		for q := range n {
			j.fold(totals.row(q), parts.row(q))
		}
	}
	for q := range n {
		j.finish(b, s.head, q, totals.row(q))
	}
}

func (s *sweep) loadQueries() {
	clear(s.queries.values)
	for q := range s.queries.rows {
		query := s.queries.row(q)[:s.layout.padded]
		s.queryNorm.apply(s.kernels, query[:s.layout.Dim], s.headOf(&s.q, s.rowBlock, s.head, q))
		rotate(s.kernels, query, s.rotary.row(s.span.First+s.first+q/s.group))
		s.queryScales[q] = s.scale
		if !s.layout.Exact {
			unit := s.kernels.I16Scale(query)
			s.kernels.ToI16(memory.As[int16](query), query, 1/unit)
			s.queryScales[q] *= unit
		}
	}
}

// attend gives each query its part of one chunk.
func (s *sweep) attend(parts grid, chunk int) {
	clear(parts.values)
	s.chunk = chunk
	from, to := math.MaxInt, 0
	for r := range s.rows {
		if seen := s.view(r); seen.from < seen.to {
			from, to = min(from, seen.from), max(to, seen.end)
		}
	}
	if from >= to {
		return
	}
	s.arrange(from, to)
	s.score(from, to)
	for r := range s.rows {
		s.softmax(r, parts)
	}
	s.weigh(parts, from, min(to, s.hiddenFrom))
	s.weigh(parts, max(from, s.hiddenTo), to)
	if !s.layout.Exact {
		for q, unit := range s.units {
			mixed := parts.row(q)[:s.layout.padded]
			s.kernels.ScaleInts(mixed, mixed, unit)
		}
	}
}

// A chunkView is the positions of a chunk that a row sees, unless its span hides some between the first and the last.
type chunkView struct {
	from, to int
	branch   []int32 // the slots of the last positions, where those may differ
	end      int     // of the slots
}

func (s *sweep) view(r int) chunkView {
	seen := s.sights[r]
	v := chunkView{from: max(seen.from, s.chunk*chunkPositions), to: min(seen.to, (s.chunk+1)*chunkPositions)}
	if v.from >= s.hiddenFrom {
		v.from = max(v.from, s.hiddenTo)
	}
	if v.to <= s.hiddenTo {
		v.to = min(v.to, s.hiddenFrom)
	}
	v.end = v.to
	if first := max(v.from, seen.straight); first < v.to {
		s.slots = memory.Scratch(s.slots, seen.to-first)
		s.span.PathSlots(s.slots, s.first+r)
		v.branch = s.slots[:v.to-first]
		v.end = int(v.branch[len(v.branch)-1]) + 1
	}
	return v
}

// arrange lays out the scratch memory for slots from up to to.
func (s *sweep) arrange(from, to int) {
	const skew = 16 // keeps the rows out of each other's cache sets
	s.base = from / panel.Width * panel.Width
	n, columns := s.queries.rows, roundUp(to, panel.Width)-s.base
	stride := columns + skew
	s.wide = memory.Scratch(s.wide, (n+3)*stride)
	clear(s.wide)
	all := grid{s.wide, n + 3, columns, stride}
	s.scores, s.keyScales, s.valueScales, s.pathScales = all, all.row(n), all.row(n+1), all.row(n+2)
}

// stored returns the task's keys and values in the page that holds slot, from a word on, or nil if there is no such page.
func (s *sweep) stored(slot, word int) []byte {
	if slot/pageSlots >= len(s.pages) || s.pages[slot/pageSlots] == nil {
		return nil
	}
	return s.layout.head(s.pages, s.layer*s.layout.Heads+s.head, slot)[4*word:]
}

// multiply runs the thread's product on some weights, and prefetches the next if there are any.
func (s *sweep) multiply(weights, next []byte) {
	if next == nil {
		next = weights
	}
	s.call.Weights, s.call.Ahead = weights, memory.Address(next)
	s.kernels.Multiply[s.layout.format](&s.call)
}

func (s *sweep) begin(sums, inputs *grid) {
	s.call = kernel.Product{
		Panel:  panel.Panel{Format: s.layout.format},
		Inputs: memory.As[byte](inputs.values), InputStride: 4 * inputs.stride, SumStride: 4 * sums.stride,
		Rows: s.queries.rows, Pace: s.kernels.Pace(s.layout.format, s.queries.rows),
	}
}

func (s *sweep) score(from, to int) {
	l := &s.layout
	s.begin(&s.scores, &s.queries)
	s.call.Depth = roundUp(l.Dim, l.perWord())
	for slot := s.base; slot < to; slot += panel.Width {
		if slot >= s.hiddenFrom && slot+panel.Width <= s.hiddenTo {
			continue
		}
		keys, next := s.stored(slot, l.key(slot)), s.stored(slot+pageSlots, l.key(slot))
		if slot+pageSlots >= to {
			next = s.stored(from, l.value(0, 0)+l.key(slot))
		}
		s.call.Sums = s.scores.values[slot-s.base:]
		s.multiply(keys, next)
		if !l.Exact {
			s.kernels.SlotScales(s.keyScales[slot-s.base:], s.valueScales[slot-s.base:], keys)
		}
	}
	clear(s.hidden(s.valueScales))
}

// hidden returns the columns whose slots the span hides.
func (s *sweep) hidden(columns []float32) []float32 {
	column := func(slot int) int { return min(max(slot-s.base, 0), len(columns)) }
	return columns[column(s.hiddenFrom):column(s.hiddenTo)]
}

// softmax turns the scores of row r into weights, with zero for each slot that it does not see. Floats round by their order,
// so while they are summed they stand at their positions and not in their slots.
func (s *sweep) softmax(r int, parts grid) {
	seen, k := s.view(r), s.kernels
	from, to, end := seen.from-s.base, seen.to-s.base, seen.end-s.base
	valueScales := s.valueScales
	if len(seen.branch) > 0 {
		valueScales = s.pathScales[:copy(s.pathScales, valueScales)]
		s.toPositions(valueScales, &seen)
	}
	for q := r * s.group; q < (r+1)*s.group; q++ {
		scores := s.scores.row(q)
		if s.units[q] = 0; from >= to {
			clear(scores)
			continue
		}
		if !s.layout.Exact {
			k.ScaleIntsBy(scores[from:], scores[from:end], s.keyScales[from:])
		}
		s.toPositions(scores, &seen)
		weights, hidden := scores[from:to], s.hidden(scores)
		for i := range hidden {
			hidden[i] = float32(math.Inf(-1))
		}
		top, totals := k.Max(weights), parts.row(q)[s.layout.padded:]
		totals[partSum], totals[partTop] = k.Exp(weights, weights, top, s.queryScales[q]), top*s.queryScales[q]
		clear(hidden)
		clear(scores[:from])
		clear(scores[to:])
		if !s.layout.Exact {
			s.units[q] = s.weightUnit(weights, valueScales[from:])
		}
		s.toSlots(scores, &seen)
		if !s.layout.Exact {
			k.ToI16(memory.As[int16](scores), scores, 1/s.units[q])
		}
	}
}

// weightUnit multiplies weights by the scales of their values. It returns the least unit in which each fits an int16, and
// the sum of their products with values fits an int32.
func (s *sweep) weightUnit(weights, scales []float32) float32 {
	const total, least = (1<<31)/(valueLevels+1) - chunkPositions, 0x1p-100
	sum := s.kernels.Dot(weights, scales)
	s.kernels.ScaleBy(weights, weights, scales, 1)
	return max(s.kernels.Max(weights)/(math.MaxInt16-1), sum/total, least)
}

func (s *sweep) toPositions(columns []float32, seen *chunkView) {
	first := seen.to - len(seen.branch) - s.base
	for i, slot := range seen.branch {
		columns[first+i] = columns[int(slot)-s.base]
	}
}

func (s *sweep) toSlots(columns []float32, seen *chunkView) {
	first := seen.to - len(seen.branch) - s.base
	for i := len(seen.branch) - 1; i >= 0; i-- {
		columns[first+i], columns[int(seen.branch[i])-s.base] = 0, columns[first+i]
	}
}

// weigh adds the values of slots from up to to. A path's slots are in the order of its positions, and a zero weight
// changes no sum, so one product serves all the rows of a tree.
func (s *sweep) weigh(parts grid, from, to int) {
	if from >= to {
		return
	}
	l := &s.layout
	s.begin(&parts, &s.scores)
	from, to = from/l.perWord()*l.perWord(), roundUp(to, l.perWord())
	for from < to {
		end := min(to, roundUp(from+1, pageSlots))
		s.call.Inputs, s.call.Depth = memory.As[byte](s.scores.values[(from-s.base)/l.perWord():]), end-from
		for c := 0; c < l.padded; c += panel.Width {
			next := l.value(0, c)
			if end == to {
				next -= l.value(0, 0) // The next chunk starts with keys.
			}
			s.call.Sums = parts.values[c:]
			s.multiply(s.stored(from, l.value(from, c)), s.stored(from+pageSlots, next))
		}
		from = end
	}
}
