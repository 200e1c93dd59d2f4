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
	rowBlock
	head   int
	sights []sight
	pages  []backend.Buffer

	// Scores have a column for each slot from base on, but for the whole panels that the span hides.
	base, gapFrom, gapTo   int
	queries, scores, mixed grid
}

func (j *attention) Do(task, thread int) {
	b := j.blocks[task%len(j.blocks)]
	s := sweep{
		attention: j, thread: j.threads[thread], rowBlock: b, head: task / len(j.blocks),
		sights: j.sights[b.span.First+b.first:][:b.rows], pages: b.span.States[j.state],
	}
	from, to := math.MaxInt, b.span.Length+b.first+b.rows
	sharedFrom, sharedTo := 0, math.MaxInt
	for _, seen := range s.sights {
		from, to = min(from, seen.from), max(to, seen.to)
		sharedFrom, sharedTo = max(sharedFrom, seen.from), min(sharedTo, seen.straight)
	}
	if sharedFrom >= sharedTo {
		sharedFrom, sharedTo = 0, 0
	}
	s.arrange(from, to)
	s.loadQueries()
	s.score(to)
	for r, seen := range s.sights {
		s.softmax(r)
		s.weigh(r, 1, seen.from, sharedFrom)
	}
	s.weigh(0, b.rows, sharedFrom, sharedTo)
	for r, seen := range s.sights {
		s.weigh(r, 1, max(seen.from, sharedTo), seen.straight)
		s.weighBranch(r)
		s.storeRow(r)
	}
}

// arrange lays out the scratch memory for slots from up to to.
func (s *sweep) arrange(from, to int) {
	s.base = from / panel.Width * panel.Width
	s.gapFrom = max(s.base, roundUp(s.span.HiddenFrom, panel.Width))
	s.gapTo = max(s.gapFrom, s.span.HiddenTo/panel.Width*panel.Width)
	n := s.rows * s.group
	const skew = 16 // keeps the rows out of each other's cache sets
	width, columns := s.layout.padded+skew, s.column(roundUp(to, panel.Width))+skew
	s.row, s.wide = memory.Scratch(s.row, 2*n*width), memory.Scratch(s.wide, n*columns)
	s.sums = memory.Scratch(s.sums, n)
	s.queries, s.mixed = grid{s.row, n, s.layout.Dim, width}, grid{s.row[n*width:], n, s.layout.Dim, width}
	s.scores = grid{s.wide, n, columns, columns}
	clear(s.mixed.values)
	clear(s.scores.values)
}

func (s *sweep) column(slot int) int {
	if slot >= s.gapTo {
		slot -= s.gapTo - s.gapFrom
	}
	return slot - s.base
}

// headsOf returns the columns of a pass's tensor that the task's heads own in row r of the block.
func (s *sweep) headsOf(g *grid, r int) []float32 {
	size := s.group * s.layout.Dim
	return g.row(s.span.First + s.first + r)[s.head*size:][:size]
}

func (s *sweep) loadQueries() {
	dim := s.layout.Dim
	for r := range s.rows {
		for h, heads := 0, s.headsOf(&s.q, r); h < s.group; h++ {
			query := s.queries.row(r*s.group + h)
			s.queryNorm.apply(s.kernels, query, heads[h*dim:][:dim])
			rotate(s.kernels, query, s.rotary.row(s.span.First+s.first+r))
		}
	}
}

// stored returns the task's keys and values in the page that holds slot, or nil if there is no such page.
func (s *sweep) stored(slot int) []byte {
	if slot/pageSlots >= len(s.pages) || s.pages[slot/pageSlots] == nil {
		return nil
	}
	return s.layout.head(s.pages, s.layer*s.layout.Heads+s.head, slot)
}

// multiply runs the thread's product on the weights at an offset in here, and prefetches the same of next.
func (s *sweep) multiply(here, next []byte, element int) {
	p, offset := &s.call, element*s.layout.size
	if next == nil {
		next = here
	}
	p.Weights, p.Ahead = here[offset:], memory.Address(next[offset:])
	s.kernels.Multiply[s.layout.format](p)
}

