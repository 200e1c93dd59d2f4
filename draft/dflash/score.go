package dflash

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
)

// Score implements draft.Scorer, with one pass.
func (s *session) Score(ctx context.Context, text []int32, visit func([]float32)) error {
	d := s.drafter
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.closed || d.closed {
		return fmt.Errorf("%s: %w", d.name, check.ErrClosed)
	}
	depth := min(len(text)-1, d.config.guesses())
	if unknown := slices.IndexFunc(text, func(token int32) bool { return token < 0 || int(token) >= d.config.Vocabulary }); unknown >= 0 {
		depth = min(depth, unknown) // It has no embedding for the target's padding.
	}
	if depth < 1 {
		return nil
	}
	d.jobs = append(d.jobs[:0], job{Request: draft.Request{Anchor: text[0]}, depth: depth})
	d.sessions = append(d.sessions[:0], s)
	err := d.prepareBlocks()
	if err == nil {
		err = d.pass.Try(func() error { return s.score(text[:depth], visit) })
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	return nil
}

// score takes the token before each position.
func (s *session) score(previous []int32, visit func([]float32)) error {
	d := s.drafter
	hidden, err := d.denoise()
	if err != nil {
		return err
	}
	logits, err := d.vocabulary.logits(&d.pass, hidden)
	if err != nil {
		return err
	}
	shortlisted := d.shortlist != nil && d.shortlist.suits(s, previous[0])
	scores := make([]float32, d.target.Vocabulary)
	for depth := range previous {
		mark := d.pass.Mark()
		if err := d.scoreRow(scores, depth, previous[depth], hidden.Slice(depth, 1), logits.Slice(depth, 1)); err != nil {
			return err
		}
		d.pass.Release(mark)
		if shortlisted {
			keepOnly(scores, d.shortlist.size, s.rare.recent)
		}
		visit(scores)
	}
	return nil
}

// scoreRow applies the heads to one position's logits, and numbers the result as the target does.
func (d *Drafter) scoreRow(scores []float32, depth int, previous int32, hidden, logits backend.Tensor) error {
	p, h := &d.pass, d.heads
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
	before := p.Ints([]int32{previous})
	if h.markov != nil {
		if err := h.markov.addBias(p, logits, hidden, p.LookUp(h.markov.w1, before), depth); err != nil {
			return err
		}
	}
	if h.selector != nil {
		best, err := d.vocabulary.best(p, logits, h.selector.width)
		if err == nil {
			err = h.selector.rescore(p, best, hidden, before)
		}
		if err != nil {
			return err
		}
		for i, token := range best.Tokens {
			scores[token] = best.LogProbs[i]
		}
		return nil
	}
	values, err := p.Read(logits)
	if d.vocabulary.Tokens == nil {
		copy(scores, values)
		return err
	}
	for i, value := range values {
		scores[d.vocabulary.Tokens[i]] = value
	}
	return err
}

// keepOnly rules out all but the first tokens and some rare ones.
func keepOnly(scores []float32, common int, rare []int32) {
	kept := make([]float32, len(rare))
	for i, token := range rare {
		kept[i] = scores[token]
	}
	for i := common; i < len(scores); i++ {
		scores[i] = float32(math.Inf(-1))
	}
	for i, token := range rare {
		scores[token] = kept[i]
	}
}

// shortlisted is the most tokens that a guess is chosen among, or 0 for all.
func (d *Drafter) shortlisted() int {
	switch {
	case d.vocabulary.Tokens != nil:
		return len(d.vocabulary.Tokens)
	case d.shortlist != nil:
		return d.shortlist.size + rareSlots
	}
	return 0
}
