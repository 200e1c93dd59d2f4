package grammar

import (
	"strings"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// maxGuessBytes bounds the text of one Guess.
const maxGuessBytes = 96

// A Guess is tokens that are likely to follow a State, because the grammar leaves little choice.
type Guess struct {
	Tokens []int32
	// Open is whether a longer token may take the place of the last.
	Open bool
}

// guessMemory has what makes guesses quick, and the white space that the answer has put after punctuation.
type guessMemory struct {
	byState map[State]Guess
	// gaps starts with Python's, on which most models were trained.
	gaps map[byte]string
	mark byte // the answer's last byte that is no white space
	gap  []byte
	// outer has the gap after a comma in each bracket around the present one.
	outer []string
}

func newGuessMemory() guessMemory {
	return guessMemory{byState: map[State]Guess{}, gaps: map[byte]string{':': " ", ',': " ", '{': "", '[': ""}}
}

// note learns from a token. It does not know strings from syntax, but only a gap before a quote counts, which leaves
// out most commas inside strings, and their brackets mostly come in pairs.
func (g *guessMemory) note(word string) {
	for _, b := range []byte(word) {
		switch b {
		case ' ', '\t', '\n':
			g.gap = append(g.gap, b)
			continue
		case '"':
			g.learn(g.mark, string(g.gap))
			if (g.mark == '{' || g.mark == '[') && len(g.gap) > 1 { // What follows will be indented alike.
				g.learn(',', string(g.gap))
			}
		case '{', '[':
			g.outer = append(g.outer, g.gaps[','])
		case '}', ']':
			if last := len(g.outer) - 1; last >= 0 {
				g.learn(',', g.outer[last])
				g.outer = g.outer[:last]
			}
		}
		g.mark, g.gap = b, g.gap[:0]
	}
}

func (g *guessMemory) learn(mark byte, gap string) {
	if known, isMark := g.gaps[mark]; isMark && known != gap {
		g.gaps[mark] = gap
		clear(g.byState)
	}
}

// Foresee is Next for a guess. It refuses one that is too costly to follow, since the answer may never go there.
func (m *Matcher) Foresee(s State, token int32) (next State, allowed bool) {
	if m.table.Bytes() > m.tableLimit {
		return s, false
	}
	next, allowed, _ = m.Next(s, token)
	return next, allowed
}

// Guess returns the text that the grammar forces after a State, in its usual tokens. It goes on over a choice of white
// space as the answer last did. The tokens may still be illegal, and must not be changed.
func (m *Matcher) Guess(s State) Guess {
	if _, forced := m.forcedToken(s); forced {
		return Guess{Tokens: m.budget.closing[s.closed:]}
	}
	key := State{rest: s.rest}
	if _, isMark := m.guesses.gaps[s.last]; isMark {
		key.last = s.last
	}
	guess, known := m.guesses.byState[key]
	if !known {
		_ = m.table.Try(func() { guess = m.guess(key.rest, key.last) }) // A limit only costs the guess.
		m.guesses.byState[key] = guess
	}
	return guess
}

func (m *Matcher) guess(rest expr.ID, last byte) Guess {
	t := m.table
	var text []byte
	for len(text) < maxGuessBytes {
		b, forced := t.Only(rest, 0, invalidByte)
		if !forced {
			// A usual gap counts only if something is forced after it.
			gap, isMark := m.guesses.gaps[last]
			after := t.After(rest, gap)
			if b, forced = t.Only(after, ' '+1, invalidByte); !isMark || !forced {
				break
			}
			text, rest = append(text, gap...), after
		}
		text, rest, last = append(text, b), t.Next(rest, b), b
	}
	if len(text) == 0 {
		return Guess{}
	}
	return Guess{Tokens: m.vocabulary.encode(strings.ToValidUTF8(string(text), "")), Open: rest != expr.Empty}
}
