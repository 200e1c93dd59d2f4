package recycle

import (
	"slices"

	"github.com/specdec/specdec/draft"
)

// A grower builds the tree with the most expected tokens, by always adding the likeliest guess that is left.
type grower struct {
	ballot   ballot
	frontier []draft.Node // the likeliest last
	path     []int32
}

func (g *grower) grow(s *session, r draft.Request) {
	if r.Guesses < 1 || r.Depth < 1 {
		return
	}
	g.frontier, g.path = g.frontier[:0], slices.Grow(g.path[:0], r.Depth)
	for node := draft.Anchor; len(r.Tree.Nodes) < r.Guesses; {
		g.expand(s, r, node)
		if len(g.frontier) == 0 {
			return
		}
		best := g.frontier[len(g.frontier)-1]
		g.frontier = g.frontier[:len(g.frontier)-1]
		if !r.Branch {
			g.frontier = g.frontier[:0]
		}
		node = r.Tree.Add(best.Token, best.Parent, best.Chance)
	}
}

// expand offers a node's children to the frontier, which keeps only as many as the tree has room for.
func (g *grower) expand(s *session, r draft.Request, node int) {
	g.path = g.path[:0]
	for i := node; i != draft.Anchor; i = r.Tree.Nodes[i].Parent {
		g.path = append(g.path, r.Tree.Nodes[i].Token)
	}
	if len(g.path) >= r.Depth {
		return
	}
	g.path = append(g.path, r.Anchor)
	slices.Reverse(g.path)
	reached, room := float32(1), r.Guesses-len(r.Tree.Nodes)
	if node != draft.Anchor {
		reached = r.Tree.Nodes[node].Chance
	}
	for _, c := range g.ballot.hold(s, s.Text(g.path), r.Noise) {
		g.offer(draft.Node{Token: c.token, Parent: node, Chance: reached * c.votes}, room)
	}
}

func (g *grower) offer(guess draft.Node, room int) {
	if len(g.frontier) >= room && guess.Chance <= g.frontier[0].Chance || !(guess.Chance > 0) {
		return
	}
	i := 0
	for i < len(g.frontier) && g.frontier[i].Chance < guess.Chance {
		i++
	}
	if len(g.frontier) < room {
		g.frontier = slices.Insert(g.frontier, i, guess)
		return
	}
	copy(g.frontier, g.frontier[1:i])
	g.frontier[i-1] = guess
}
