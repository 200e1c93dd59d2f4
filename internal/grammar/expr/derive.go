package expr

import (
	"cmp"
	"slices"
)

// unknown marks a derivative that has not been worked out.
const unknown ID = -1

// Next returns the derivative of e by a byte.
func (t *Table) Next(e ID, b byte) ID {
	n := &t.nodes[e]
	switch {
	case !n.first.has(b):
		return Nothing
	case n.kind == kindByte:
		return Empty
	}
	at := t.row(e) + int32(t.class[b])
	if t.rows[at] == unknown {
		next := t.derive(e, b) // This may move the rows.
		t.rows[at] = next
	}
	return t.rows[at]
}

// After returns the derivative of e by a text.
func (t *Table) After(e ID, text string) ID {
	for i := 0; i < len(text) && e != Nothing; i++ {
		e = t.Next(e, text[i])
	}
	return e
}

// Matches reports whether e matches the whole text.
func (t *Table) Matches(e ID, text string) bool { return t.Nullable(t.After(e, text)) }

func (t *Table) row(e ID) int32 {
	if t.rowOf[e] == 0 {
		t.addRow(e)
	}
	return t.rowOf[e]
}

func (t *Table) addRow(e ID) {
	t.Spend(1)
	start, first := len(t.rows), t.nodes[e].first
	if start+len(t.samples) > cap(t.rows) {
		t.rows = slices.Grow(t.rows, max(start, 4096))
	}
	t.rowOf[e], t.rows = int32(start), t.rows[:start+len(t.samples)]
	for i, row := 0, t.rows[start:]; i < len(row); i++ {
		b := t.samples[i]
		row[i] = -ID(first[b/64] >> (b % 64) & 1) // unknown or Nothing
	}
}

// derive works out a derivative. Unlike Next, it gives e no row.
func (t *Table) derive(e ID, b byte) ID {
	if !t.nodes[e].first.has(b) {
		return Nothing
	}
	t.Spend(1)
	switch k := t.nodes[e].key; k.kind {
	case kindSequence:
		head, tail := t.split(e)
		next := t.join(t.Next(head, b), tail)
		if t.nodes[head].nullable {
			return t.Either(next, t.Next(tail, b))
		}
		return next
	case kindEither:
		nexts := make([]ID, 0, 8)
		for ; t.nodes[e].kind == kindEither; e = t.nodes[e].b {
			nexts = appendUnlessNothing(nexts, t.derive(t.nodes[e].a, b))
		}
		if nexts = appendUnlessNothing(nexts, t.derive(e, b)); len(nexts) == 1 {
			return nexts[0]
		}
		return t.Either(nexts...)
	case kindRepeat:
		if k.c != Unbounded {
			k.c--
		}
		return t.join(t.Next(k.a, b), t.Repeat(k.a, int(max(k.b-1, 0)), int(k.c)))
	case kindBoth, kindExcept:
		return t.unlessDead(t.nextPair(k, b))
	case kindRule:
		return t.Next(t.rules[k.a], b)
	case kindMultiple:
		return t.nextMultiple(k, b)
	}
	return Empty
}

func appendUnlessNothing(list []ID, e ID) []ID {
	if e == Nothing {
		return list
	}
	return append(list, e)
}

func (t *Table) nextPair(k key, b byte) ID {
	a := t.Next(k.a, b)
	if a == Nothing {
		return Nothing
	}
	return t.pair(k.kind, a, t.Next(k.b, b))
}

// A life says whether an expression matches any text. Only Both and Except need a search to tell.
type life uint8

const (
	alive life = iota
	dead
	unsearched
)

func (t *Table) unlessDead(e ID) ID {
	if t.nodes[e].life == unsearched {
		t.search(e)
	}
	if t.nodes[e].life == dead {
		return Nothing
	}
	return e
}

// search looks for a text that start matches. It goes depth first, toward the derivative that seems nearest its end.
func (t *Table) search(start ID) {
	parents, stack := map[ID]ID{start: Nothing}, []ID{start}
	for len(stack) > 0 {
		e, top := stack[len(stack)-1], len(stack)-1
		stack = stack[:top]
		k, first, last := t.nodes[e].key, t.nodes[e].first, Nothing
		t.Spend(len(t.samples))
		for _, b := range t.samples {
			if !first.has(b) {
				continue
			}
			next := t.nextPair(k, b)
			if t.nodes[next].life == alive {
				for ; e != Nothing; e = parents[e] {
					t.nodes[e].life = alive
				}
				return
			}
			if next == last || t.nodes[next].life == dead {
				continue
			}
			if _, seen := parents[next]; !seen {
				parents[next], stack = e, append(stack, next)
			}
			last = next
		}
		slices.SortFunc(stack[top:], func(a, b ID) int { return cmp.Compare(t.nodes[b].distance, t.nodes[a].distance) })
	}
	for e := range parents {
		t.nodes[e].life = dead
	}
}

// Only returns the byte that every text of e starts with, if there is one. Only bytes from low up to limit count,
// which must not divide a class.
func (t *Table) Only(e ID, low, limit byte) (only byte, found bool) {
	for i, b := range t.samples {
		if b >= low && b < limit && t.Next(e, b) != Nothing {
			if found || t.sizes[i] > 1 {
				return 0, false
			}
			only, found = b, true
		}
	}
	return only, found && !t.Nullable(e)
}
