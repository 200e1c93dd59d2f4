// Package ngram drafts by suffix lookup: where the text's last tokens have occurred before, in the prompt or
// the output, it guesses what followed them there. It needs no weights and fits any target.
package ngram

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
)

// Options configure lookup. The zero value is the default.
type Options struct {
	// MinMatch is the fewest tokens, the anchor included, that must match, up to 32. The default is 1:
	// a short match proposes with a low chance.
	MinMatch int
	// Block is the length of the longest chain, anchor included. The default is 16.
	Block int
}

// A Drafter is suffix lookup.
type Drafter struct {
	options Options
	search  search
}

// New returns a drafter. An option below 1 takes its default.
func New(options Options) *Drafter {
	options.MinMatch = min(max(options.MinMatch, 1), longestMatch)
	options.Block = cmp.Or(max(options.Block, 0), 16)
	return &Drafter{options: options}
}

// Info describes the drafter.
func (d *Drafter) Info() draft.Info { return draft.Info{Name: "ngram", Block: d.options.Block} }

// NewSession starts an empty text. The session is a draft.Forker.
func (d *Drafter) NewSession() (draft.Session, error) { return &session{}, nil }

// Propose guesses for each request that has a match.
func (d *Drafter) Propose(ctx context.Context, requests []draft.Request) error {
	for i, r := range requests {
		s, ok := r.Session.(*session)
		if !ok {
			return fmt.Errorf("ngram: %w", check.ErrForeign)
		}
		if err := check.Request(requests, i, len(s.tokens)); err != nil {
			return fmt.Errorf("ngram: %w", err)
		}
		d.propose(s, r)
	}
	return ctx.Err()
}

func (d *Drafter) propose(s *session, r draft.Request) {
	r.Depth = min(r.Depth, d.options.Block-1)
	if r.Guesses < 1 || r.Depth < 1 {
		return
	}
	s.index.extend(s.tokens)
	text := append(s.tokens, r.Anchor)
	s.tokens = text[:len(text)-1]
	d.search.matches = s.index.find(d.search.matches[:0], text, d.options.MinMatch)
	d.search.grow(r, text)
}

// A session indexes its tokens only when a proposal needs them.
type session struct {
	tokens []int32
	index  index
}

func (s *session) Commit(tokens []int32, _ capture.States) error {
	// Growing in large steps keeps it out of nearly all rounds.
	const step = 1024
	s.tokens = append(slices.Grow(s.tokens, ((len(s.tokens)+len(tokens))/step+1)*step-len(s.tokens)), tokens...)
	return nil
}

func (s *session) Close() { *s = session{} }

func (s *session) Fork(n int) (draft.Session, error) {
	if n < 0 || n > len(s.tokens) {
		return nil, nil
	}
	return &session{tokens: slices.Clone(s.tokens[:n])}, nil
}

func (s *session) Bytes() int { return 4*cap(s.tokens) + s.index.bytes() }
