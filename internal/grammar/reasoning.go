package grammar

import (
	"github.com/specdec/specdec/internal/grammar/expr"
)

// Reasoning is free text that comes before a Grammar's. With no Close there is none.
type Reasoning struct {
	// Open may start the answer. If it is empty, the answer starts inside the reasoning.
	Open, Close string
	// Budget is how many tokens may come before Close is forced, or 0 for any number.
	Budget int
}

// before puts the reasoning in front of an answer. Being one expression with it, it may end anywhere: inside a draft,
// or inside a token.
func (r Reasoning) before(t *expr.Table, answer expr.ID) expr.ID {
	if r.Close == "" {
		return answer
	}
	var blank expr.ByteSet
	blank.AddRange('\n', '\n')
	blank.AddRange(' ', ' ')
	anything := t.Star(t.Range(0, 0xff))
	thought := t.Except(t.Star(t.Range(0, specialByte)), t.Sequence(anything, mark(t, r.Close), anything))
	thinking := t.Sequence(thought, mark(t, r.Close), t.Repeat(t.Byte(blank), 0, 2), answer)
	if r.Open == "" {
		return thinking
	}
	return t.Either(t.Sequence(mark(t, r.Open), thinking), answer)
}

func anyTokens(t *expr.Table) expr.ID {
	return t.Star(t.Either(t.Range(0, invalidByte), t.Range(specialEnd, specialByte)))
}

// A budget forces the usual tokens of the closing mark. Left to choose among its prefixes, a model that wants to go on
// thinking would spell it in a way that it has never seen.
type budget struct {
	tokens  int
	opening int // the most tokens that the opening mark can take
	closing []int32
}

// forcedToken returns the only token that the budget allows at a State, if it has run out.
func (m *Matcher) forcedToken(s State) (token int32, forced bool) {
	b := m.budget
	if int(s.tokens) < b.tokens || int(s.closed) >= len(b.closing) {
		return 0, false
	}
	return b.closing[s.closed], m.thinking(s)
}

func (m *Matcher) thinking(s State) (inside bool) {
	// At a limit, the next step fails too.
	_ = m.table.Try(func() { inside = m.table.Next(s.rest, probeByte) != expr.Nothing })
	return inside
}
