package lattice

import (
	"slices"

	"github.com/specdec/specdec/draft"
)

// Children gives the choices after a parent, likeliest first, or none. The parent has some rank among its siblings
// and some depth. The anchor comes first, with depth 0 and Next 0. The choices must last while the tree grows.
type Children func(parent Choice, rank, depth int) []Choice

// A Grower makes trees. It holds scratch memory.
type Grower struct{ frontier []prefix }

// A prefix is a node that may join the tree: a parent, followed by the choice of some rank.
type prefix struct {
	choices              []Choice
	parent, depth, rank  int
	parentChance, chance float64
}

// Grow fills the request's tree with the likeliest prefixes, best first. A prefix is never likelier than its parent
// or its elder sibling, so it can wait outside the frontier until that one has joined.
func (g *Grower) Grow(r draft.Request, children Children) {
	g.frontier = g.frontier[:0]
	g.offer(prefix{choices: children(Choice{Token: r.Anchor}, 0, 0), parent: draft.Anchor, depth: 1, parentChance: 1})
	for len(g.frontier) > 0 && len(r.Tree.Nodes) < r.Guesses {
		best := g.frontier[len(g.frontier)-1]
		g.frontier = g.frontier[:len(g.frontier)-1]
		choice := best.choices[best.rank]
		node := r.Tree.Add(choice.Token, best.parent, float32(best.chance))
		if best.depth < r.Depth && len(r.Tree.Nodes) < r.Guesses {
			g.offer(prefix{choices: children(choice, best.rank, best.depth), parent: node, depth: best.depth + 1, parentChance: best.chance})
		}
		if r.Branch {
			best.rank++
			g.offer(best)
		}
	}
}

// offer puts a prefix in the frontier, if it has a choice. The frontier is sorted, with the likeliest last.
func (g *Grower) offer(p prefix) {
	if p.rank >= len(p.choices) {
		return
	}
	p.chance = p.parentChance * p.choices[p.rank].Chance
	i := len(g.frontier)
	for i > 0 && g.frontier[i-1].chance >= p.chance {
		i--
	}
	g.frontier = slices.Insert(g.frontier, i, p)
}
