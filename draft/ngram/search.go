package ngram

import (
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/lookup"
)

// A search follows matches forward. They vote for each next token, and part ways where they disagree.
type search struct {
	matches  []lookup.Match
	frontier []branch
}

// A branch is a guess that may join the tree, with the matches that lead to it.
type branch struct {
	draft.Node
	depth  int
	voters uint64 // a bit for each match
}

// grow fills the request's tree, likeliest guess first.
func (s *search) grow(r draft.Request) {
	s.frontier = s.frontier[:0]
	s.vote(draft.Anchor, branch{Node: draft.Node{Chance: 1}, voters: 1<<len(s.matches) - 1})
	for len(s.frontier) > 0 && len(r.Tree.Nodes) < r.Guesses {
		i := s.likeliest()
		best := s.frontier[i]
		s.frontier = slices.Delete(s.frontier, i, i+1)
		if !r.Branch {
			s.frontier = s.frontier[:0]
		}
		node := r.Tree.Add(best.Token, best.Parent, best.Chance)
		if best.depth < r.Depth {
			s.vote(node, best)
		}
	}
}

func (s *search) likeliest() int {
	best := 0
	for i, b := range s.frontier {
		if b.Chance > s.frontier[best].Chance {
			best = i
		}
	}
	return best
}

// vote adds a node's children to the frontier.
func (s *search) vote(node int, parent branch) {
	first, total := len(s.frontier), float32(novelty)
	for i, m := range s.matches {
		token, goesOn := m.Token(parent.depth)
		if !goesOn || parent.voters>>i&1 == 0 {
			continue
		}
		child := first + slices.IndexFunc(s.frontier[first:], func(b branch) bool { return b.Token == token })
		if child < first {
			child = len(s.frontier)
			s.frontier = append(s.frontier, branch{Node: draft.Node{Token: token, Parent: node}, depth: parent.depth + 1})
		}
		votes := weight(m.Length + parent.depth)
		s.frontier[child].Chance += votes
		s.frontier[child].voters |= 1 << i
		total += votes
	}
	for i := first; i < len(s.frontier); i++ {
		s.frontier[i].Chance *= parent.Chance / total
	}
}

// novelty is the votes for a token that no match foresees. With it, chances add up to the measured acceptance.
const novelty = 2

// weight is the votes of a match of some length.
func weight(length int) float32 { return float32(min(length, lookup.LongestMatch)) }
