// Package prefix keeps the states of earlier texts, so that a prompt that starts like one skips that part.
package prefix

import (
	"cmp"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/target"
)

// maxEntries bounds the time of a search when states are tiny.
const maxEntries = 1024

// A State is what a target and a drafter know of one text.
type State struct {
	Sequence target.Sequence
	Session  draft.Session // nil without a drafter
}

// Close frees both parts.
func (s State) Close() {
	if s.Sequence != nil {
		s.Sequence.Close()
	}
	if s.Session != nil {
		s.Session.Close()
	}
}

// Forkable reports whether the state can serve again.
func (s State) Forkable() bool {
	_, sequence := s.Sequence.(target.Forker)
	_, session := s.Session.(draft.Forker)
	return sequence && (session || s.Session == nil)
}

// Fork returns the state after its first n tokens, if it can go back that far. A fork that fails, as for lack
// of memory, only loses the reuse.
func (s State) Fork(n int) (State, bool) {
	sequence, err := s.Sequence.(target.Forker).Fork(n)
	if sequence == nil || err != nil {
		return State{}, false
	}
	fork := State{Sequence: sequence}
	if s.Session != nil {
		fork.Session, err = s.Session.(draft.Forker).Fork(n)
		if fork.Session == nil || err != nil {
			sequence.Close()
			return State{}, false
		}
	}
	return fork, true
}

func (s State) bytes() int {
	bytes := s.Sequence.(target.Forker).Bytes()
	if s.Session != nil {
		bytes += s.Session.(draft.Forker).Bytes()
	}
	return bytes
}

// A Store keeps states within a budget, and drops the one that was used longest ago.
type Store struct {
	Budget  int      // in bytes; a page that two states share counts twice
	entries []*entry // oldest first
	bytes   int
}

type entry struct {
	State
	salt   string
	tokens []int32
	size   int
	shared int // with the prompt in hand
}

// Keep takes over the state after tokens. Only a text with the same salt finds it again.
func (s *Store) Keep(salt string, tokens []int32, state State) {
	if !state.Forkable() || len(tokens) == 0 || state.bytes() > s.Budget {
		state.Close()
		return
	}
	if twin := slices.IndexFunc(s.entries, func(e *entry) bool {
		return e.salt == salt && (e.Session == nil) == (state.Session == nil) && slices.Equal(e.tokens, tokens)
	}); twin >= 0 {
		s.drop(twin)
	}
	kept := &entry{State: state, salt: salt, tokens: slices.Clone(tokens), size: state.bytes()}
	s.entries, s.bytes = append(s.entries, kept), s.bytes+kept.size
	for s.bytes > s.Budget || len(s.entries) > maxEntries {
		s.drop(0)
	}
}

// Find returns a new state for the longest start of tokens that it can, and that start's length, or 0.
func (s *Store) Find(salt string, tokens []int32, withSession bool) (State, int) {
	var matches []*entry
	for _, e := range slices.Backward(s.entries) {
		if e.salt != salt || e.Session == nil && withSession {
			continue
		}
		e.shared = commonLength(e.tokens, tokens)
		if e.shared > 0 {
			matches = append(matches, e)
		}
	}
	slices.SortStableFunc(matches, func(a, b *entry) int { return cmp.Compare(b.shared, a.shared) })
	for _, e := range matches {
		state := e.State
		if !withSession {
			state.Session = nil
		}
		if fork, ok := state.Fork(e.shared); ok {
			i := slices.Index(s.entries, e)
			s.entries = append(slices.Delete(s.entries, i, i+1), e)
			return fork, e.shared
		}
	}
	return State{}, 0
}

// Clear frees every state.
func (s *Store) Clear() {
	for len(s.entries) > 0 {
		s.drop(len(s.entries) - 1)
	}
}

func (s *Store) drop(i int) {
	s.entries[i].Close()
	s.bytes -= s.entries[i].size
	s.entries = slices.Delete(s.entries, i, i+1)
}

func commonLength(a, b []int32) int {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}
