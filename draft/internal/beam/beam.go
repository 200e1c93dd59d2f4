// Package beam grows the trees of many requests together, a level at a time, for drafters whose guesses depend on the
// guesses before them. The shape of every level is known from the start and the device picks its nodes, so the host
// queues all levels and then reads their results once. On a CPU, where reading costs nothing, Narrow can shrink them.
//
// As in EAGLE-2 (arXiv 2406.16858), each level expands the likeliest nodes of the last, and the tree is the
// likeliest of all that were seen.
package beam

import (
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/lattice"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/sample"
)

// MaxLanes is the most nodes of a tree that one level expands, and the most children that greedy decoding gives each.
const MaxLanes = 10

// A Beam serves one drafter. A draft calls Plan, then within one pass Start, Branch for each level, and Finish.
type Beam struct {
	Tables *vocab.Tables
	// Confident is whether the drafter fills each level's Confidence.
	Confident bool
	// Span is how many levels in turn read one tensor, which has a row for each of them and each request.
	Span   int
	Levels []Level

	requests []draft.Request
	width    int            // the most children of any row
	results  backend.Tensor // a column with all that the host reads
	words    []int32
	choices  []lattice.Choice
	grower   lattice.Grower
	trial    draft.Tree
	needed   []int // lanes, by request
	runner   backend.BranchRunner
}

// A Level is the nodes of one depth that get children. The first has the anchors.
type Level struct {
	Rows int
	Runs []Run // by request
	// Tokens is a column. So is Parents, which has rows of the level before.
	Tokens, Parents backend.Tensor
	// Places is a column with a row number for each node: its request times the Beam's Span, plus its level within that span.
	Places backend.Tensor
	// Confidence is a column of logits, each for the chance that the row's best child is right in greedy decoding.
	Confidence backend.Tensor

	trees, scores, picks, ids, logProbs backend.Tensor
}

// A Run is a request's rows in a level. It is empty once the tree is deep enough.
type Run struct{ First, Rows int }

// Plan shapes the levels. It borrows the requests, whose depths must be from 1 to their numbers of guesses.
func (b *Beam) Plan(requests []draft.Request) {
	b.requests, b.width = requests, 0
	depth := 0
	for _, r := range requests {
		depth, b.width = max(depth, r.Depth), max(b.width, b.widthOf(r))
	}
	b.Levels = slices.Grow(b.Levels[:0], depth)[:depth]
	for l := range b.Levels {
		b.shape(l, b.lanes)
	}
}

func (b *Beam) shape(l int, lanes func(request, level int) int) {
	level := &b.Levels[l]
	level.Runs, level.Rows = level.Runs[:0], 0
	for i := range b.requests {
		run := Run{level.Rows, lanes(i, l)}
		level.Runs, level.Rows = append(level.Runs, run), level.Rows+run.Rows
	}
}

func (b *Beam) widthOf(r draft.Request) int {
	if r.Noise.Temperature > 0 {
		return min(lattice.Width(r), b.Tables.Size)
	}
	return min(lattice.Width(r), b.Tables.Size, MaxLanes)
}

func (b *Beam) lanes(request, level int) int {
	const nodesPerLane = 3 // A small tree has few inner nodes at any one depth.
	switch r := b.requests[request]; {
	case level >= r.Depth:
		return 0
	case level == 0:
		return 1
	case !r.Branch:
		return b.Levels[level-1].Runs[request].Rows
	default:
		children := b.Levels[level-1].Runs[request].Rows * b.widthOf(r)
		return min(MaxLanes, (r.Guesses+nodesPerLane-1)/nodesPerLane, r.Guesses-level, children)
	}
}

// Start gives the levels their tensors, which last for the pass.
func (b *Beam) Start(p *layers.Pass) {
	count, rows := len(b.requests), 0
	b.words = b.words[:0]
	for _, r := range b.requests {
		b.words = append(b.words, min(r.Anchor, int32(b.Tables.Known-1)))
	}
	b.words = append(b.words, make([]int32, count)...) // An anchor's score is 0.
	for l, level := range b.Levels {
		rows += level.Rows
		b.describe(l)
	}
	given := p.Ints(b.words)
	b.results = p.New(rows*(2*b.width+2), 1)
	free := b.results
	anchors, scores := take(&given, count, 1), take(&given, count, 1)
	for l := range b.Levels {
		level := &b.Levels[l]
		level.ids, level.logProbs = take(&free, level.Rows, b.width), take(&free, level.Rows, b.width)
		level.picks, level.Confidence = take(&free, level.Rows, 1), take(&free, level.Rows, 1)
		level.Tokens, level.scores, level.Places = anchors, scores, take(&given, level.Rows, 1)
		if l > 0 {
			level.trees = take(&given, count, backend.BranchTreeWords)
			level.Tokens, level.Parents, level.scores = p.New(level.Rows, 1), p.New(level.Rows, 1), p.New(level.Rows, 1)
		}
	}
}

// describe adds a level's places, and the words by which the device picks its nodes.
func (b *Beam) describe(l int) {
	for i, run := range b.Levels[l].Runs {
		for range run.Rows {
			b.words = append(b.words, int32(i*b.Span+l%max(b.Span, 1)))
		}
	}
	if l == 0 {
		return
	}
	for i, r := range b.requests {
		from, to := b.Levels[l-1].Runs[i], b.Levels[l].Runs[i]
		b.words = backend.BranchTree{
			First: from.First, Rows: from.Rows, Width: b.widthOf(r), NextFirst: to.First, Next: to.Rows,
			Temperature: float32(min(r.Noise.Temperature, lattice.Hottest)), Key: sample.PositionKey(r.Noise.Seed, r.Position+l),
		}.Append(b.words)
	}
}

// take cuts a dense tensor from the start of a column.
func take(column *backend.Tensor, rows, cols int) backend.Tensor {
	t := column.Slice(0, rows*cols).Reshape(cols)
	*column = column.Slice(rows*cols, column.Rows-rows*cols)
	return t
}

// Branch takes the logits after a level's nodes, and picks the next level's.
func (b *Beam) Branch(p *layers.Pass, l int, logits backend.Tensor) error {
	level := &b.Levels[l]
	p.TopK(backend.TopK{IDs: level.ids, LogProbs: level.logProbs, Logits: logits, Scale: 1})
	if l+1 == len(b.Levels) {
		return nil
	}
	return b.pick(p, l+1)
}

func (b *Beam) pick(p *layers.Pass, l int) error {
	level, next := &b.Levels[l-1], &b.Levels[l]
	return b.runner.Run(p.Backend, backend.Branch{
		Trees: next.trees, IDs: level.ids, LogProbs: level.logProbs, Names: b.Tables.Names, Vocabulary: b.Tables.Size, Scores: level.scores,
		Picks: next.picks, Parents: next.Parents, Tokens: next.Tokens, NextScores: next.scores,
	})
}

// Force is Branch for chains of one depth whose next tokens are given, one for each.
func (b *Beam) Force(p *layers.Pass, l int, tokens ...int32) {
	if l+1 == len(b.Levels) {
		return
	}
	b.words = b.words[:0]
	for _, token := range tokens {
		b.words = append(b.words, min(token, int32(b.Tables.Known-1)))
	}
	p.WriteInts(b.Levels[l+1].Tokens, b.words)
	for row := range b.words {
		b.words[row] = int32(row)
	}
	p.WriteInts(b.Levels[l+1].Parents, b.words)
}
