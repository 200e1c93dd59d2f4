package recycle

import (
	"math"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/lookup"
)

// These weights, and those of the views, gave the target's tokens the highest likelihood on sample answers.
const (
	novelty    = 0.8  // the votes for a token that nothing foresees
	mostRows   = 4    // beyond which an entry gains no votes
	ownVotes   = 0.5  // times the square of the length, for a match in the text or the hint
	otherVotes = 0.02 // times the cube, for one in an earlier answer, where short matches say little
	// noiseShare is how much of the target's noise counts, since the votes only estimate its logits.
	noiseShare = 0.5
)

// A ballot lets remembered successors and matches vote on the token after a text.
type ballot struct {
	candidates []candidate
	matches    []lookup.Match
	unforeseen float32 // the votes for tokens that are no candidates
}

type candidate struct {
	token int32
	votes float32
}

// hold returns the candidates, each with its share of the votes. They last until the next call.
func (b *ballot) hold(s *session, text []int32, noise draft.Noise) []candidate {
	b.candidates, b.unforeseen = slices.Grow(b.candidates[:0], len(views)*width+lookup.MaxMatches), novelty
	memory := s.memory()
	b.countSuccessors(&memory.successors, recentOf(text))
	b.matches = s.Find(b.matches, text, &memory.history, 1)
	b.countMatches()
	if noise.Temperature > 0 {
		b.addNoise(noise, len(text))
	}
	total := b.unforeseen
	for _, c := range b.candidates {
		total += c.votes
	}
	for i := range b.candidates {
		b.candidates[i].votes /= total
	}
	return b.candidates
}

func (b *ballot) countSuccessors(known *successors, context recent) {
	for _, v := range views {
		e := known.find(v.hash(context))
		if e == nil {
			continue
		}
		votes, left := v.votes*float32(min(e.seen, mostRows)), float32(1)
		for i, share := range e.shares {
			if share > 0 {
				b.vote(e.tokens[i], votes*share)
				left -= share
			}
		}
		b.unforeseen += votes * max(left, 0)
	}
}

func (b *ballot) countMatches() {
	for _, m := range b.matches {
		token, goesOn := m.Token(0)
		if !goesOn {
			continue
		}
		length := float32(m.Length)
		if m.Origin == lookup.Earlier {
			b.vote(token, otherVotes*length*length*length)
		} else {
			b.vote(token, ownVotes*length*length)
		}
	}
}

func (b *ballot) vote(token int32, votes float32) {
	for i := range b.candidates {
		if b.candidates[i].token == token {
			b.candidates[i].votes += votes
			return
		}
	}
	b.candidates = append(b.candidates, candidate{token, votes})
}

// addNoise favours the tokens that the target's noise favours at a position.
func (b *ballot) addNoise(noise draft.Noise, position int) {
	strength := min(noise.Temperature, 1)
	for i := range b.candidates {
		c := &b.candidates[i]
		c.votes *= float32(math.Exp(noiseShare * strength * noise.Gumbel(position, c.token)))
	}
	b.unforeseen *= float32(1 + strength) // The noise lifts the other tokens too.
}
