package regex

import (
	"errors"
	"strings"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// A lookahead stands at the start of a pattern, where it is a second pattern for the same text. zod and pydantic write them.
type lookahead struct {
	Pattern
	want bool
}

// cutLookaheads takes the lookaheads that follow a pattern's first ^ out of it. It leaves a pattern with alternatives
// at its top as it is, since they would apply to the first alone.
func cutLookaheads(pattern string) (rest string, found []lookahead, err error) {
	if !strings.HasPrefix(pattern, "^") {
		return pattern, nil, nil
	}
	rest = pattern[1:]
	for strings.HasPrefix(rest, "(?=") || strings.HasPrefix(rest, "(?!") {
		body := rest[len("(?="):]
		end := indexAtTop(body, ')')
		if end < 0 {
			return "", nil, errors.New("a lookahead has no closing parenthesis")
		}
		tree, err := parse("^(?:" + body[:end] + ")")
		if err != nil {
			return "", nil, err
		}
		found, rest = append(found, lookahead{Pattern{tree: tree}, rest[2] == '='}), body[end+1:]
	}
	if indexAtTop(rest, '|') >= 0 || strings.IndexAny(rest, "*+?{") == 0 {
		return pattern, nil, nil
	}
	return "^" + rest, found, nil
}

// indexAtTop finds a character that is in no group or class and is not escaped, or returns -1.
func indexAtTop(pattern string, wanted byte) int {
	depth, inClass := 0, false
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == wanted && depth == 0:
			return i
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	return -1
}

// lookAhead keeps the texts that pass the pattern's lookaheads.
func (p Pattern) lookAhead(t *expr.Table, s Spelling, texts expr.ID) expr.ID {
	for _, ahead := range p.lookaheads {
		if ahead.want {
			texts = t.Both(texts, ahead.Search(t, s))
		} else {
			texts = t.Except(texts, ahead.Search(t, s))
		}
	}
	return texts
}
