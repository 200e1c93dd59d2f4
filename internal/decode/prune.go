package decode

import (
	"fmt"

	"github.com/specdec/specdec/draft"
)

// dropped stands for a node that is no longer in its tree.
const dropped = draft.Anchor - 1

// A pruner holds scratch memory, by node.
type pruner struct{ depths, renumbered []int }

// prune drops the nodes that a request does not allow, and tokens from a drafter's padded vocabulary.
func (s *pruner) prune(request draft.Request, vocabulary int) error {
	nodes := request.Tree.Nodes
	kept := nodes[:0]
	s.depths, s.renumbered = s.depths[:0], s.renumbered[:0]
	for i, node := range nodes {
		if node.Parent < draft.Anchor || node.Parent >= i {
			return fmt.Errorf("guess %d has parent %d, which is neither draft.Anchor nor an earlier guess", i, node.Parent)
		}
		depth := 1
		if node.Parent != draft.Anchor {
			depth, node.Parent = s.depths[node.Parent]+1, s.renumbered[node.Parent]
		}
		index := dropped
		if node.Parent != dropped && node.Token >= 0 && int(node.Token) < vocabulary &&
			depth <= request.Depth && len(kept) < request.Guesses && (request.Branch || node.Parent == len(kept)-1) {
			index, kept = len(kept), append(kept, node)
		}
		s.depths, s.renumbered = append(s.depths, depth), append(s.renumbered, index)
	}
	request.Tree.Nodes = kept
	return nil
}
