package schema

import (
	"slices"

	"github.com/specdec/specdec/internal/grammar/expr"
	"github.com/specdec/specdec/internal/grammar/regex"
)

// maxIndent bounds white space, which a model might otherwise repeat without end.
const maxIndent = 40

// syntax has the pieces of JSON.
type syntax struct {
	table                   *expr.Table
	gap, comma, colon       expr.ID
	digit, digits, fraction expr.ID
	quote                   expr.ID
	// A character is any of a string's, however it is escaped.
	character expr.ID
	// mark, if set, is the text of a quote that is not JSON's. Strings then have no escapes, and names may be bare.
	mark string
}

// QuoteWith makes strings stand between two of a mark. Call it before anything is written.
func (d *Document) QuoteWith(quote expr.ID, mark string) { d.quote, d.mark = quote, mark }

// marked is a text between two marks, which it cannot contain.
func (s syntax) marked(text expr.ID) expr.ID {
	return s.table.Sequence(s.quote, s.table.Except(text, regex.Containing(s.table, s.mark)), s.quote)
}

func newSyntax(t *expr.Table) syntax {
	s := syntax{table: t, digit: t.Range('0', '9'), quote: t.Text(`"`)}
	s.gap = t.Optional(t.Either(t.Text(" "), t.Sequence(t.Text("\n"), t.Repeat(s.oneOf(" \t"), 0, maxIndent))))
	s.comma, s.colon = t.Sequence(t.Text(","), s.gap), t.Sequence(t.Text(":"), t.Optional(t.Text(" ")))
	s.digits = t.Star(s.digit)
	s.fraction = t.Optional(t.Sequence(t.Text("."), s.digit, s.digits))

	hex, d := s.oneOf("0123456789abcdefABCDEF"), s.oneOf("dD")
	unit := t.Either(t.Sequence(s.oneOf("0123456789abcefABCEF"), hex), t.Sequence(d, t.Range('0', '7')),
		t.Sequence(d, s.oneOf("89abAB"), hex, hex, t.Text(`\u`), d, s.oneOf("cdefCDEF")))
	escape := t.Sequence(t.Text(`\`), t.Either(s.oneOf(`"\/bfnrt`), t.Sequence(t.Text("u"), unit, hex, hex)))
	s.character = t.Either(regex.Plain.Class(t, ' ', '"'-1, '"'+1, '\\'-1, '\\'+1, '\U0010ffff'), escape)
	return s
}

func (s syntax) oneOf(bytes string) expr.ID {
	var set expr.ByteSet
	for _, b := range []byte(bytes) {
		set.AddRange(b, b)
	}
	return s.table.Byte(set)
}

func (d *Document) writeShape(s *shape) expr.ID {
	switch {
	case s.refusal != nil:
		expr.Fail(s.refusal)
	case s.kind == kindArray:
		return d.writeArray(s)
	case s.kind == kindObject:
		return d.writeObject(s)
	}
	written, known := d.scalars[s]
	if !known {
		written = d.writeScalar(s)
		d.scalars[s] = written
	}
	return written
}

func (d *Document) writeScalar(s *shape) expr.ID {
	switch {
	case s.kind == kindNumber:
		return d.writeNumber(s)
	case s.kind == kindString && d.mark != "":
		return d.marked(d.content(s, regex.Plain))
	case s.kind == kindString && s.only == nil && s.except == nil && s.patterns == nil:
		return d.t.Sequence(d.quote, d.t.Repeat(d.character, s.least, s.most), d.quote)
	case s.kind == kindString:
		return d.t.Sequence(d.quote, d.content(s, regex.Quoted), d.quote)
	}
	words := s.only
	if words == nil && s.kind == kindNull {
		words = []*value{{text: "null"}}
	} else if words == nil {
		words = []*value{{text: "true"}, {text: "false"}}
	}
	return d.words(filter(words, s.except, false), regex.Plain)
}

func (d *Document) words(values []*value, spelling regex.Spelling) expr.ID {
	forms := make([]expr.ID, len(values))
	for i, v := range values {
		forms[i] = d.t.Text(spelling.Spell(v.text))
	}
	return d.t.Either(forms...)
}

// content matches the characters of a string, without its quotes.
func (d *Document) content(s *shape, spelling regex.Spelling) expr.ID {
	if s.refusal != nil {
		expr.Fail(s.refusal)
	}
	t, patterns := d.t, s.patterns
	var content expr.ID
	if i := slices.IndexFunc(patterns, func(p test[*pattern]) bool { return p.want }); i >= 0 {
		content, patterns = patterns[i].of.Sized(t, spelling, d.search(patterns[i].of, spelling), s.least, s.most), slices.Concat(patterns[:i], patterns[i+1:])
	} else {
		content = t.Repeat(spelling.Any(t), s.least, s.most)
	}
	for _, p := range patterns {
		if p.want {
			content = t.Both(content, d.search(p.of, spelling))
		} else {
			content = t.Except(content, d.search(p.of, spelling))
		}
	}
	if s.only == nil {
		return t.Except(content, d.words(s.except, spelling))
	}
	fails := func(v *value) bool { return !t.Matches(content, spelling.Spell(v.text)) }
	return d.words(slices.DeleteFunc(filter(s.only, s.except, false), fails), spelling)
}

// contents matches the characters of a schema's strings.
func (d *Document) contents(s *schema, spelling regex.Spelling) expr.ID {
	var forms []expr.ID
	for _, shape := range d.shapesOf(d.orAnything(s)) {
		if shape.kind == kindString {
			forms = append(forms, d.content(shape, spelling))
		}
	}
	return d.t.Either(forms...)
}

func (d *Document) search(p *pattern, spelling regex.Spelling) expr.ID {
	written, known := p.written[spelling]
	if !known {
		written = p.Search(d.t, spelling)
		p.written[spelling] = written
	}
	return written
}

func (d *Document) writeArray(s *shape) expr.ID {
	t, most := d.t, s.most
	if s.rest == d.nothing {
		most = min(most, len(s.prefix))
	}
	if s.unique != nil && most > 1 {
		s.unique.refuse("cannot be enforced")
	}
	if s.least > most {
		return expr.Nothing
	}
	// The first item has no comma, so it is always spelled out, as the prefix is.
	spelled, end := min(max(len(s.prefix), 1), most), t.Sequence(d.gap, t.Text("]"))
	after := end
	if spelled < most {
		after = t.Sequence(t.Repeat(t.Sequence(d.comma, d.write(d.item(s, spelled))), max(s.least-spelled, 0), less(most, spelled)), end)
	}
	for i := spelled - 1; i > 0; i-- {
		after = t.Either(t.Sequence(d.comma, d.write(d.item(s, i)), after), when(i >= s.least, end))
	}
	items := expr.Nothing
	if most > 0 {
		items = t.Sequence(d.write(d.item(s, 0)), after)
	}
	return t.Sequence(t.Text("["), d.gap, t.Either(items, when(s.least == 0, t.Text("]"))))
}

// less subtracts from a limit.
func less(most, n int) int {
	if most == expr.Unbounded {
		return most
	}
	return most - n
}

func when(condition bool, e expr.ID) expr.ID {
	if condition {
		return e
	}
	return expr.Nothing
}
