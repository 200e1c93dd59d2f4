// Package regex turns regular expressions, in the dialect of JSON Schema, into expressions over bytes.
package regex

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"unicode"
	"unicode/utf16"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// MaxBytes is the length of the longest pattern.
const MaxBytes = 64 << 10

// A Pattern is a parsed regular expression.
type Pattern struct {
	tree       *syntax.Regexp
	lookaheads []lookahead
}

// Parse refuses what no automaton of ours enforces, by name.
func Parse(pattern string) (Pattern, error) {
	if len(pattern) > MaxBytes {
		return Pattern{}, fmt.Errorf("the pattern has %d bytes, but the limit is %d", len(pattern), MaxBytes)
	}
	rest, lookaheads, err := cutLookaheads(pattern)
	if err != nil {
		return Pattern{}, err
	}
	tree, err := parse(rest)
	return Pattern{tree, lookaheads}, err
}

func parse(pattern string) (*syntax.Regexp, error) {
	translated, err := translate(pattern)
	if err != nil {
		return nil, err
	}
	tree, err := syntax.Parse(translated, syntax.Perl)
	if fault := (*syntax.Error)(nil); errors.As(err, &fault) {
		if fault.Code == syntax.ErrInvalidRepeatSize {
			return nil, fmt.Errorf("the count %s is out of order, or passes the limit of 1000 with those around it", fault.Expr)
		}
		return nil, fmt.Errorf("%s: %.60q", fault.Code, fault.Expr)
	}
	if err != nil {
		return nil, err
	}
	return tree, checkAssertions(tree, true, true)
}

func isAnchor(re *syntax.Regexp) bool {
	return re.Op == syntax.OpBeginText || re.Op == syntax.OpEndText
}

func hasAnchor(re *syntax.Regexp) bool { return isAnchor(re) || slices.ContainsFunc(re.Sub, hasAnchor) }

// checkAssertions allows ^ only where nothing can come before it, and $ only where nothing can follow.
func checkAssertions(re *syntax.Regexp, first, last bool) error {
	switch re.Op {
	case syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		return errors.New(`the word boundaries \b and \B are not supported`)
	case syntax.OpBeginLine, syntax.OpEndLine:
		return errors.New("^ and $ are not supported under the flag m")
	case syntax.OpBeginText, syntax.OpEndText:
		if re.Op == syntax.OpBeginText && !first || re.Op == syntax.OpEndText && !last {
			return errors.New("^ and $ are supported only at the ends of a pattern or of its alternatives")
		}
	case syntax.OpStar, syntax.OpPlus, syntax.OpRepeat:
		first, last = false, false
	}
	for i, sub := range re.Sub {
		inOrder := re.Op == syntax.OpConcat
		atStart := !inOrder || i == 0 || i == 1 && re.Sub[0].Op == syntax.OpBeginText
		atEnd := !inOrder || i == len(re.Sub)-1 || i == len(re.Sub)-2 && re.Sub[i+1].Op == syntax.OpEndText
		if err := checkAssertions(sub, first && atStart, last && atEnd); err != nil {
			return err
		}
	}
	return nil
}

// Whole matches the texts that the pattern matches from end to end.
func (p Pattern) Whole(t *expr.Table, s Spelling) expr.ID {
	return p.lookAhead(t, s, compiler{t, s}.compile(p.tree))
}

// Search matches the texts that contain a match of the pattern.
func (p Pattern) Search(t *expr.Table, s Spelling) expr.ID {
	if p.anchored() {
		return p.Whole(t, s)
	}
	anything := t.Star(s.Any(t))
	return p.lookAhead(t, s, compiler{t, s}.pad(p.tree, anything, anything))
}

// Sized keeps the texts of found, which is the pattern's Search, that have from least to most characters.
// Counting beside a pattern is slow, so it does that only if it must.
func (p Pattern) Sized(t *expr.Table, s Spelling, found expr.ID, least, most int) expr.ID {
	if least == 0 && most == expr.Unbounded {
		return found
	}
	if re := p.tree; p.anchored() && len(re.Sub) == 3 && p.lookaheads == nil {
		body := re.Sub[1]
		for body.Op == syntax.OpCapture {
			body = body.Sub[0]
		}
		if low, high, repeats := counts(body); repeats && body.Sub[0].Op >= syntax.OpCharClass && body.Sub[0].Op <= syntax.OpAnyChar {
			return t.Repeat(compiler{t, s}.compile(body.Sub[0]), max(least, low), min(most, high))
		}
	}
	return t.Both(found, t.Repeat(s.Any(t), least, most))
}

