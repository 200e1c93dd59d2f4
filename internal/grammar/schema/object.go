package schema

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/grammar/expr"
	"github.com/specdec/specdec/internal/grammar/regex"
)

// maxNameClasses limits the combinations of patternProperties that a name can match.
const maxNameClasses = 256

// A notation is a way to write an object's members.
type notation struct {
	spelling       regex.Spelling // of names
	member         func(name expr.ID, value *schema) expr.ID
	separator, end expr.ID
	sorted         bool // the listed members, by name
}

func (d *Document) writeObject(s *shape) expr.ID {
	t := d.t
	n := notation{
		spelling: regex.Quoted, separator: d.comma, end: t.Sequence(d.gap, t.Text("}")),
		member: func(name expr.ID, value *schema) expr.ID {
			return t.Sequence(d.quote, name, d.quote, d.colon, d.write(value))
		},
	}
	if d.mark != "" {
		n.spelling, n.sorted, n.member = regex.Plain, true, func(name expr.ID, value *schema) expr.ID {
			bare := t.Except(name, t.Either(expr.Empty, regex.Containing(t, strings.Split(":,{}< \t\r\n", "")...)))
			return t.Sequence(t.Either(bare, d.marked(name)), d.colon, d.write(value))
		}
	}
	members, mayBeEmpty := d.writeMembers(s, n)
	return t.Sequence(t.Text("{"), d.gap, t.Either(members, when(mayBeEmpty, t.Text("}"))))
}

// Parameters matches the members of the schema's objects, each as before, its name, between, its value and after.
// A string has no quotes or escapes, and so cannot contain the mark after it.
func (d *Document) Parameters(before, between, after string) expr.ID {
	t := d.t
	without := func(e expr.ID, mark string) expr.ID {
		return t.Except(e, regex.Containing(t, cmp.Or(strings.TrimSpace(mark), mark)))
	}
	n := notation{spelling: regex.Plain, separator: expr.Empty, end: expr.Empty, member: func(name expr.ID, value *schema) expr.ID {
		forms := []expr.ID{without(d.contents(value, regex.Plain), after)}
		for _, s := range d.shapesOf(value) {
			if s.kind != kindString {
				forms = append(forms, d.writeShape(s))
			}
		}
		return t.Sequence(t.Text(before), without(name, between), t.Text(between), t.Either(forms...), t.Text(after))
	}}
	var forms []expr.ID
	for _, s := range d.shapesAt(d.root) {
		if s.kind == kindObject {
			members, mayBeEmpty := d.writeMembers(s, n)
			forms = append(forms, members, when(mayBeEmpty, expr.Empty))
		}
	}
	return t.Either(forms...)
}

// writeMembers matches one member or more, and the end. The listed members come first, in order.
func (d *Document) writeMembers(s *shape, n notation) (members expr.ID, mayBeEmpty bool) {
	if s.refusal != nil {
		expr.Fail(s.refusal)
	}
	t, w := d.t, memberWriter{t: d.t, notation: n, least: s.least, most: s.most, lastRequired: -1, from: map[[2]int]expr.ID{}}
	required := make(map[string]bool, len(s.required))
	for _, name := range s.required {
		required[name] = true
	}
	var names []expr.ID
	listed := s.listed()
	if n.sorted {
		listed = slices.SortedStableFunc(slices.Values(listed), func(a, b string) int { return cmp.Compare(strings.ToLower(a), strings.ToLower(b)) })
	}
	for i, name := range listed {
		names = append(names, t.Text(n.spelling.Spell(name)))
		w.listed, w.required = append(w.listed, n.member(names[i], d.member(s, name))), append(w.required, required[name])
		if required[name] {
			w.lastRequired = i
		}
	}
	if s.most > len(s.required) {
		w.unlisted = d.writeUnlisted(s, n, names)
	}
	switch {
	case s.least <= len(s.required):
		w.least = 0
	case s.least > len(s.required)+1 && w.unlisted != expr.Nothing:
		s.counted.refuse("cannot be enforced, since members that are not listed might repeat a name: set additionalProperties to false")
	}
	if w.unlisted == expr.Nothing && s.most >= len(names) {
		w.most = expr.Unbounded
	}
	return w.members(0, 0), w.mayEnd(0, 0)
}

// writeUnlisted matches a member with none of the listed names. It divides the names by the patterns that they match.
func (d *Document) writeUnlisted(s *shape, n notation, listed []expr.ID) expr.ID {
	type class struct {
		names   expr.ID
		matches map[*pattern]bool
	}
	for _, rule := range s.rules {
		if rule.additional == d.nothing && rule.patterns == nil {
			return expr.Nothing
		}
	}
	t := d.t
	classes := []class{{d.contents(s.keys, n.spelling), map[*pattern]bool{}}}
	for _, rule := range s.rules {
		for _, p := range rule.patterns {
			var divided []class
			for _, c := range classes {
				if inside := t.Both(c.names, d.search(p.pattern, n.spelling)); inside != expr.Nothing {
					divided = append(divided, class{inside, maps.Clone(c.matches)})
					divided[len(divided)-1].matches[p.pattern] = true
				}
				if c.names = t.Except(c.names, d.search(p.pattern, n.spelling)); c.names != expr.Nothing {
					divided = append(divided, c)
				}
			}
			if classes = divided; len(classes) > maxNameClasses {
				p.keyword.refuse("cannot be enforced, since its patterns overlap in more than %d ways", maxNameClasses)
			}
		}
	}
	var forms []expr.ID
	for _, c := range classes {
		if value := d.memberWhere(s, nil, func(p *pattern) bool { return c.matches[p] }); value != d.nothing {
			forms = append(forms, n.member(t.Except(c.names, t.Either(listed...)), value))
		}
	}
	return t.Either(forms...)
}

// A memberWriter chains an object's members. Its methods take the index of the next listed member, and the count so far.
type memberWriter struct {
	t *expr.Table
	notation
	listed       []expr.ID
	required     []bool
	lastRequired int
	unlisted     expr.ID
	least, most  int
	from         map[[2]int]expr.ID // the results of members
}

func (w *memberWriter) mayEnd(next, count int) bool { return next > w.lastRequired && count >= w.least }

func (w *memberWriter) members(next, count int) expr.ID {
	if w.most == expr.Unbounded {
		count = min(count, w.least)
	}
	t := w.t
	t.Spend(10)
	e, known := w.from[[2]int{next, count}]
	switch {
	case known || count >= w.most:
		return e
	case next == len(w.listed):
		more := t.Repeat(t.Sequence(w.separator, w.unlisted), 0, less(w.most, count+1))
		e = when(count+1 >= w.least, t.Sequence(w.unlisted, more, w.end))
	default:
		after := t.Either(t.Sequence(w.separator, w.members(next+1, count+1)), when(w.mayEnd(next+1, count+1), w.end))
		if e = t.Sequence(w.listed[next], t.Group(after)); !w.required[next] {
			e = t.Either(e, w.members(next+1, count))
		}
	}
	w.from[[2]int{next, count}] = e
	return e
}
