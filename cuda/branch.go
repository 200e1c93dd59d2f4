package cuda

import "github.com/specdec/specdec/internal/backend"

var _ backend.Brancher = (*device)(nil)

type branchArgs struct {
	trees, ids, logProbs, names, scores address
	picks, parents, tokens, nextScores  address
	cols, vocabulary                    int32
}

func (d *device) Branch(op backend.Branch) {
	d.settle()
	launch(d, branchKernel, blocks(op.Trees.Rows, 1, 1, warpLanes), branchArgs{
		addressOf(op.Trees), addressOf(op.IDs), addressOf(op.LogProbs), addressOf(op.Names), addressOf(op.Scores),
		addressOf(op.Picks), addressOf(op.Parents), addressOf(op.Tokens), addressOf(op.NextScores),
		int32(op.IDs.Cols), int32(op.Vocabulary),
	})
}
