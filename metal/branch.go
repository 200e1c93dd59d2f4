package metal

import "github.com/specdec/specdec/internal/backend"

var _ backend.Brancher = (*device)(nil)

type branchArguments struct {
	trees, ids, logProbs, names, scores address
	picks, parents, tokens, nextScores  address
	cols, vocabulary                    int32
}

func (d *device) Branch(op backend.Branch) {
	launch(d, "branch_trees", eachSimdgroup(op.Trees.Rows, 1), branchArguments{
		trees: d.start(op.Trees), ids: d.start(op.IDs), logProbs: d.start(op.LogProbs), names: d.start(op.Names), scores: d.start(op.Scores),
		picks: d.start(op.Picks), parents: d.start(op.Parents), tokens: d.start(op.Tokens), nextScores: d.start(op.NextScores),
		cols: int32(op.IDs.Cols), vocabulary: int32(op.Vocabulary),
	})
}
