package cuda

import (
	"math"
	"math/bits"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

const (
	// These two decide the order of a row's sums; see attention.cuh.
	chunkPositions, segmentChunks = 128, 8
	// A span of more rows fills the card without dividing a short history among blocks.
	mostDividedRows = 128
)

// These were chosen by measuring an H200, and change no result.
const (
	// With fewer chunks than these for each block, single chunks keep the card busiest. With more, whole segments
	// win although they leave some of it idle, since they have far fewer parts to write and merge.
	fewNarrowChunks, fewWideChunks = 3, 2
	// Dividing the last segments by chunk gains nothing if the pass then has more parts than this.
	mostPartsByChunk = 2048
	// Tensor cores take this many queries at once.
	fewestQueries = 16
	// The wide kernel is slow to start, so it needs many queries and a long history.
	mostNarrowQueries, shortestWideSpan = 16, 2048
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
	part, opens, _, _    int32
}

// A planner divides attention into tasks, each some rows and a run of chunks.
//
// Where all of a span's rows agree on what stands at each position, any of them can share a task. In the chunks
// where a tree branches, only rows on one path can, and the task lists that path's slots. So tensor cores always
// meet a row's keys in the order of their positions.
type planner struct {
	multiprocessors int

	tableKey
	words    words
	rows     []plannedRow
	tasks    []task
	parts    int
	taskRows int // This is the most rows in a task.
	share    int // A block can take this many chunks and still end with the others.
	// This much more work goes to blocks of whole segments. The rest is divided by chunk.
	segmentWork int

	runs          []chunkRun
	depths        []int
	members, path []int32
	covered       []bool
}

// A chunkRun is the chunks from first up to end, which make one part of a row's result.
type chunkRun struct {
	first, end int
	opens      bool // No earlier run has a chunk of its first segment.
}

// A plannedGrid is what a plan asks of the launch.
type plannedGrid struct {
	tasks, parts int
	wide         bool // The tasks are for the wide kernel.
}

// plan lays out the tasks, last first, and then the rows and the lists that both refer to. Empty tasks round their
// number up, since a new number means new graphs. The plan's address is that of the rows.
func (p *planner) plan(w *words, spans []backend.Span, want tableKey) (grid plannedGrid) {
	p.tableKey, p.words, p.rows, p.tasks, p.parts = want, p.words[:0], p.rows[:0], p.tasks[:0], 0
	for range want.rows {
		p.rows = append(p.rows, plannedRow{slot: -1})
	}
	add(&p.words, p.rows...)
	if want.group > 0 {
		grid.wide = p.sizeTasks(spans)
	}
	for _, span := range spans {
		p.planSpan(span)
	}
	copy(bytesOf(p.words...), bytesOf(p.rows...))
	if len(p.tasks) > 0 {
		grid.tasks = paddedTasks(len(p.tasks))
	}
	for range grid.tasks - len(p.tasks) {
		add(w, task{})
	}
	slices.Reverse(p.tasks)
	add(w, p.tasks...)
	*w = append(*w, p.words...)
	grid.parts = p.parts
	return grid
}

// sizeTasks decides how much a block takes, and reports whether the pass is one for the wide kernel.
func (p *planner) sizeTasks(spans []backend.Span) (wide bool) {
	_, queries, _ := attendKernel(p.dim)
	p.taskRows = queries / p.group
	work, blocks, fewChunks := p.countWork(spans), 2*p.multiprocessors, fewNarrowChunks
	leastWideWork := blocks * 5 / 4
	if p.dim <= 64 { // Small heads leave the other kernel less to do, and more of its blocks run at once.
		leastWideWork = blocks * 3
	}
	narrowQueries := mostNarrowQueries
	if p.dim > 128 { // With such heads the wide kernel has no idle team.
		narrowQueries = queries
	}
	isWide := func(span backend.Span) bool {
		return len(span.Parents)*p.group > narrowQueries && span.Length+len(span.Parents) >= shortestWideSpan
	}
	wide = p.wideFits && work > leastWideWork && slices.ContainsFunc(spans, isWide)
	if wide {
		p.taskRows = wideQueries / p.group
		work, blocks, fewChunks = p.countWork(spans), p.multiprocessors, fewWideChunks
	}
	// A short history leaves most of the card idle, and fewer queries take a block less time.
	for !wide && 2*work <= blocks && p.taskRows*p.group >= 2*fewestQueries && p.taskRows > 1 {
		p.taskRows /= 2
		work = p.countWork(spans)
	}
	p.share, p.segmentWork = max(1, work/blocks), math.MaxInt
	if work > blocks { // A longer first run may save a second wave of blocks.
		p.share = max(p.share, 2)
	}
	if wide || p.share >= fewChunks {
		p.share = max(p.share, segmentChunks)
	}
	// A few more segments than the card runs at once would take as long as the card full of them.
	wave := blocks * segmentChunks
	if work > wave && work%wave < fewChunks*blocks {
		p.segmentWork = work - work%wave
	}
	return wide
}

// countWork adds up the chunks of all blocks.
func (p *planner) countWork(spans []backend.Span) (work int) {
	for _, span := range spans {
		seen := span.Length + len(span.Parents)/2 - max(0, span.HiddenTo-span.HiddenFrom)
		if p.window > 0 {
			seen = min(seen, p.window)
		}
		work += (seen/chunkPositions + 1) * p.blocksPerRun(span)
	}
	return work
}

func (p *planner) blocksPerRun(span backend.Span) int {
	return ceilDiv(len(span.Parents), p.taskRows) * p.keyHeads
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
	if p.group == 0 {
		return
	}

	first, end := int(rows[0].oldest)/chunkPositions, (span.Length+slices.Max(p.depths))/chunkPositions+1
	branching := end
	if trunk < len(rows) {
		branching = (span.Length + trunk) / chunkPositions
	}
	p.cutRuns(span, first, branching, end)
	for i := range rows {
		rows[i].firstPart, rows[i].parts = int32(p.parts), int32(len(p.runs))
		p.parts += len(p.runs)
	}

	base := task{pages: pages, length: int32(span.Length), direct: int32(span.Length + trunk), hiddenFrom: int32(span.HiddenFrom), hiddenTo: int32(span.HiddenTo)}
	if span.HiddenTo <= span.HiddenFrom {
		base.hiddenFrom, base.hiddenTo = 0, 0
	}
	p.members = p.members[:0]
	for i := range rows {
		p.members = append(p.members, int32(span.First+i))
	}
	p.addTasks(base, first, branching)
	if branching < end {
		p.eachPath(span, trunk, func() {
			base.path = add(&p.words, p.path...)
			p.addTasks(base, branching, end)
		})
	}
}

// cutRuns divides a span's chunks in one of the ways that keep the order of their folds. A run is one chunk, or
// the start of a segment. The first run may also be several segments, if no later run shares its last one.
func (p *planner) cutRuns(span backend.Span, first, branching, end int) {
	share := p.share
	if len(span.Parents) > mostDividedRows {
		share = max(share, 2*segmentChunks) + ceilDiv(len(span.Parents), chunkPositions)
	}
	leading := min(first+share, branching)
	if leading < end {
		leading -= leading % segmentChunks
	}
	p.runs = p.runs[:0]
	lastSegment, blocks := -1, p.blocksPerRun(span)
	for chunk, next := first, 0; chunk < end; chunk = next {
		next = max(chunk+1, leading)
		partsByChunk := p.parts + len(span.Parents)*(len(p.runs)+end-chunk)
		byChunk := p.segmentWork < segmentChunks*blocks && partsByChunk <= mostPartsByChunk
		if chunk == first || chunk%segmentChunks == 0 && !byChunk {
			next = max(next, min(chunk+share, roundUp(chunk+1, segmentChunks), branching))
		}
		if chunk*chunkPositions >= span.HiddenFrom && next*chunkPositions <= span.HiddenTo {
			continue
		}
		p.runs = append(p.runs, chunkRun{chunk, next, chunk/segmentChunks != lastSegment})
		lastSegment, p.segmentWork = (next-1)/segmentChunks, p.segmentWork-(next-chunk)*blocks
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
	p.covered = resized(p.covered, len(span.Parents))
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
		p.path = resized(p.path, p.depths[leaf]+1-trunk)
		span.PathSlots(p.path, leaf)
		visit()
	}
}

// addTasks covers the members' attention to the runs that start from first up to end. Tasks with the same keys are
// neighbours, so that they run together and memory delivers those keys once.
func (p *planner) addTasks(t task, first, end int) {
	members := add(&p.words, p.members...)
	for part, r := range p.runs {
		if r.first < first || r.first >= end {
			continue
		}
		t.part, t.opens = int32(part), flag(r.opens)
		// The last rows come first, since in prefill they have the most to do.
		for to := len(p.members); to > 0; to -= p.taskRows {
			from := max(0, to-p.taskRows)
			t.rows, t.count = members+int32(from), int32(to-from)
			p.addTask(t, p.members[from:to], r)
		}
	}
}

// addTask narrows a run to the positions that the members see.
func (p *planner) addTask(t task, members []int32, r chunkRun) {
	oldest, newest := p.rows[members[0]].oldest, p.rows[members[0]].newest
	t.allFrom, t.allTo = oldest, newest
	for _, member := range members {
		row := &p.rows[member]
		oldest, newest = min(oldest, row.oldest), max(newest, row.newest)
		t.allFrom, t.allTo = max(t.allFrom, row.oldest), min(t.allTo, row.newest)
	}
	t.oldest, t.newest = max(oldest, int32(r.first*chunkPositions)), min(newest, int32(r.end*chunkPositions-1))
	if t.oldest > t.newest { // No row sees anything here, but each still needs its part.
		t.oldest, t.newest = int32(r.first*chunkPositions), -1
	}
	p.tasks = append(p.tasks, t)
}
