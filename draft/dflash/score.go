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
	request := draft.Request{Anchor: text[0], Guesses: depth, Depth: depth}
	d.jobs = append(d.jobs[:0], job{Request: request, depth: depth, rare: d.shortlist.rareOf(s, text[0])})
	d.sessions = append(d.sessions[:0], s)
	err := d.prepareBlocks()
	if err == nil {
		err = d.pass.Try(func() error { return s.score(text[:depth+1], visit) })
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	return nil
}

func (s *session) score(text []int32, visit func([]float32)) error {
	d := s.drafter
	hidden, err := d.denoise()
	if err != nil {
		return err
	}
	scores := make([]float32, d.target.Vocabulary)
	if d.heads.selector != nil {
		return d.scoreSelected(scores, hidden, text, visit)
	}
	return d.walk(d.jobs, hidden, func(depth int, logits backend.Tensor) error {
		if err := d.beam.Tables.Spread(&d.pass, scores, logits); err != nil {
			return err
		}
		visit(scores)
		d.beam.Force(&d.pass, depth, text[depth+1])
		return nil
	})
}

func (d *Drafter) scoreSelected(scores []float32, hidden backend.Tensor, text []int32, visit func([]float32)) error {
	if err := d.prepareSelector(hidden, text); err != nil {
		return err
	}
	for row := range hidden.Rows {
		for i := range scores {
			scores[i] = float32(math.Inf(-1))
		}
		tokens, logProbs := d.selected(row, 0)
		for i, token := range tokens {
			scores[token] = logProbs[i]
		}
		visit(scores)
	}
	return nil
}

// shortlisted is the most tokens that a guess is chosen among, or 0 for all.
func (d *Drafter) shortlisted() int {
	switch {
	case d.pairer() != nil:
		return d.config.Candidates
	case d.vocabulary.Tokens != nil:
		return len(d.vocabulary.Tokens)
	case d.shortlist != nil:
		return d.shortlist.size + rareSlots
	}
	return 0
}
