package schema

import (
	"math/big"
	"slices"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// exactlyOne keeps the values that are in one of a keyword's schemas, and in no other.
func (d *Document) exactlyOne(shapes []*shape, keyword *value) (union []*shape) {
	options := keyword.must(kindArray).items
	for _, option := range options {
		kept := d.intersect(shapes, d.shapesAt(option), keyword)
		for _, other := range options {
			if other != option {
				kept = d.subtract(kept, d.shapesAt(other), keyword)
			}
		}
		union = d.include(union, keyword, kept...)
	}
	return union
}

// conditional applies if, then and else.
func (d *Document) conditional(shapes []*shape, keyword *value) []*shape {
	then, otherwise := keyword.parent.members["then"], keyword.parent.members["else"]
	if then == nil && otherwise == nil {
		return shapes
	}
	met, unmet := d.intersect(shapes, d.shapesAt(keyword), keyword), d.subtract(shapes, d.shapesAt(keyword), keyword)
	if then != nil {
		met = d.intersect(met, d.shapesAt(then), keyword)
	}
	if otherwise != nil {
		unmet = d.intersect(unmet, d.shapesAt(otherwise), keyword)
	}
	return slices.DeleteFunc(d.include(met, keyword, unmet...), d.isEmpty)
}

// subtract returns the values of as that are not in bs. It refuses the keyword if shapes cannot describe them.
func (d *Document) subtract(as, bs []*shape, keyword *value) []*shape {
	for _, b := range bs {
		var rest []*shape
		d.t.Spend(len(as))
		for _, a := range as {
			if shared := d.meet(a, b); shared == nil || d.isEmpty(shared) {
				rest = d.include(rest, keyword, a)
				continue
			}
			for _, violation := range d.violations(a, b, keyword) {
				if s := d.meet(a, violation); s != nil && !d.isEmpty(s) {
					rest = d.include(rest, keyword, s)
				}
			}
		}
		as = rest
	}
	return as
}

// violations lists the ways in which a value of a can fail to be in b.
func (d *Document) violations(a, b *shape, keyword *value) (ways []*shape) {
	add := func(change func(*shape)) { ways = append(ways, d.with(b.kind, change)) }
	if b.refusal != nil {
		expr.Fail(b.refusal)
	}
	if b.format != nil && (a.format == nil || a.format.text != b.format.text) {
		keyword.refuse("cannot be enforced, since it would have to rule out every string of the format %q", b.format.text)
	}
	if b.only != nil {
		add(func(s *shape) { s.except = b.only })
	}
	if b.except != nil {
		add(func(s *shape) { s.only = b.except })
	}
	if b.least > a.least {
		add(func(s *shape) { s.most = b.least - 1 })
	}
	if b.most < a.most {
		add(func(s *shape) { s.least, s.counted = b.most+1, keyword })
	}
	if b.low.value != nil {
		add(func(s *shape) { s.high = bound{b.low.value, !b.low.strict} })
	}
	if b.high.value != nil {
		add(func(s *shape) { s.low = bound{b.high.value, !b.high.strict} })
	}
	for _, t := range b.divisors {
		add(func(s *shape) { s.divisors = []test[*big.Rat]{{t.of, !t.want}} })
	}
	for _, t := range b.patterns {
		add(func(s *shape) { s.patterns = []test[*pattern]{{t.of, !t.want}} })
	}
	switch b.kind {
	case kindArray:
		return append(ways, d.itemViolations(a, b, keyword)...)
	case kindObject:
		return append(ways, d.memberViolations(a, b, keyword)...)
	}
	return ways
}

func (d *Document) itemViolations(a, b *shape, keyword *value) (ways []*shape) {
	places := max(len(a.prefix), len(b.prefix))
	if endless := a.most > places && a.rest != d.nothing; endless && b.rest == d.nothing {
		ways = append(ways, d.with(kindArray, func(s *shape) { s.least = places + 1 }))
	} else if endless && !d.implies(a.rest, b.rest) || b.unique != nil && a.unique == nil {
		keyword.refuse("cannot be enforced, since it would have to rule out an array by any one of its items")
	}
	for i := range places {
		if item := d.item(b, i); !d.implies(d.item(a, i), item) {
			d.t.Spend(i)
			ways = append(ways, d.with(kindArray, func(s *shape) {
				s.least, s.prefix = i+1, append(slices.Repeat([]*schema{d.anything}, i), d.complement(item, keyword))
			}))
		}
	}
	return ways
}

func (d *Document) memberViolations(a, b *shape, keyword *value) (ways []*shape) {
	closed := slices.ContainsFunc(a.rules, func(r *memberRule) bool { return r.additional == d.nothing && r.patterns == nil })
	limitsUnlisted := func(r *memberRule) bool {
		return (!d.isOpen(r.additional) || r.patterns != nil) && !slices.Contains(a.rules, r)
	}
	if !closed && (slices.ContainsFunc(b.rules, limitsUnlisted) || !d.implies(a.keys, b.keys)) {
		keyword.refuse("cannot be enforced, since it would have to rule out an object by a member that it does not list")
	}
	for _, name := range merged(a.required, b.required)[len(a.required):] {
		ways = append(ways, d.lacking(name))
	}
	for _, name := range merged(a.listed(), b.listed()) {
		if member := d.member(b, name); !d.implies(d.member(a, name), member) {
			ways = append(ways, d.having(name, d.complement(member, keyword)))
		}
	}
	return ways
}

// implies reports whether every value of a is plainly in b.
func (d *Document) implies(a, b *schema) bool {
	return d.isOpen(b) || a == d.nothing || a != nil && len(merged(a.flat(), b.flat())) == len(a.flat())
}

func (d *Document) complement(s *schema, keyword *value) *schema {
	if s == d.nothing {
		return d.anything
	}
	if s.complement == nil {
		s.complement = d.lazy(keyword, func() []*shape { return d.intersectAll(s.complement) })
		s.complement.complement, s.complement.negated = s, true
	}
	return s.complement
}

// isEmpty reports whether a shape is known to have no value.
func (d *Document) isEmpty(s *shape) bool { return d.isEmptyWithin(s, 3) }

func (d *Document) isEmptyWithin(s *shape, depth int) bool {
	if s.kind < kindArray {
		return s.refusal == nil && d.writeShape(s) == expr.Nothing
	}
	hasNone := func(inner *schema) (empty bool) {
		if inner == d.nothing || depth == 0 {
			return inner == d.nothing
		}
		// The inner schema may be one that is still being expanded. A fault of its own comes again if it is reached.
		_ = d.t.Try(func() {
			empty = !slices.ContainsFunc(d.shapesOf(inner), func(s *shape) bool { return !d.isEmptyWithin(s, depth-1) })
		})
		d.t.Spend(10)
		return empty
	}
	if s.kind == kindObject {
		return len(s.required) > s.most || slices.ContainsFunc(s.required, func(name string) bool { return hasNone(d.member(s, name)) })
	}
	for i := range min(s.least, len(s.prefix)+1) {
		if hasNone(d.item(s, i)) {
			return true
		}
	}
	return false
}
