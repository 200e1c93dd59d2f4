// Package ngram drafts by suffix lookup: where the text's last tokens have occurred before, in the prompt or
// the output, it guesses what followed them there. It also searches a request's hint and, if asked, the answers
// of earlier requests. It needs no weights and fits any target.
package ngram

import (
	"cmp"
	"context"
	"fmt"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/draft/internal/lookup"
)

// Options configure lookup. The zero value is the default.
type Options struct {
	// MinMatch is the fewest tokens, the anchor included, that must match, up to 32. The default is 1:
	// a short match proposes with a low chance.
	MinMatch int
	// Block is the length of the longest chain, anchor included. The default is 16.
	Block int
	// Remember also searches the answers of earlier requests with the same salt, so that guesses depend on what
	// ran before. It keeps up to 65,536 of their latest tokens, in under 5 MiB, for each of the 8 salts that were
	// used last and for any other with a running request.
	Remember bool
}

// A Drafter is suffix lookup.
type Drafter struct {
	options   Options
	search    search
	histories lookup.Memories[lookup.History, *lookup.History]
}

// New returns a drafter. An option below 1 takes its default.
func New(options Options) *Drafter {
	options.MinMatch = min(max(options.MinMatch, 1), lookup.LongestMatch)
	options.Block = cmp.Or(max(options.Block, 0), 16)
	return &Drafter{options: options}
}

// Info describes the drafter.
func (d *Drafter) Info() draft.Info {
	return draft.Info{Name: "ngram", Block: d.options.Block, Remembers: d.options.Remember}
}

// NewSession starts an empty text. The session is a draft.Forker and draft.Scoped.
func (d *Drafter) NewSession() (draft.Session, error) { return &session{drafter: d}, nil }

// Propose guesses for each request that has a match.
func (d *Drafter) Propose(ctx context.Context, requests []draft.Request) error {
	for i, r := range requests {
		s, ok := r.Session.(*session)
		if !ok {
			return fmt.Errorf("ngram: %w", check.ErrForeign)
		}
		if err := check.Request(requests, i, s.Len()); err != nil {
			return fmt.Errorf("ngram: %w", err)
		}
		d.propose(s, r, []int32{r.Anchor})
	}
	return ctx.Err()
}

// propose guesses what follows the session's text and then a path, which starts with the anchor.
func (d *Drafter) propose(s *session, r draft.Request, path []int32) {
	r.Depth = min(r.Depth, d.options.Block-1)
	if r.Guesses < 1 || r.Depth < 1 {
		return
	}
	d.search.matches = s.Find(d.search.matches, s.Text(path), s.history, d.options.MinMatch)
	d.search.grow(r)
}

type session struct {
	lookup.Session
	drafter *Drafter
	history *lookup.History // nil unless the drafter remembers and a request has begun
}

func (s *session) Begin(scope draft.Scope) {
	s.End()
	s.Start(scope)
	if s.drafter.options.Remember {
		s.history = s.drafter.histories.Acquire(scope)
	}
}

func (s *session) End() {
	s.Finish(s.history)
	s.drafter.histories.Release(s.history)
	s.history = nil
}

func (s *session) Close() {
	s.End()
	s.Session = lookup.Session{}
}

func (s *session) Fork(n int) (draft.Session, error) {
	text, ok := s.Prefix(n)
	if !ok {
		return nil, nil
	}
	return &session{Session: text, drafter: s.drafter}, nil
}
