package backend

import (
	"math"
	"slices"

	"github.com/specdec/specdec/internal/sample"
)

// The limits of one tree in a Branch.
const (
	MaxBranchRows  = 16
	MaxBranchWidth = 32
)

// Branch grows trees by a level. Its rows are their newest nodes, each with its likeliest children from TopK. The
// children with the largest scores in each tree become the next level's rows, best first and ties to the earlier.
//
// A child's score is its parent's plus its log-probability l. At a temperature T, the children share out their
// total probability anew, in proportion to exp(l + T·Gumbel). Devices may round the noise to float32.
type Branch struct {
	Trees         Tensor // a row for each, from BranchTree.Append
	IDs, LogProbs Tensor // dense
	// Names is optional, and has the token of each id. Ids are first brought below Vocabulary, since NaN has no rank.
	Names      Tensor
	Vocabulary int
	Scores     Tensor // a dense column

	// These are dense columns with a row for each child that is kept. Its pick is its place in IDs.
	Picks, Parents, Tokens, NextScores Tensor
}

// A BranchTree is one tree's part of a Branch.
type BranchTree struct {
	First, Rows     int
	Width           int // of the children in each row, those that may be kept
	NextFirst, Next int // Next is at most Rows·Width and MaxBranchRows.
	Temperature     float32
	Key             uint64 // the sample.PositionKey of the children
}

// BranchTreeWords is the number of columns in Branch.Trees.
const BranchTreeWords = 8

// Append adds the tree's row to words.
func (t BranchTree) Append(words []int32) []int32 {
	words = append(words, int32(t.First), int32(t.Rows), int32(t.Width), int32(t.NextFirst), int32(t.Next))
	return AppendNoise(words, t.Temperature, t.Key)
}

func branchTreeOf(w []int32) BranchTree {
	return BranchTree{
		int(w[0]), int(w[1]), int(w[2]), int(w[3]), int(w[4]),
		math.Float32frombits(uint32(w[5])), uint64(uint32(w[6])) | uint64(w[7])<<32,
	}
}

// A Brancher runs a Branch where its tensors lie, so that the host need not wait between levels.
type Brancher interface{ Branch(Branch) }

// A BranchRunner holds scratch memory.
type BranchRunner struct{ out [4 * MaxBranchRows]int32 }

// Run runs op on a Brancher, and for any other device on the host.
func (r *BranchRunner) Run(device Backend, op Branch) (err error) {
	if own, ok := device.(Brancher); ok {
		own.Branch(op)
		return nil
	}
	var in [5][]int32
	for i, t := range [...]Tensor{op.Trees, op.IDs, op.LogProbs, op.Names, op.Scores} {
		if t.Exists() {
			if in[i], err = device.ReadInts(t); err != nil {
				return err
			}
		}
	}
	level := hostLevel{op, in[1], in[2], in[3], in[4]}
	for words := range slices.Chunk(in[0], BranchTreeWords) {
		level.grow(device, branchTreeOf(words), r.out[:])
	}
	return nil
}

// A hostLevel is a Branch with its inputs at hand. Floats are in their bits.
type hostLevel struct {
	Branch
	ids, logProbs, names, scores []int32
}

func (l hostLevel) grow(device Backend, t BranchTree, out []int32) {
	var room [MaxBranchRows * MaxBranchWidth]float32
	scores := room[:t.Rows*t.Width]
	for row := range t.Rows {
		l.score(scores[row*t.Width:][:t.Width], t, t.First+row)
	}
	for i := range t.Next {
		best := slices.Index(scores, slices.Max(scores))
		parent := t.First + best/t.Width
		pick := parent*l.IDs.Cols + best%t.Width
		out[i], out[t.Next+i], out[2*t.Next+i] = int32(pick), int32(parent), l.token(pick)
		out[3*t.Next+i], scores[best] = int32(math.Float32bits(scores[best])), float32(math.Inf(-1))
	}
	for i, column := range [...]Tensor{l.Picks, l.Parents, l.Tokens, l.NextScores} {
		device.WriteInts(column.Slice(t.NextFirst, t.Next), out[i*t.Next:][:t.Next])
	}
}

func (l hostLevel) token(pick int) int32 {
	id := min(max(l.ids[pick], 0), int32(l.Vocabulary-1))
	if l.names != nil {
		return l.names[id]
	}
	return id
}

func (l hostLevel) score(scores []float32, t BranchTree, row int) {
	first, shift := row*l.IDs.Cols, math.Float32frombits(uint32(l.scores[row]))
	for i := range scores {
		scores[i] = math.Float32frombits(uint32(l.logProbs[first+i]))
	}
	if t.Temperature > 0 {
		shift += float32(min(sample.LogSumExp(scores), 0))
		for i := range scores {
			scores[i] += t.Temperature * float32(sample.KeyedGumbel(t.Key, l.token(first+i)))
		}
		shift -= float32(sample.LogSumExp(scores))
	}
	for i := range scores {
		if scores[i] += shift; !(scores[i] > -math.MaxFloat32) {
			scores[i] = -math.MaxFloat32 // Less than that marks a child that is taken.
		}
	}
}
