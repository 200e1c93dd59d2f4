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

type pairsArgs struct {
	ids, logProbs, predecessors, successors, noise, children address
	depth, width, rank, keep                                 int32
}

func (d *device) Pairs(op backend.Pairs) {
	d.settle()
	launch(d, pairsKernel, blocks(op.IDs.Rows, 1, 1, backend.MaxPairWidth*warpLanes), pairsArgs{
		addressOf(op.IDs), addressOf(op.LogProbs), addressOf(op.Predecessors), addressOf(op.Successors), addressOf(op.Noise), addressOf(op.Children),
		int32(op.Depth), int32(op.IDs.Cols), int32(op.Successors.Cols), int32(op.Children.Cols),
	})
}
