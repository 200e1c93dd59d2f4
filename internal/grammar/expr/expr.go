// Package expr has expressions over bytes, and steps through them by derivatives.
//
// The derivative of an expression by a byte matches what may follow that byte. Equal expressions share one ID, so
// an ID is also a state of an automaton, which is built only as far as it is used. An expression may refer to itself,
// and its derivatives then hold what a parser would keep on its stack.
//
// Every expression but Nothing matches some text. So a text can be completed whenever its derivative is not Nothing.
package expr

import (
	"cmp"
	"math"
	"slices"
)

// An ID names an expression in a Table.
type ID int32

// Every Table has these.
const (
	Nothing ID = iota // matches no text
	Empty             // matches the empty text
)

// Unbounded is the upper limit of a Repeat that has none.
const Unbounded = math.MaxInt32

type kind uint8

const (
	kindConstant kind = iota
	kindByte          // one byte of first
	kindSequence      // a, then b
	kindEither        // a, which is no kindEither, or b
	kindRepeat        // a, from b to c times
	kindBoth          // a and b
	kindExcept        // a but not b
	kindRule          // rules[a]
	kindMultiple      // see Multiple
)

type key struct {
	kind    kind
	a, b, c ID
}

type node struct {
	key
	nullable bool // it matches the empty text
	finite   bool // it is known to match finitely many texts
	life     life
	distance int32   // estimates the length of its shortest text
	first    ByteSet // has at least the bytes that its texts start with
}

// Text matches exactly s.
func (t *Table) Text(s string) ID {
	e := Empty
	for i := len(s) - 1; i >= 0; i-- {
		e = t.join(t.Range(s[i], s[i]), e)
	}
	return e
}

// Range matches one byte from low to high.
func (t *Table) Range(low, high byte) ID {
	var set ByteSet
	set.AddRange(low, high)
	return t.Byte(set)
}

// Byte matches one byte of a set.
func (t *Table) Byte(set ByteSet) ID {
	if set == (ByteSet{}) {
		return Nothing
	}
	e, known := t.sets[set]
	if !known {
		e = t.add(node{key: key{kind: kindByte}, finite: true, distance: 1, first: set})
		t.sets[set] = e
	}
	return e
}

// Sequence matches its parts one after another.
func (t *Table) Sequence(parts ...ID) ID {
	e := Empty
	for _, part := range slices.Backward(parts) {
		e = t.join(part, e)
	}
	return e
}

func (t *Table) join(a, b ID) ID {
	switch {
	case a == Nothing || b == Nothing:
		return Nothing
	case a == Empty:
		return b
	case b == Empty:
		return a
	}
	return t.intern(key{kind: kindSequence, a: a, b: b})
}

// split returns an expression's first part, which is no sequence, and the rest.
func (t *Table) split(e ID) (head, tail ID) {
	head, tail = e, Empty
	for t.nodes[head].kind == kindSequence {
		k := t.nodes[head].key
		head, tail = k.a, t.join(k.b, tail)
	}
	return head, tail
}

type branch struct{ head, tail ID }

// Either matches what any of its parts does.
//
// Parts that start alike are merged. That turns a list of words into a trie, and keeps a state small when several
// alternatives are inside the same nested value.
func (t *Table) Either(parts ...ID) ID {
	if len(parts) == 2 && (parts[0] == Nothing || parts[1] == Nothing || parts[0] == parts[1]) {
		return max(parts[0], parts[1])
	}
	start := len(t.branches)
	for _, part := range parts {
		t.pushBranches(part)
	}
	return t.merge(start)
}

func (t *Table) pushBranches(e ID) {
	for ; t.nodes[e].kind == kindEither; e = t.nodes[e].b {
		t.pushBranches(t.nodes[e].a)
	}
	if e != Nothing {
		head, tail := t.split(e)
		t.branches = append(t.branches, branch{head, tail})
	}
}

// merge pops the branches from start on, and returns their union.
func (t *Table) merge(start int) ID {
	t.Spend(len(t.branches) - start)
	slices.SortFunc(t.branches[start:], func(a, b branch) int { return cmp.Or(int(b.head-a.head), int(b.tail-a.tail)) })
	end := start + len(slices.Compact(t.branches[start:]))
	t.branches = t.branches[:end]
	union := Nothing
	for i, next := start, start; i < end; i = next {
		b := t.branches[i]
		for next < end && t.branches[next].head == b.head {
			next++
		}
		if next > i+1 {
			for j := i; j < next; j++ {
				t.pushBranches(t.branches[j].tail)
			}
			b.tail = t.merge(end)
		}
		if e := t.join(b.head, b.tail); union == Nothing {
			union = e
		} else {
			union = t.intern(key{kind: kindEither, a: e, b: union})
		}
	}
	t.branches = t.branches[:start]
	return union
}

