package expr

// Run returns a count such that a text of e can start with any sequence of that many characters. If exact, none can
// start with more. A character is a text of char, which must be the same in every call.
//
// The count is cautious, but finds what matters: that e is inside a string with no pattern.
func (t *Table) Run(e, char ID) (count int, exact bool) {
	head, tail := t.split(e)
	switch k := t.nodes[head].key; k.kind {
	case kindRepeat:
		if t.coversCharacter(k.a, char) {
			return int(k.c), t.nodes[tail].first.intersection(t.nodes[char].first) == ByteSet{}
		}
	case kindEither:
		a, _ := t.Run(k.a, char)
		b, _ := t.Run(k.b, char)
		count = max(a, b)
	case kindExcept:
		// Endless texts remain after finitely many are taken away.
		if a, _ := t.Run(k.a, char); a == Unbounded && t.nodes[k.b].finite {
			return Unbounded, false
		}
	}
	if t.nodes[head].nullable && tail != Empty {
		after, _ := t.Run(tail, char)
		count = max(count, after)
	}
	return count, false
}

func (t *Table) coversCharacter(e, char ID) bool {
	covers, known := t.covers[e]
	if !known {
		covers = t.endsWith(e, char)
		t.covers[e] = covers
	}
	return covers
}

// endsWith reports whether every text of char, of which none starts another, leaves exactly Empty of e.
func (t *Table) endsWith(e, char ID) bool {
	if char == Empty || e == Nothing {
		return e == Empty
	}
	var last [2]ID
	for _, b := range t.samples {
		if rest := t.Next(char, b); rest != Nothing && last != [2]ID{t.Next(e, b), rest} {
			if last = [2]ID{t.Next(e, b), rest}; !t.endsWith(last[0], rest) {
				return false
			}
		}
	}
	return true
}
