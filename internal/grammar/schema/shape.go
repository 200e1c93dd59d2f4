package schema

import (
	"cmp"
	"math/big"
	"slices"

	"github.com/specdec/specdec/internal/grammar/expr"
	"github.com/specdec/specdec/internal/grammar/regex"
)

// A shape is the values of one kind that keep some limits. It does not change once it is shared.
type shape struct {
	kind kind
	// A scalar is one of only, if that is not nil, and none of except.
	only, except []*value
	// least and most bound a string's characters, an array's items or an object's members.
	least, most int
	// refusal is why the shape cannot be written. It does not matter if the shape is never reached.
	refusal error

	low, high bound
	divisors  []test[*big.Rat]

	patterns []test[*pattern]
	format   *value // the keyword, if a pattern stands for some of its strings

	prefix []*schema
	rest   *schema // of the items after prefix; nil for any
	unique *value  // the keyword uniqueItems

	names    []string // in the order in which they are written
	required []string
	rules    []*memberRule
	keys     *schema // of every name; nil for any
	counted  *value  // the keyword that set least, for an object
}

// A bound limits a number. Its zero value does not.
type bound struct {
	value  *big.Rat
	strict bool
}

// A test is a property that a value must have, or must not.
type test[T any] struct {
	of   T
	want bool
}

// A pattern is a regular expression that a string contains.
type pattern struct {
	regex.Pattern
	keyword *value
	written map[regex.Spelling]expr.ID
}

// A memberRule is what one schema says about the values of an object's members.
type memberRule struct {
	names      []string
	properties map[string]*schema
	patterns   []patternRule
	additional *schema // nil for any
}

type patternRule struct {
	*pattern
	schema *schema
}

// with returns a changed copy of the shape that allows all of a kind.
func (d *Document) with(k kind, change func(*shape)) *shape {
	s := *d.all[k]
	change(&s)
	return &s
}

// having is the objects with a member in a schema, and lacking is those without that member.
func (d *Document) having(name string, member *schema) *shape {
	return d.with(kindObject, func(s *shape) {
		s.required, s.rules = []string{name}, []*memberRule{{names: []string{name}, properties: map[string]*schema{name: member}}}
	})
}

func (d *Document) lacking(name string) *shape {
	s := d.having(name, d.nothing)
	s.required = nil
	return s
}

// intersect multiplies out two unions.
func (d *Document) intersect(as, bs []*shape, blame *value) []*shape {
	var shapes []*shape
	d.t.Spend(len(as) * len(bs))
	for _, a := range as {
		for _, b := range bs {
			if s := d.meet(a, b); s != nil {
				shapes = d.include(shapes, blame, s)
			}
		}
	}
	return shapes
}

// include adds shapes to a union, but none that it plainly has already.
func (d *Document) include(union []*shape, blame *value, shapes ...*shape) []*shape {
	for _, s := range shapes {
		d.t.Spend(len(union) / 16)
		if s == d.all[s.kind] {
			union = slices.DeleteFunc(union, func(other *shape) bool { return other.kind == s.kind })
		}
		if !slices.Contains(union, s) && !slices.Contains(union, d.all[s.kind]) {
			union = append(union, s)
		}
		if len(union) > maxAlternatives {
			blame.refuse("gives more than the limit of %d alternatives", maxAlternatives)
		}
	}
	return union
}

// meet intersects two shapes. It returns nil if they plainly share no value.
func (d *Document) meet(a, b *shape) *shape {
	switch {
	case a.kind != b.kind:
		return nil
	case a == d.all[a.kind] || a == b:
		return b
	case b == d.all[b.kind]:
		return a
	}
	d.t.Spend(50 + a.size() + b.size())
	s := &shape{
		kind: a.kind, only: a.only, except: slices.Concat(a.except, b.except),
		least: max(a.least, b.least), most: min(a.most, b.most), refusal: cmp.Or(a.refusal, b.refusal),
		low: tighter(a.low, b.low, 1), high: tighter(a.high, b.high, -1), divisors: merged(a.divisors, b.divisors),
		patterns: merged(a.patterns, b.patterns), format: cmp.Or(a.format, b.format),
		rest: d.both(a.rest, b.rest), unique: cmp.Or(a.unique, b.unique),
		names: merged(a.names, b.names), required: merged(a.required, b.required), rules: merged(a.rules, b.rules),
		keys: d.both(a.keys, b.keys), counted: cmp.Or(a.counted, b.counted),
	}
	for i := range max(len(a.prefix), len(b.prefix)) {
		s.prefix = append(s.prefix, d.both(d.item(a, i), d.item(b, i)))
	}
	if a.only == nil {
		s.only = b.only
	} else if b.only != nil {
		s.only = filter(a.only, b.only, true)
	}
	if s.least > s.most || s.only != nil && len(filter(s.only, s.except, false)) == 0 {
		return nil
	}
	return s
}

func (s *shape) size() int {
	return len(s.only) + len(s.except) + len(s.divisors) + len(s.patterns) + len(s.prefix) + len(s.names) + len(s.required) + len(s.rules)
}

// tighter picks the bound that is further in a direction.
func tighter(a, b bound, direction int) bound {
	if a.value == nil {
		return b
	}
	if b.value != nil {
		if order := b.value.Cmp(a.value); order == direction || order == 0 && b.strict {
			return b
		}
	}
	return a
}

// merged returns a, and then what b adds to it.
func merged[T comparable](a, b []T) []T {
	if len(b) == 0 {
		return a
	}
	seen, all := make(map[T]bool, len(a)+len(b)), make([]T, 0, len(a)+len(b))
	for _, item := range slices.Concat(a, b) {
		if !seen[item] {
			seen[item], all = true, append(all, item)
		}
	}
	return all
}

// filter keeps the scalars that are in a list, or those that are not. It never returns nil.
func filter(values, list []*value, keepListed bool) []*value {
	listed := make(map[string]bool, len(list))
	for _, v := range list {
		listed[v.identity()] = true
	}
	kept := []*value{}
	for _, v := range values {
		if listed[v.identity()] == keepListed {
			kept = append(kept, v)
		}
	}
	return kept
}

// item is the schema of an array's item.
func (d *Document) item(s *shape, i int) *schema {
	if i < len(s.prefix) {
		return s.prefix[i]
	}
	return d.orAnything(s.rest)
}

// member is the schema of the member with a name.
func (d *Document) member(s *shape, name string) *schema {
	if !d.isOpen(s.keys) && !d.t.Matches(d.contents(s.keys, regex.Plain), name) {
		return d.nothing
	}
	return d.memberWhere(s, &name, func(p *pattern) bool { return d.t.Matches(d.search(p, regex.Plain), name) })
}

// memberWhere is the schema of a member whose name matches some patterns. A nil name is none of the listed ones.
func (d *Document) memberWhere(s *shape, name *string, matches func(*pattern) bool) *schema {
	member := d.anything
	for _, rule := range s.rules {
		d.t.Spend(1 + len(rule.patterns))
		var own *schema
		if name != nil {
			own = rule.properties[*name]
		}
		for _, p := range rule.patterns {
			if matches(p.pattern) {
				own = d.both(own, p.schema)
			}
		}
		member = d.both(member, cmp.Or(own, rule.additional))
	}
	return member
}

// listed is every name that a shape mentions, in the order in which they are written.
func (s *shape) listed() []string {
	names := slices.Clone(s.required)
	for _, rule := range s.rules {
		names = append(names, rule.names...)
	}
	return merged(s.names, names)
}

func (d *Document) isOpen(s *schema) bool { return s == nil || s == d.anything }