func (p Pattern) anchored() bool {
	re := p.tree
	return re.Op == syntax.OpConcat && re.Sub[0].Op == syntax.OpBeginText && re.Sub[len(re.Sub)-1].Op == syntax.OpEndText
}

func counts(re *syntax.Regexp) (least, most int, repeats bool) {
	switch {
	case re.Op == syntax.OpStar:
		return 0, expr.Unbounded, true
	case re.Op == syntax.OpPlus:
		return 1, expr.Unbounded, true
	case re.Op == syntax.OpQuest:
		return 0, 1, true
	case re.Op == syntax.OpRepeat && re.Max < 0:
		return re.Min, expr.Unbounded, true
	}
	return re.Min, re.Max, re.Op == syntax.OpRepeat
}

// Containing matches any bytes that contain one of the marks.
func Containing(t *expr.Table, marks ...string) expr.ID {
	forms, anything := make([]expr.ID, len(marks)), t.Star(t.Range(0, 0xff))
	for i, mark := range marks {
		forms[i] = t.Text(mark)
	}
	return t.Sequence(anything, t.Either(forms...), anything)
}

type compiler struct {
	*expr.Table
	spelling Spelling
}

// pad matches re between left and right, each of which an anchor removes.
func (c compiler) pad(re *syntax.Regexp, left, right expr.ID) expr.ID {
	switch {
	case re.Op == syntax.OpBeginText:
		return right
	case re.Op == syntax.OpEndText:
		return left
	case !hasAnchor(re):
		return c.Sequence(left, c.compile(re), right)
	}
	parts := make([]expr.ID, len(re.Sub))
	for i, sub := range re.Sub {
		before, after := left, right
		if re.Op == syntax.OpConcat && i > 0 {
			before = expr.Empty
		}
		if re.Op == syntax.OpConcat && i < len(re.Sub)-1 {
			after = expr.Empty
		}
		parts[i] = c.pad(sub, before, after)
	}
	switch re.Op {
	case syntax.OpConcat:
		return c.Sequence(parts...)
	case syntax.OpQuest:
		parts = append(parts, c.Sequence(left, right))
	}
	return c.Either(parts...)
}

func (c compiler) compile(re *syntax.Regexp) expr.ID {
	parts := make([]expr.ID, len(re.Sub))
	for i, sub := range re.Sub {
		parts[i] = c.compile(sub)
	}
	switch re.Op {
	case syntax.OpNoMatch:
		return expr.Nothing
	case syntax.OpLiteral:
		return c.literal(re)
	case syntax.OpCharClass:
		return c.spelling.Class(c.Table, re.Rune...)
	case syntax.OpAnyChar:
		return c.spelling.Any(c.Table)
	case syntax.OpAnyCharNotNL:
		return c.spelling.Class(c.Table, 0, '\n'-1, '\n'+1, unicode.MaxRune)
	case syntax.OpAlternate:
		return c.Either(parts...)
	}
	if least, most, repeats := counts(re); repeats {
		return c.Repeat(parts[0], least, most)
	}
	return c.Sequence(parts...)
}

func (c compiler) literal(re *syntax.Regexp) expr.ID {
	if re.Flags&syntax.FoldCase == 0 && !slices.ContainsFunc(re.Rune, utf16.IsSurrogate) {
		return c.Text(c.spelling.Spell(string(re.Rune)))
	}
	parts := make([]expr.ID, len(re.Rune))
	for i, r := range re.Rune {
		cases := []rune{r, r}
		for other := unicode.SimpleFold(r); other != r && re.Flags&syntax.FoldCase != 0; other = unicode.SimpleFold(other) {
			cases = append(cases, other, other)
		}
		parts[i] = c.spelling.Class(c.Table, cases...)
	}
	return c.Sequence(parts...)
}
