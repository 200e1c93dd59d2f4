// Package recycle drafts from the target's own logits. It keeps the best successors of every row that the target has
// verified, rejected guesses included, and grows a tree from them and from lookup. It needs no weights, fits any
// target, and guesses better the longer it runs.
//
// It remembers across requests, separately for each salt. A salt takes at most 21 MiB, whatever the vocabulary.
// The 8 that were used last are kept, and any other while it has a running request.
package recycle

import (
	"cmp"
	"context"
	"fmt"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/draft/internal/lookup"
)

// Options configure recycling. The zero value is the default.
type Options struct {
	// Block is the length of the longest chain, anchor included. The default is 16.
	Block int
}

// A Drafter recycles the logits of one target.
type Drafter struct {
	block    int
	memories lookup.Memories[memory, *memory]
	grower   grower
	contexts []recent // scratch, by observed row
}

// New returns a drafter that knows nothing yet. An option below 1 takes its default.
func New(options Options) *Drafter { return &Drafter{block: cmp.Or(max(options.Block, 0), 16)} }

// Info describes the drafter.
func (d *Drafter) Info() draft.Info {
	return draft.Info{Name: "recycle", Block: d.block, Ranks: width, Remembers: true}
}

// NewSession starts an empty text. The session is a draft.Forker, a draft.Observer and draft.Scoped.
// Outside a request, what it observes is its own.
func (d *Drafter) NewSession() (draft.Session, error) { return &session{drafter: d}, nil }

// Propose grows a tree or a chain for each request.
func (d *Drafter) Propose(ctx context.Context, requests []draft.Request) error {
	for i, r := range requests {
		s, ok := r.Session.(*session)
		if !ok || s.drafter != d {
			return fmt.Errorf("recycle: %w", check.ErrForeign)
		}
		if err := check.Request(requests, i, s.Len()); err != nil {
			return fmt.Errorf("recycle: %w", err)
		}
		r.Depth = min(r.Depth, d.block-1)
		d.grower.grow(s, r)
	}
	return ctx.Err()
}

// A memory is what the requests of one salt have taught.
type memory struct {
	successors successors
	history    lookup.History
}

func (m *memory) CopyFrom(other *memory) {
	m.successors.copyFrom(&other.successors)
	m.history.CopyFrom(&other.history)
}

type session struct {
	lookup.Session
	drafter *Drafter
	shared  *memory // during a request
	private memory
}

func (s *session) memory() *memory { return cmp.Or(s.shared, &s.private) }

func (s *session) Begin(scope draft.Scope) {
	s.End()
	s.Start(scope)
	s.shared = s.drafter.memories.Acquire(scope)
}

func (s *session) End() {
	if s.shared != nil {
		s.Finish(&s.shared.history)
		s.drafter.memories.Release(s.shared)
		s.shared = nil
	}
}

func (s *session) Observe(ranked draft.Ranked) {
	contexts := append(s.drafter.contexts[:0], recentOf(ranked.Text))
	for _, guess := range ranked.Guesses {
		contexts = append(contexts, contexts[guess.Parent-draft.Anchor].then(guess.Token))
	}
	s.drafter.contexts = contexts
	// The likeliest rows come first, and the latest lesson weighs most.
	for row := len(contexts) - 1; row >= 0; row-- {
		tokens, logProbs := ranked.After(row + draft.Anchor)
		s.memory().successors.learn(contexts[row], tokens, logProbs)
	}
}

func (s *session) Close() {
	s.End()
	*s = session{drafter: s.drafter}
}

func (s *session) Fork(n int) (draft.Session, error) {
	text, ok := s.Prefix(n)
	if !ok {
		return nil, nil
	}
	return &session{Session: text, drafter: s.drafter}, nil
}

func (s *session) Bytes() int {
	return s.Session.Bytes() + entryBytes*len(s.private.successors.entries)
}
