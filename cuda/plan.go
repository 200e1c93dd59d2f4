package cuda

import (
	"math/bits"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

const (
	chunkPositions = 128
	// A span of more rows fills the card without dividing its history among blocks.
	mostDividedRows = 128
	// mostParts bounds the memory for partial results. Beyond it, a row's first part folds several chunks.
	mostParts = 4096
)

type plannedRow struct {
	pages, slot      int32
	oldest, newest   int32
	firstPart, parts int32
}

type task struct {
	rows, count          int32
	pages, length        int32
	direct, path         int32
	oldest, newest       int32
	allFrom, allTo       int32
	hiddenFrom, hiddenTo int32
	part, _, _, _        int32
}

// A planner divides attention into tasks, each some rows and a run of chunks.
//
// Where all of a span's rows agree on what stands at each position, any of them can share a task. In the chunks
// where a tree branches, only rows on one path can, and the task lists that path's slots. So tensor cores always
// meet a row's keys in the order of their positions.
type planner struct {
	runningBlocks int // that the card runs at once

	tableKey
	words words
	rows  []plannedRow
	tasks []task
	parts int
	share int // the chunks that one block can take and still end with the others

	depths        []int
	members, path []int32
	covered       []bool
}

// plan lays out the tasks, last first, and then the rows and the lists that both refer to. Empty tasks round their
// number up, since a new number means new graphs. The plan's address is that of the rows.
func (p *planner) plan(w *words, spans []backend.Span, want tableKey) (tasks, parts int) {
	p.tableKey, p.words, p.rows, p.tasks, p.parts = want, p.words[:0], p.rows[:0], p.tasks[:0], 0
	for range want.rows {
		p.rows = append(p.rows, plannedRow{slot: -1})
	}
	add(&p.words, p.rows...)
	chunks := 0
	for _, span := range spans {
		seen := span.Length - max(0, span.HiddenTo-span.HiddenFrom)
		if want.window > 0 {
			seen = min(seen, want.window)
		}
		chunks += seen/chunkPositions + 1
	}
	p.share = max(1, chunks*want.keyHeads/p.runningBlocks)
	for _, span := range spans {
		p.planSpan(span)
	}
	copy(bytesOf(p.words...), bytesOf(p.rows...))
	if len(p.tasks) > 0 {
		tasks = paddedTasks(len(p.tasks))
	}
	for range tasks - len(p.tasks) {
		add(w, task{})
	}
	slices.Reverse(p.tasks)
	add(w, p.tasks...)
	*w = append(*w, p.words...)
	return tasks, p.parts
}

// paddedTasks doubles while the card has room for the empty tasks, since a tree's count changes every round.
func paddedTasks(n int) int {
	const fewest, roomy = 16, 64
	return roundUp(n, max(fewest, min(1<<bits.Len(uint(n-1)), roomy), 1<<bits.Len(uint(n))/8))
}

func (p *planner) planSpan(span backend.Span) {
	pages := add[address](&p.words)
	for _, page := range span.States[p.state] {
		add(&p.words, addressOfBuffer(page))
	}
	rows := p.rows[span.First:][:len(span.Parents)]
	trunk := p.placeRows(rows, span, pages)
	if p.taskRows == 0 {
		return
	}

	// Chunks from first up to divided are one part, and each later one up to end is a part of its own.
	first, end := int(rows[0].oldest)/chunkPositions, (span.Length+slices.Max(p.depths))/chunkPositions+1
	branching := end
	if trunk < len(rows) {
		branching = (span.Length + trunk) / chunkPositions
	}
	divided := branching
	if len(rows) <= mostDividedRows {
		divided = min(branching, max(first+p.share, end-mostParts/len(p.rows)))
	}
	divided = max(divided, first+1)
	for i := range rows {
		rows[i].firstPart, rows[i].parts = int32(p.parts), int32(1+end-divided)
		p.parts += 1 + end - divided
	}

	base := task{pages: pages, length: int32(span.Length), direct: int32(span.Length + trunk), hiddenFrom: int32(span.HiddenFrom), hiddenTo: int32(span.HiddenTo)}
	if span.HiddenTo <= span.HiddenFrom {
		base.hiddenFrom, base.hiddenTo = 0, 0
	}
	p.members = p.members[:0]
	for i := range rows {
		p.members = append(p.members, int32(span.First+i))
	}
	p.addTasks(base, first, branching, divided)
	if branching < end {
		p.eachPath(span, trunk, func() {
			base.path = add(&p.words, p.path...)
			p.addTasks(base, branching, end, divided)
		})
	}
}

// placeRows finds what each row sees. It returns how many leading rows every later row descends from.
func (p *planner) placeRows(rows []plannedRow, span backend.Span, pages int32) (trunk int) {
	p.depths, trunk = span.Depths(p.depths), len(rows)
	for i, parent := range span.Parents {
		if parent != i-1 {
			trunk = min(trunk, parent+1)
		}
		position := int32(span.Length + p.depths[i])
		rows[i] = plannedRow{pages: pages, slot: int32(span.Length + i), newest: position}
		if p.window > 0 {
			rows[i].oldest = max(0, position-int32(p.window)+1)
		}
		if span.HiddenFrom == 0 {
			rows[i].oldest = max(rows[i].oldest, int32(span.HiddenTo))
		}
		if p.bidirectional {
			rows[i].newest = int32(span.Length + len(rows) - 1)
		}
	}
	return trunk
}

// eachPath visits paths that cover the tree. Each time, members has the rows that are new, oldest first,
// and path the slots after the trunk.
func (p *planner) eachPath(span backend.Span, trunk int, visit func()) {
	p.covered = slices.Grow(p.covered[:0], len(span.Parents))[:len(span.Parents)]
	clear(p.covered)
	for leaf := len(span.Parents) - 1; leaf >= 0; leaf-- {
		if p.covered[leaf] {
			continue
		}
		p.members = p.members[:0]
		for row := leaf; row >= 0 && !p.covered[row]; row = span.Parents[row] {
			p.members, p.covered[row] = append(p.members, int32(span.First+row)), true
		}
		slices.Reverse(p.members)
		afterTrunk := p.depths[leaf] + 1 - trunk
		p.path = slices.Grow(p.path[:0], afterTrunk)[:afterTrunk]
		span.PathSlots(p.path, leaf)
		visit()
	}
}

// addTasks covers the members' attention to the chunks from first up to end. The last rows come first, since in
// prefill they have the most to do.
func (p *planner) addTasks(t task, first, end, divided int) {
	for rest := p.members; len(rest) > 0; rest = rest[:len(rest)-int(t.count)] {
		members := rest[max(0, len(rest)-p.taskRows):]
		t.rows, t.count = add(&p.words, members...), int32(len(members))
		oldest, newest := p.rows[members[0]].oldest, p.rows[members[0]].newest
		t.allFrom, t.allTo = oldest, newest
		for _, member := range members {
			row := p.rows[member]
			oldest, newest = min(oldest, row.oldest), max(newest, row.newest)
			t.allFrom, t.allTo = max(t.allFrom, row.oldest), min(t.allTo, row.newest)
		}
		for chunk, next := first, 0; chunk < end; chunk = next {
			next = max(chunk+1, divided)
			t.part = int32(next - divided)
			t.oldest, t.newest = max(oldest, int32(chunk*chunkPositions)), min(newest, int32(next*chunkPositions-1))
			if t.oldest > t.newest { // no row sees anything here, but each still needs its part
				t.oldest, t.newest = int32(chunk*chunkPositions), -1
			}
			p.tasks = append(p.tasks, t)
		}
	}
}