// Repeat matches e from least to most times.
func (t *Table) Repeat(e ID, least, most int) ID {
	switch {
	case least > most || e == Nothing && least > 0:
		return Nothing
	case most == 0 || e == Nothing || e == Empty:
		return Empty
	case least == 1 && most == 1:
		return e
	case t.nodes[e].nullable:
		least = 0
	}
	return t.intern(key{kindRepeat, e, ID(least), ID(most)})
}

// Optional matches e or the empty text.
func (t *Table) Optional(e ID) ID { return t.Repeat(e, 0, 1) }

// Star matches e any number of times.
func (t *Table) Star(e ID) ID { return t.Repeat(e, 0, Unbounded) }

// Group matches e, but Either does not look inside it. Merging expressions that share many parts would take
// exponential time.
func (t *Table) Group(e ID) ID {
	if e == Nothing || e == Empty {
		return e
	}
	return t.intern(key{kindRepeat, e, 1, 1})
}

// Both matches the texts that a and b match. Neither may contain a Rule.
func (t *Table) Both(a, b ID) ID { return t.unlessDead(t.pair(kindBoth, a, b)) }

// Except matches the texts that a matches and b does not. Neither may contain a Rule.
func (t *Table) Except(a, b ID) ID { return t.unlessDead(t.pair(kindExcept, a, b)) }

// pair is Both or Except, before it is known whether any text matches.
func (t *Table) pair(k kind, a, b ID) ID {
	switch {
	case a == Nothing, k == kindBoth && b == Nothing, k == kindExcept && a == b:
		return Nothing
	case b == Nothing, a == b:
		return a
	case a == Empty && t.nodes[b].nullable == (k == kindBoth):
		return Empty
	case a == Empty:
		return Nothing
	}
	return t.intern(key{kind: k, a: a, b: b})
}

// Rule returns an expression that can be used before Define gives its meaning. That meaning must start with a byte
// of its own. A rule may turn out to match no text, which only Copy finds out.
func (t *Table) Rule() ID {
	t.rules = append(t.rules, Nothing)
	return t.intern(key{kind: kindRule, a: ID(len(t.rules) - 1)})
}

// Define gives a Rule its meaning.
func (t *Table) Define(rule, e ID) { t.rules[t.nodes[rule].a] = e }

// Nullable reports whether e matches the empty text.
func (t *Table) Nullable(e ID) bool { return t.nodes[e].nullable }

// describe works out a new node's properties from its parts.
func (t *Table) describe(k key) node {
	n := node{key: k}
	switch k.kind {
	case kindRule:
		n.distance = 1
		n.first.AddRange(0, math.MaxUint8)
		return n
	case kindMultiple:
		return describeMultiple(k)
	case kindRepeat:
		a := &t.nodes[k.a]
		n.nullable, n.finite, n.first = a.nullable || k.b == 0, a.finite && k.c != Unbounded, a.first
		n.distance = saturate(int64(a.distance) * int64(k.b))
		return n
	}
	a, b := &t.nodes[k.a], &t.nodes[k.b]
	sum := saturate(int64(a.distance) + int64(b.distance))
	switch k.kind {
	case kindSequence:
		n.nullable, n.finite, n.distance, n.first = a.nullable && b.nullable, a.finite && b.finite, sum, a.first
		if a.nullable {
			n.first = a.first.union(b.first)
		}
	case kindEither:
		n.nullable, n.finite, n.first = a.nullable || b.nullable, a.finite && b.finite, a.first.union(b.first)
		n.distance = min(a.distance, b.distance)
	case kindBoth:
		n.nullable, n.finite, n.distance, n.first = a.nullable && b.nullable, a.finite || b.finite, sum, a.first.intersection(b.first)
		n.life = unsearched
	case kindExcept:
		n.nullable, n.finite, n.distance, n.first = a.nullable && !b.nullable, a.finite, a.distance, a.first
		n.life = unsearched
	}
	if n.nullable {
		n.life = alive
	}
	return n
}

func saturate(n int64) int32 { return int32(min(n, math.MaxInt32)) }
