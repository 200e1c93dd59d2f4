// Package lookup finds the places where a text's last tokens have occurred before: in the text itself, in the
// answer that its caller expects, and in earlier answers.
package lookup

import (
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
)

// MaxMatches is the most that Find returns.
const MaxMatches = 64

// A Session is one request's text and hint. It indexes its tokens only when a search needs them.
type Session struct {
	tokens []int32
	index  index

	hint   corpus
	prompt int // its length, or 0 outside a request
}

// Len is the number of committed tokens.
func (s *Session) Len() int { return len(s.tokens) }

// Commit implements draft.Session.
func (s *Session) Commit(tokens []int32, _ capture.States) error {
	s.tokens = append(s.room(len(tokens)), tokens...)
	return nil
}

// room returns the tokens with the capacity for n more. Growing in large steps keeps it out of nearly all rounds.
func (s *Session) room(n int) []int32 {
	const step = 1024
	return slices.Grow(s.tokens, ((len(s.tokens)+n)/step+1)*step-len(s.tokens))
}

// Start takes a request's hint. The prompt's end goes before it, so that the answer's first tokens match.
func (s *Session) Start(scope draft.Scope) {
	s.prompt, s.hint = len(scope.Prompt), corpus{}
	if len(scope.Hint) > 0 {
		s.hint.add(slices.Concat(scope.Prompt[max(0, s.prompt-LongestMatch):], scope.Hint))
	}
}

// Finish drops the hint and adds the answer to a history, which may be nil.
func (s *Session) Finish(history *History) {
	if history != nil && len(s.tokens) > s.prompt {
		history.add(s.tokens[max(0, s.prompt-lead):])
	}
	s.prompt, s.hint = 0, corpus{}
}

// Text returns the committed tokens and then a path of others. It lasts until the next Text or Commit.
func (s *Session) Text(path []int32) []int32 {
	s.tokens = s.room(len(path))
	return append(s.tokens, path...)
}

// Find returns the matches of the end of a Text with a path, reusing dst. The history may be nil.
func (s *Session) Find(dst []Match, text []int32, history *History, shortest int) []Match {
	s.index.extend(s.tokens)
	const texts = 4 // its own, the hint and the history's halves
	dst = s.index.find(slices.Grow(dst[:0], texts*orders*matchesByOrder), Own, text, text, shortest)
	dst = s.hint.find(dst, Hint, text, shortest)
	if history != nil {
		dst = history.find(dst, text, shortest)
	}
	if len(dst) > MaxMatches {
		slices.SortStableFunc(dst, func(a, b Match) int { return b.Length - a.Length })
	}
	return dst[:min(len(dst), MaxMatches)]
}

// Prefix returns an independent Session with the first n tokens, or false if there are not that many.
func (s *Session) Prefix(n int) (Session, bool) {
	if n < 0 || n > len(s.tokens) {
		return Session{}, false
	}
	return Session{tokens: slices.Clone(s.tokens[:n])}, true
}

// Bytes implements draft.Forker.
func (s *Session) Bytes() int { return 4*cap(s.tokens) + s.index.bytes() + s.hint.bytes() }
