// Package grammar says which tokens may come next in an answer of a given form.
//
// Parts describe the form, and Compile makes a Grammar of them, which no tokenizer is needed for. A Matcher follows one
// answer through a Grammar, in the tokens of a Vocabulary.
package grammar

import (
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/specdec/specdec/internal/grammar/expr"
	"github.com/specdec/specdec/internal/grammar/regex"
	"github.com/specdec/specdec/internal/grammar/schema"
)

// Unbounded is the upper limit of a Repeat that has none.
const Unbounded = expr.Unbounded

// A Part describes some texts. Its faults show in Compile.
type Part struct{ build func(*expr.Table) expr.ID }

// A Grammar is immutable and safe for concurrent use.
type Grammar struct {
	table *expr.Table
	start expr.ID
}

// Compile checks a Part, and refuses one that allows no text.
func Compile(p Part) (*Grammar, error) {
	g, scratch, start := &Grammar{table: expr.New()}, expr.New(), expr.Nothing
	if err := scratch.Try(func() { start = p.build(scratch) }); err != nil {
		return nil, err
	}
	if err := g.table.Try(func() { g.start = g.table.Copy(scratch, start) }); err != nil {
		return nil, err
	}
	if g.start == expr.Nothing {
		return nil, errors.New("the constraint allows no answer: its limits contradict each other")
	}
	return g, nil
}

// Part lets a Grammar be built into another.
func (g *Grammar) Part() Part {
	return Part{func(t *expr.Table) expr.ID { return t.Copy(g.table, g.start) }}
}

// Matches reports whether the Grammar allows a whole text. It is for tests, and builds its states anew in each call.
func (g *Grammar) Matches(text string) (matches bool) {
	t := expr.New()
	err := t.Try(func() {
		start := t.Copy(g.table, g.start)
		t.Freeze()
		matches = t.Matches(start, text)
	})
	return err == nil && matches
}

// Text is these bytes, in any ordinary tokens.
func Text(s string) Part {
	return Part{func(t *expr.Table) expr.ID { return text(t, s) }}
}

func text(t *expr.Table, s string) expr.ID {
	if !utf8.ValidString(s) {
		expr.Fail(fmt.Errorf("%.60q is not UTF-8", s))
	}
	return t.Text(s)
}

// Mark is Text, in which the whole, or each tag in angle brackets, may also be the special token that is spelled so.
func Mark(s string) Part {
	return Part{func(t *expr.Table) expr.ID { return mark(t, s) }}
}

var markPiece = regexp.MustCompile(`<[^<>]+>|[^<]+|<`)

func mark(t *expr.Table, s string) expr.ID {
	var pieces []expr.ID
	for _, piece := range markPiece.FindAllString(s, -1) {
		pieces = append(pieces, t.Either(text(t, piece), t.Text(specialWord(piece))))
	}
	return t.Sequence(pieces...)
}

// Sequence is its parts, one after another.
func Sequence(parts ...Part) Part {
	return Part{func(t *expr.Table) expr.ID { return t.Sequence(buildAll(t, parts)...) }}
}

// Either is any one of its parts.
func Either(parts ...Part) Part {
	return Part{func(t *expr.Table) expr.ID { return t.Either(buildAll(t, parts)...) }}
}

func buildAll(t *expr.Table, parts []Part) []expr.ID {
	built := make([]expr.ID, len(parts))
	for i, part := range parts {
		built[i] = part.build(t)
	}
	return built
}

// Explain is a part whose fault, if it has one, passes through explain.
func Explain(p Part, explain func(error) error) Part {
	return Part{func(t *expr.Table) (built expr.ID) {
		if err := t.Try(func() { built = p.build(t) }); err != nil {
			expr.Fail(explain(err))
		}
		return built
	}}
}

// Repeat is a part, from least to most times.
func Repeat(p Part, least, most int) Part {
	return Part{func(t *expr.Table) expr.ID { return t.Repeat(p.build(t), least, min(most, Unbounded)) }}
}

// Without is any text that has none of the marks in it, and no special token.
func Without(marks ...string) Part {
	return Part{func(t *expr.Table) expr.ID {
		return t.Except(t.Star(regex.Plain.Any(t)), regex.Containing(t, marks...))
	}}
}

// Regexp is the texts that a pattern matches from end to end.
func Regexp(pattern string) Part {
	return Part{func(t *expr.Table) expr.ID {
		parsed, err := regex.Parse(pattern)
		if err != nil {
			expr.Fail(fmt.Errorf("the regular expression cannot be enforced: %w", err))
		}
		return parsed.Whole(t, regex.Plain)
	}}
}

// Schema is the JSON that a JSON Schema allows, with no white space around it.
func Schema(document []byte) Part {
	return Part{func(t *expr.Table) expr.ID { return satisfiable(schema.Read(t, document).Value(), "value") }}
}

// Arguments is Schema, for objects alone. An empty document allows any object.
func Arguments(document []byte) Part {
	return Part{func(t *expr.Table) expr.ID { return satisfiable(readOrAny(t, document).Object(), "object") }}
}

// QuotedArguments is Arguments as Gemma writes them: names are bare and in alphabetical order, and a string stands
// between two of a Mark, with no escapes.
func QuotedArguments(document []byte, quote string) Part {
	return Part{func(t *expr.Table) expr.ID {
		d := readOrAny(t, document)
		d.QuoteWith(mark(t, quote), quote)
		return satisfiable(d.Object(), "object")
	}}
}

// A ParameterFormat writes a member as Open, its name, Middle, its value and Close.
type ParameterFormat struct{ Open, Middle, Close string }

// Parameters is the members of Arguments in another notation. A string is bare, and any other value is JSON.
func Parameters(document []byte, f ParameterFormat) Part {
	return Part{func(t *expr.Table) expr.ID {
		return satisfiable(readOrAny(t, document).Parameters(f.Open, f.Middle, f.Close), "object")
	}}
}

func readOrAny(t *expr.Table, document []byte) *schema.Document {
	if len(document) == 0 {
		document = []byte("{}")
	}
	return schema.Read(t, document)
}

// satisfiable keeps a schema that allows nothing from dropping out of an Either unnoticed.
func satisfiable(e expr.ID, what string) expr.ID {
	if e == expr.Nothing {
		expr.Fail(fmt.Errorf("the schema allows no %s: its keywords contradict each other", what))
	}
	return e
}
