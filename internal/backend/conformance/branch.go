package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

const branchVocabulary, branchSeed, branchPosition = 500, 1<<63 + 7, 41

func branchChecks() (checks []Check) {
	for _, named := range []bool{false, true} {
		checks = append(checks, Check{fmt.Sprintf("Branch/names %t", named), func(r *rig) { r.checkBranch(named) }})
	}
	return checks
}

// A child is a candidate of a Branch.
type child struct {
	pick, token int32
	score       float64
}

func (r *rig) checkBranch(named bool) {
	const cols = backend.MaxBranchWidth
	trees := []backend.BranchTree{
		{Rows: 1, Width: 1, Next: 1}, {Rows: 10, Width: 10, Next: 10}, {Rows: 3, Width: 4},
		{Rows: backend.MaxBranchRows, Width: cols, Next: 16, Temperature: 0.7}, {Rows: 1, Width: 5, Next: 5, Temperature: 10},
		{Rows: 2, Width: 3, Next: 6}, // Its last row is NaN, with ids that no token has.
	}
	var words []int32
	rows, next := 0, 0
	for i := range trees {
		t := &trees[i]
		t.First, t.NextFirst, t.Key = rows, next, sample.PositionKey(branchSeed, branchPosition)
		rows, next, words = rows+t.Rows, next+t.Next, t.Append(words)
	}
	logProbs, scores := r.uniform(rows, cols, -9, -3), r.uniform(rows, 1, -2, 0)
	ids, names := make([]int32, rows*cols), make([]int32, branchVocabulary)
	for i := range ids {
		ids[i] = r.random.Int32N(branchVocabulary)
	}
	logProbs[rows-1], ids[(rows-1)*cols], ids[(rows-1)*cols+1] = poison(1, cols)[0], -1, math.MaxInt32
	for i := range names {
		names[i] = int32(i)
		if named {
			names[i] = int32(3*i + 1)
		}
	}
	column := func() backend.Tensor { return r.ints(make([]int32, next)...) }
	op := backend.Branch{
		Trees: backend.Dense(r.ints(words...).Buffer, len(trees), backend.BranchTreeWords), Vocabulary: branchVocabulary,
		IDs: backend.Dense(r.ints(ids...).Buffer, rows, cols), LogProbs: r.upload(logProbs), Scores: r.upload(scores),
		Picks: column(), Parents: column(), Tokens: column(), NextScores: column(),
	}
	if named {
		op.Names = r.ints(names...)
	}
	r.must(new(backend.BranchRunner).Run(r.Backend, op))

	for _, t := range trees {
		var children []child
		for row := t.First; row < t.First+t.Rows; row++ {
			children = append(children, scoreChildren(t, row, float64(scores[row][0]), widen(logProbs[row][:t.Width]), ids, names)...)
		}
		slices.SortStableFunc(children, func(a, b child) int { return cmp.Compare(b.score, a.score) })
		for i, want := range children[:t.Next] {
			r.checkChild(op, t.NextFirst+i, want)
		}
	}
}

func scoreChildren(t backend.BranchTree, row int, parent float64, logProbs []float64, ids, names []int32) (children []child) {
	var before, after float64
	for i, l := range logProbs {
		pick := row*backend.MaxBranchWidth + i
		token := names[min(max(ids[pick], 0), branchVocabulary-1)]
		noisy := l + float64(t.Temperature)*sample.Gumbel(branchSeed, branchPosition, token)
		before, after, children = before+math.Exp(l), after+math.Exp(noisy), append(children, child{int32(pick), token, noisy})
	}
	for i := range children {
		children[i].score += parent + math.Log(min(before, 1)/after)
	}
	return children
}

func (r *rig) checkChild(op backend.Branch, row int, want child) {
	var got [4]int32
	for i, column := range [...]backend.Tensor{op.Picks, op.Parents, op.Tokens, op.NextScores} {
		words, err := r.ReadInts(column.Slice(row, 1))
		r.must(err)
		got[i] = words[0]
	}
	if parent := want.pick / int32(op.IDs.Cols); [3]int32(got[:3]) != [3]int32{want.pick, parent, want.token} {
		r.failf("row %d has the pick, parent and token %v, but the reference gives %d, %d and %d", row, got[:3], want.pick, parent, want.token)
	}
	if !math.IsNaN(want.score) {
		r.near("scores", table{{math.Float32frombits(uint32(got[3])) - 10}}, [][]float64{{want.score - 10}}, full)
	}
}
