package control

import "github.com/specdec/specdec/draft"

// odds corrects the chances that a drafter claims by how often such claims came true.
//
// It works on a guess's chance given its parent. Every token of the text settles that for all the children of
// the guess before it, verified or not, so even a round that verifies nothing teaches something.
type odds struct {
	// by whether the parent is the anchor, and by the claim
	tallies [2][len(claimEdges) + 1]tally
	overall tally // stands in for the tallies that know little
}

// A tally counts recent claims, in expected hits, and the hits that came.
type tally struct{ claimed, hits float64 }

func (t *tally) add(claimed, hits float64) {
	const decay = 0.99
	t.claimed, t.hits = t.claimed*decay+claimed, t.hits*decay+hits
}

// ratio is hits over claims, drawn towards what is assumed while there are few.
func (t tally) ratio(assumed float64) float64 {
	const trust = 2
	return (t.hits + trust*assumed) / (t.claimed + trust)
}

var claimEdges = [...]float64{0.03, 0.08, 0.16, 0.3, 0.5, 0.7, 0.85, 0.95}

// claim is the drafter's chance for a node given its parent, or a guess at it.
func claim(nodes []draft.Node, i int) float64 {
	node, parent := nodes[i], float32(1)
	if node.Parent != draft.Anchor {
		parent = nodes[node.Parent].Chance
	}
	switch {
	case node.Chance > 0 && parent > 0:
		return min(1, float64(node.Chance)/float64(parent))
	case node.Parent == i-1:
		return 0.75
	}
	return 0.1
}

func classify(nodes []draft.Node, i int) (level, bin int, claimed float64) {
	claimed = claim(nodes, i)
	for bin < len(claimEdges) && claimed >= claimEdges[bin] {
		bin++
	}
	return min(1, nodes[i].Parent-draft.Anchor), bin, claimed
}

// chances appends each node's chance of being accepted.
func (o *odds) chances(dst []float64, nodes []draft.Node) []float64 {
	for i, node := range nodes {
		level, bin, claimed := classify(nodes, i)
		chance := min(1, claimed*o.tallies[level][bin].ratio(o.overall.ratio(1)))
		if node.Parent != draft.Anchor {
			chance *= dst[node.Parent]
		}
		dst = append(dst, chance)
	}
	return dst
}

// learn compares a tree with the tokens that followed its anchor.
func (o *odds) learn(nodes []draft.Node, tokens []int32) {
	parent := draft.Anchor
	for i, node := range nodes {
		if node.Parent != parent || len(tokens) == 0 {
			continue
		}
		next, found := o.settle(nodes, i, tokens[0])
		if !found {
			return
		}
		parent, tokens = next, tokens[1:]
	}
}

// settle tallies a node and its later siblings, and returns the one that was right.
func (o *odds) settle(nodes []draft.Node, first int, token int32) (right int, found bool) {
	for i := first; i < len(nodes); i++ {
		if nodes[i].Parent != nodes[first].Parent {
			continue
		}
		hits := 0.0
		if nodes[i].Token == token && !found {
			right, found, hits = i, true, 1
		}
		level, bin, claimed := classify(nodes, i)
		o.tallies[level][bin].add(claimed, hits)
		o.overall.add(claimed, hits)
	}
	return right, found
}
