package grammar

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/grammar/expr"
)

const (
	// A Matcher drops the states behind it whenever they have taken this much memory.
	tableSlack = 16 << 20
	// It keeps at most this many masks, of those that took this many steps.
	keptMasks, costlySteps = 128, 1000
)

// A Matcher follows one answer. What it allows depends only on the tokens that it was given by Commit.
// It is not safe for concurrent use.
type Matcher struct {
	vocabulary *Vocabulary
	free       bool // there is no grammar, only a budget
	budget     budget

	table      *expr.Table
	tableLimit int     // of its bytes
	plain      expr.ID // one plain character
	state      State

	masks   map[expr.ID][]uint64
	scratch []uint64
	guesses guessMemory
}

// A State is a place in the answer, or in a guess at it. It lasts until the next Commit.
type State struct {
	rest   expr.ID // matches what may follow
	tokens int32   // so far
	closed int32   // how many tokens of the closing mark the budget has forced
	last   byte
}

// NewMatcher starts an answer. Without a Grammar, it only keeps the reasoning within its budget.
func NewMatcher(v *Vocabulary, g *Grammar, r Reasoning) (*Matcher, error) {
	m := &Matcher{vocabulary: v, free: g == nil, scratch: v.newMask(), guesses: newGuessMemory()}
	if r.Budget > 0 && r.Close != "" {
		if m.budget = (budget{r.Budget, len(r.Open), v.encode(r.Close)}); m.budget.closing == nil {
			return nil, fmt.Errorf("the tokenizer cannot spell %.60q, which ends the reasoning", r.Close)
		}
	}
	err := m.startTable(func(t *expr.Table) expr.ID {
		if g == nil {
			return r.before(t, anyTokens(t))
		}
		return r.before(t, t.Copy(g.table, g.start))
	})
	if err == nil && m.state.Done() {
		err = errors.New("the constraint allows only an empty answer")
	}
	return m, err
}

// startTable moves to a new table, in which build gives the state.
func (m *Matcher) startTable(build func(*expr.Table) expr.ID) error {
	t := expr.New()
	return t.Try(func() {
		rest, plain := build(t), plainCharacter(t)
		t.Range(probeByte, probeByte)
		t.Range(' '+1, invalidByte-1) // Guess asks about these alone.
		t.Freeze()
		m.table, m.state.rest, m.plain, m.tableLimit = t, rest, plain, t.Bytes()+tableSlack
		m.masks = map[expr.ID][]uint64{}
		clear(m.guesses.byState)
	})
}

// State is the place after the committed tokens.
func (m *Matcher) State() State { return m.state }

// MayEnd reports whether the answer is whole. Without a Grammar it may end inside the reasoning, as it could with no Matcher.
func (m *Matcher) MayEnd() bool {
	_, forced := m.forcedToken(m.state)
	return !forced && (m.free || m.table.Nullable(m.state.rest))
}

// Done reports whether the answer is whole at a State, and nothing can follow.
func (s State) Done() bool { return s.rest == expr.Empty }

// Free reports whether every token is allowed next.
func (m *Matcher) Free() bool {
	_, forced := m.forcedToken(m.state)
	return m.free && !forced
}

// FreeTokens is a number of tokens for which Free is sure to hold, whichever they are.
func (m *Matcher) FreeTokens() int {
	switch tokens := int(m.state.tokens); {
	case !m.free:
		return 0
	case tokens > m.budget.opening && !m.thinking(m.state):
		return math.MaxInt
	default:
		return max(m.budget.tokens-tokens, 0)
	}
}

// Next returns the State after a token, and whether that token is allowed.
func (m *Matcher) Next(s State, token int32) (next State, allowed bool, err error) {
	word := m.vocabulary.word(token)
	forcedToken, forced := m.forcedToken(s)
	if forced && token != forcedToken || word == "" && !m.free {
		return s, false, nil
	}
	if forced {
		s.closed++
	}
	if s.tokens++; word != "" {
		s.last = word[len(word)-1]
	}
	err = m.table.Try(func() { s.rest = m.table.After(s.rest, word) })
	return s, err == nil && s.rest != expr.Nothing, err
}

// Commit adds a token to the answer.
func (m *Matcher) Commit(token int32) error {
	next, allowed, err := m.Next(m.state, token)
	switch {
	case err != nil:
		return err
	case !allowed:
		return errors.New("the constraint does not allow the chosen token")
	}
	m.state = next
	m.guesses.note(m.vocabulary.word(token))
	if old := m.table; old.Bytes() > m.tableLimit {
		return m.startTable(func(t *expr.Table) expr.ID { return t.Copy(old, next.rest) })
	}
	return nil
}

// Mask has a bit for each token that is allowed next, the lowest bit of a word first. The caller may change it,
// and has it until the next call.
func (m *Matcher) Mask() ([]uint64, error) {
	mask, rest, v := m.scratch, m.state.rest, m.vocabulary
	if token, forced := m.forcedToken(m.state); forced {
		clear(mask)
		mask[token/64] = 1 << (token % 64)
		return mask, nil
	}
	if kept, found := m.masks[rest]; found {
		copy(mask, kept)
		return mask, nil
	}
	steps := 0
	err := m.table.Try(func() {
		if count, exact := m.table.Run(rest, m.plain); exact || count >= longestPlain {
			copy(mask, v.plain[min(count, longestPlain)])
			steps = m.table.Allowed(rest, v.other, mask)
		} else {
			clear(mask)
			steps = m.table.Allowed(rest, v.all, mask)
		}
	})
	mask[len(v.words)/64] &^= 1 << (len(v.words) % 64)
	if err == nil && steps > costlySteps {
		m.keep(rest, mask)
	}
	return mask, err
}

// keep stores a mask. Once there are enough, it takes the memory of any other.
func (m *Matcher) keep(state expr.ID, mask []uint64) {
	var room []uint64
	for other, kept := range m.masks {
		if len(m.masks) >= keptMasks {
			room = kept
			delete(m.masks, other)
		}
		break
	}
	m.masks[state] = append(slices.Grow(room[:0], len(mask)), mask...)
}