func (s *sweep) score(to int) {
	p := &s.call
	*p = kernel.Product{
		Inputs: memory.As[byte](s.queries.values), InputStride: 4 * s.queries.stride, SumStride: 4 * s.scores.stride,
		Rows: s.queries.rows, Depth: s.layout.Dim, Pace: s.kernels.Pace(s.layout.format, s.queries.rows),
	}
	for slot := s.base; slot < to; slot += panel.Width {
		if slot == s.gapFrom {
			slot = s.gapTo
		}
		next := s.stored(slot + pageSlots)
		if slot+pageSlots >= to {
			next = s.firstValues()
		}
		p.Sums = s.scores.values[s.column(slot):]
		s.multiply(s.stored(slot), next, s.layout.key(slot))
	}
}

// firstValues is what is read after the last keys.
func (s *sweep) firstValues() []byte {
	return s.stored(s.base)[s.layout.value(0, 0)*s.layout.size:]
}

// branch lists the slots of the positions that row r sees from its sight's straight on.
func (s *sweep) branch(r int) []int32 {
	seen := s.sights[r]
	s.slots = memory.Scratch(s.slots, seen.to-max(seen.from, seen.straight))
	s.span.PathSlots(s.slots, s.first+r)
	return s.slots
}

// softmax moves the scores of row r from their slots to their positions, and leaves their exponentials there.
func (s *sweep) softmax(r int) {
	seen, branch := s.sights[r], s.branch(r)
	from, to := s.column(seen.from), s.column(seen.to)
	for q := r * s.group; q < (r+1)*s.group; q++ {
		scores := s.scores.row(q)
		for i, slot := range branch {
			scores[to-len(branch)+i] = scores[s.column(int(slot))]
		}
		if seen.from < s.span.HiddenFrom {
			for c := s.column(s.span.HiddenFrom); c < s.column(s.span.HiddenTo); c++ {
				scores[c] = float32(math.Inf(-1))
			}
		}
		scores = scores[from:to]
		top := s.kernels.Max(scores)
		s.sums[q] = s.kernels.Exp(scores, scores, top, s.scale)
		if s.sinks.rows > 0 {
			s.sums[q] += float32(math.Exp(float64(s.sinks.values[s.head*s.group+q%s.group] - top*s.scale)))
		}
	}
}

// weigh adds the values of positions from up to to, each in its own slot, to the queries of n rows from r on.
func (s *sweep) weigh(r, n, from, to int) {
	for from < to {
		end := min(to, roundUp(from+1, pageSlots))
		if from < s.span.HiddenFrom {
			end = min(end, s.span.HiddenFrom)
		} else if from < s.span.HiddenTo {
			from = s.span.HiddenTo
			continue
		}
		s.weighRun(r, n, from, from, end-from)
		from = end
	}
}

func (s *sweep) weighBranch(r int) {
	branch := s.branch(r)
	for i, slot := range branch {
		s.weighRun(r, 1, s.sights[r].to-len(branch)+i, int(slot), 1)
	}
}

// weighRun adds the values of adjacent slots in one page.
func (s *sweep) weighRun(r, n, position, slot, slots int) {
	p, q := &s.call, r*s.group
	*p = kernel.Product{
		Inputs:      memory.As[byte](s.scores.values[q*s.scores.stride+s.column(position):]),
		InputStride: 4 * s.scores.stride, SumStride: 4 * s.mixed.stride,
		Rows: n * s.group, Depth: slots, Pace: s.kernels.Pace(s.layout.format, n*s.group),
	}
	here, next := s.stored(slot), s.stored(slot+pageSlots)
	for c := 0; c < s.layout.padded; c += panel.Width {
		p.Sums = s.mixed.values[q*s.mixed.stride+c:]
		s.multiply(here, next, s.layout.value(slot, c))
	}
}

func (s *sweep) storeRow(r int) {
	dim := s.layout.Dim
	for h, heads := 0, s.headsOf(&s.out, r); h < s.group; h++ {
		q := r*s.group + h
		s.kernels.Scale(heads[h*dim:][:dim], s.mixed.row(q), 1/s.sums[q])
	}
}
