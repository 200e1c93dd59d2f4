package ngram

import (
	"cmp"
	"slices"

	"github.com/specdec/specdec/draft"
)

// A merger joins a lookup's chain to another drafter's tree.
type merger struct {
	all    draft.Tree
	order  []int // of all's nodes, likeliest first
	places []int // the inverse of order
}

// merge mixes the two drafters' chances step by step along the chain, and keeps the likeliest nodes.
func (m *merger) merge(r draft.Request, chain []draft.Node) {
	if len(chain) == 0 {
		return
	}
	m.all.Nodes = append(m.all.Nodes[:0], r.Tree.Nodes...)
	toSteps(m.all.Nodes)
	toSteps(chain)
	parent := draft.Anchor
	for _, guess := range chain {
		parent = m.favour(parent, guess.Token, guess.Chance)
	}
	toPaths(m.all.Nodes)
	m.keepLikeliest(r)
}

// extend hangs a chain on a leaf, and keeps the likeliest nodes.
func (m *merger) extend(r draft.Request, leaf int, chain []draft.Node) {
	if len(chain) == 0 {
		return
	}
	m.all.Nodes = append(m.all.Nodes[:0], r.Tree.Nodes...)
	toSteps(m.all.Nodes)
	toSteps(chain)
	for _, guess := range chain {
		leaf = m.all.Add(guess.Token, leaf, guess.Chance)
	}
	toPaths(m.all.Nodes)
	m.keepLikeliest(r)
}

// favour moves a share of the chances among a node's children to the lookup's token, and returns its node.
func (m *merger) favour(parent int, token int32, chance float32) int {
	share := chance * chance // a drafter has seen the text too, so only a sure match should move it
	child, ok := m.all.Child(parent, token)
	if !ok {
		child = m.all.Add(token, parent, 0)
	}
	for i := parent + 1; i < len(m.all.Nodes); i++ {
		if m.all.Nodes[i].Parent == parent {
			m.all.Nodes[i].Chance *= 1 - share
		}
	}
	m.all.Nodes[child].Chance = min(m.all.Nodes[child].Chance+share, 1)
	return child
}

func (m *merger) keepLikeliest(r draft.Request) {
	nodes := m.all.Nodes
	m.order, m.places = m.order[:0], m.places[:0]
	for i := range nodes {
		m.order, m.places = append(m.order, i), append(m.places, 0)
	}
	// A child is no likelier than its parent, so a stable sort leaves it behind.
	slices.SortStableFunc(m.order, func(a, b int) int { return cmp.Compare(nodes[b].Chance, nodes[a].Chance) })
	r.Tree.Nodes = r.Tree.Nodes[:0]
	for _, i := range m.order[:min(len(nodes), r.Guesses)] {
		n := nodes[i]
		if n.Parent != draft.Anchor {
			n.Parent = m.places[n.Parent]
		}
		m.places[i] = r.Tree.Add(n.Token, n.Parent, n.Chance)
	}
}

// toSteps makes each chance conditional on the node's parent. An unknown one counts as even.
func toSteps(nodes []draft.Node) {
	for i := len(nodes) - 1; i >= 0; i-- {
		n := &nodes[i]
		if n.Parent != draft.Anchor {
			n.Chance /= nodes[n.Parent].Chance
		}
		n.Chance = min(n.Chance, 1)
		if !(n.Chance > 0) {
			n.Chance = 0.5
		}
	}
}

// toPaths undoes toSteps.
func toPaths(nodes []draft.Node) {
	for i, n := range nodes {
		if n.Parent != draft.Anchor {
			nodes[i].Chance *= nodes[n.Parent].Chance
		}
	}
}

func isTree(nodes []draft.Node) bool {
	for i, n := range nodes {
		if n.Parent < draft.Anchor || n.Parent >= i {
			return false
		}
	}
	return true
}

// likeliestLeaf follows each node's first child to the end. It returns the anchor for an empty tree.
func likeliestLeaf(tree *draft.Tree) int {
	leaf := draft.Anchor
	for i, n := range tree.Nodes {
		if n.Parent == leaf {
			leaf = i
		}
	}
	return leaf
}
