// Package prefix keeps the states of earlier texts, so that a prompt that starts like one skips that part.
package prefix

import (
	"cmp"
	"slices"

	"github.com/specdec/specdec/internal/decode/budget"
	"github.com/specdec/specdec/internal/paging"
)

// maxEntries bounds the time of a search when states are tiny.
const maxEntries = 1024

// A Text is some tokens and the state after them. Only a text with the same salt may use it.
type Text struct {
	Salt   string
	Tokens []int32
	State
}

// Shares is how many leading tokens the Text could spare another.
func (t *Text) Shares(salt string, tokens []int32, withSession bool) int {
	if t.Salt != salt || withSession && t.Session == nil || !t.Forkable() {
		return 0
	}
	n := 0
	for n < min(len(t.Tokens), len(tokens)) && t.Tokens[n] == tokens[n] {
		n++
	}
	return n
}

// A Store keeps Texts within a budget, and gives up the one that was used longest ago.
type Store struct {
	Budget int // for the Ledger's kept bytes
	Limit  int // for its total
	Ledger *budget.Ledger
	// Rewinds is whether states can go back to any position, so that one can be given up in part.
	Rewinds bool

	entries []*Text // oldest first
}

// Keep takes over a Text's state, and copies its tokens.
func (s *Store) Keep(t Text) {
	if !t.Forkable() || len(t.Tokens) == 0 {
		t.Close()
		return
	}
	t.keep()
	for t.Claim.Bytes() > s.Budget {
		if !s.shorten(&t) {
			t.Close()
			return
		}
	}
	if twin := slices.IndexFunc(s.entries, func(e *Text) bool {
		return e.Salt == t.Salt && (e.Session == nil) == (t.Session == nil) && slices.Equal(e.Tokens, t.Tokens)
	}); twin >= 0 {
		s.drop(twin)
	}
	t.Tokens = slices.Clone(t.Tokens)
	s.entries = append(s.entries, &t)
	// The total rises only if a state has no footprints, and so has just been measured.
	for len(s.entries) > 0 && (s.Ledger.Kept > s.Budget || s.Ledger.Total > s.Limit || len(s.entries) > maxEntries) {
		s.Evict()
	}
}

// A Match is a new state for the start of a text.
type Match struct {
	State
	Length int // 0 if there is no state
	// Longest is the longest start that some Text has, even if its state could not go back there.
	Longest int
}

// Find matches the longest start of tokens that it can, among its own Texts and some that are running.
func (s *Store) Find(salt string, tokens []int32, withSession bool, running []*Text) (m Match) {
	type candidate struct {
		*Text
		shared int
	}
	var candidates []candidate
	for _, t := range slices.Backward(slices.Concat(running, s.entries)) {
		if shared := t.Shares(salt, tokens, withSession); shared > 0 {
			candidates, m.Longest = append(candidates, candidate{t, shared}), max(m.Longest, shared)
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(b.shared, a.shared) })
	for _, c := range candidates {
		if fork, ok := c.Fork(c.shared, withSession); ok {
			if i := slices.Index(s.entries, c.Text); i >= 0 {
				s.entries = append(slices.Delete(s.entries, i, i+1), c.Text)
			}
			m.State, m.Length = fork, c.shared
			break
		}
	}
	return m
}

// Evict gives up the end of the Text that was used longest ago, or all of it, and reports whether there was one.
// A preempted request therefore loses little more than the others need.
func (s *Store) Evict() bool {
	if len(s.entries) == 0 {
		return false
	}
	if !s.shorten(s.entries[0]) {
		s.drop(0)
	}
	return true
}

// shorten gives up the last quarter of a kept Text, if its state can go back and enough would be left.
func (s *Store) shorten(t *Text) bool {
	const fewestPages = 2
	length := len(t.Tokens) / paging.Slots * 3 / 4 * paging.Slots
	if !s.Rewinds || length < fewestPages*paging.Slots {
		return false
	}
	start, ok := t.Fork(length, true)
	if ok {
		t.Close()
		t.State, t.Tokens = start, t.Tokens[:length]
		start.keep()
	}
	return ok
}

// Clear frees every state.
func (s *Store) Clear() {
	for len(s.entries) > 0 {
		s.drop(len(s.entries) - 1)
	}
}

func (s *Store) drop(i int) {
	s.entries[i].Close()
	s.entries = slices.Delete(s.entries, i, i+1)
}
