package decode

import (
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/grammar"
)

const (
	// forcedRows is how many guesses forced text may add to what the controller allows a drafter.
	forcedRows = 15
	// These are the chances that the target spells forced text in its usual tokens. It may merge the last with what follows.
	forcedChance, openChance = 0.97, 0.7
)

// A guide rebuilds a tree under a grammar. It drops the illegal guesses, and adds the text that is forced after the
// anchor and after each guess.
type guide struct {
	draft.Request
	matcher *grammar.Matcher

	proposed   []draft.Node
	renumbered []int  // each proposed node's index in the new tree
	steps      []step // of the anchor, and then of each new node
}

// A step is the grammar's side of a node.
type step struct {
	state grammar.State
	depth int
	open  bool // it ends forced text, and only the grammar has guessed it
}

// rebuild changes a request's tree, which is well formed and may be empty. The new tree starts with the chain that is
// forced after the anchor, and rebuild returns its length.
func (g *guide) rebuild(request draft.Request, matcher *grammar.Matcher) (forced int) {
	g.Request, g.matcher = request, matcher
	g.proposed, g.renumbered = append(g.proposed[:0], g.Tree.Nodes...), g.renumbered[:0]
	g.Tree.Nodes, g.steps = g.Tree.Nodes[:0], append(g.steps[:0], step{state: matcher.State()})
	g.addForced(draft.Anchor)
	forced = len(g.Tree.Nodes)
	for _, node := range g.proposed {
		// Forced text changes a node's chance, but not its children's chances given it.
		if node.Parent != draft.Anchor {
			if before := g.proposed[node.Parent].Chance; before > 0 {
				node.Chance /= before
			}
			node.Parent = g.renumbered[node.Parent]
		}
		g.renumbered = append(g.renumbered, g.addProposed(node))
	}
	g.Request, g.matcher = draft.Request{}, nil
	return min(forced, len(request.Tree.Nodes))
}

func (g *guide) step(node int) *step { return &g.steps[node-draft.Anchor] }

// addProposed takes a node whose chance is given its parent, and returns its index.
func (g *guide) addProposed(node draft.Node) int {
	if node.Parent == dropped {
		return dropped
	}
	if child, forced := g.Tree.Child(node.Parent, node.Token); forced {
		g.step(child).open = false
		return child
	}
	// A chain has room for one of them, and the drafter knows more than the grammar about what follows forced text.
	if last := len(g.Tree.Nodes) - 1; !g.Branch && g.step(last).open && node.Parent == last-1 {
		if _, legal := g.matcher.Foresee(g.step(node.Parent).state, node.Token); legal {
			g.Tree.Nodes, g.steps = g.Tree.Nodes[:last], g.steps[:len(g.steps)-1]
		}
	}
	child := g.add(node)
	if child != dropped {
		g.addForced(child)
	}
	return child
}

func (g *guide) addForced(parent int) {
	guess := g.matcher.Guess(g.step(parent).state)
	for i, token := range guess.Tokens {
		node, open := draft.Node{Token: token, Parent: parent, Chance: forcedChance}, guess.Open && i == len(guess.Tokens)-1
		if open {
			node.Chance = openChance
		}
		if parent = g.add(node); parent == dropped {
			return
		}
		g.step(parent).open = open
	}
}

// add appends a node if it fits the request and the grammar. One that ends the answer would gain nothing.
func (g *guide) add(node draft.Node) int {
	nodes, from := g.Tree.Nodes, g.step(node.Parent)
	if len(nodes) >= g.Guesses || from.depth >= g.Depth || !g.Branch && node.Parent != len(nodes)-1 {
		return dropped
	}
	state, legal := g.matcher.Foresee(from.state, node.Token)
	if !legal || state.Done() {
		return dropped
	}
	if node.Parent != draft.Anchor {
		node.Chance *= nodes[node.Parent].Chance
	}
	g.steps = append(g.steps, step{state: state, depth: from.depth + 1})
	return g.Tree.Add(node.Token, node.Parent, node.Chance)
}

// constrain puts a member's tree under its grammar, if it has one.
func (l *Loop) constrain(m *member, allowance int) {
	if m.Matcher != nil {
		m.forced = l.speculator.guide.rebuild(l.draftRequest(m, allowance+forcedRows), m.Matcher)
	}
}

// unforced is the tree without its forced chain, which a round would have with no drafter too. The drafter is judged by it.
func (m *member) unforced() *draft.Tree {
	if m.forced == 0 {
		return &m.tree
	}
	m.rest.Nodes = m.rest.Nodes[:0]
	for _, node := range m.tree.Nodes[m.forced:] {
		m.rest.Add(node.Token, max(node.Parent-m.forced, draft.Anchor), node.Chance)
	}
	return &m.rest
}

// guessForced gives forced text to the members for which no drafter is asked, and returns the number of guesses.
// They cost nothing to make and are nearly all right, so no controller weighs them.
func (l *Loop) guessForced() (guesses int) {
	for i := range l.round.members {
		if m := &l.round.members[i]; m.Matcher != nil && m.decodes && !m.asked {
			l.constrain(m, 0)
			m.guesses = min(len(m.tree.Nodes), l.maxRows()-l.round.rows-guesses)
			guesses += m.guesses
		}
	}
	return guesses
}
