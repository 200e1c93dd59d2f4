package expr

// Copy adds an expression of another Table, which it only reads. It leaves out the rules that match no text.
func (t *Table) Copy(from *Table, e ID) ID {
	c := copier{from: from, to: t, copies: make([]ID, len(from.nodes))}
	c.findProductive()
	return c.copy(e)
}

type copier struct {
	from, to   *Table
	productive []bool // whether each expression matches a text
	copies     []ID
}

// findProductive repeats until no rule changes, since only a rule can come before its parts.
func (c *copier) findProductive() {
	productive, rules := make([]bool, len(c.from.nodes)), make([]bool, len(c.from.rules))
	for changed := true; changed; {
		c.to.Spend(len(productive) / 8)
		for e := int(Empty); e < len(productive); e++ {
			switch k := c.from.nodes[e].key; k.kind {
			case kindSequence:
				productive[e] = productive[k.a] && productive[k.b]
			case kindEither:
				productive[e] = productive[k.a] || productive[k.b]
			case kindRepeat:
				productive[e] = productive[k.a] || k.b == 0
			case kindRule:
				productive[e] = rules[k.a]
			default:
				productive[e] = true
			}
		}
		changed = false
		for i, meaning := range c.from.rules {
			changed = changed || rules[i] != productive[meaning]
			rules[i] = productive[meaning]
		}
	}
	c.productive = productive
}

func (c *copier) copy(e ID) ID {
	switch {
	case !c.productive[e]:
		return Nothing
	case e == Empty:
		return Empty
	case c.copies[e] != Nothing:
		return c.copies[e]
	}
	t, copied := c.to, Nothing
	switch k := c.from.nodes[e].key; k.kind {
	case kindByte:
		copied = t.Byte(c.from.nodes[e].first)
	case kindSequence:
		copied = t.join(c.copy(k.a), c.copy(k.b))
	case kindEither:
		parts, rest := make([]ID, 0, 8), e
		for ; c.from.nodes[rest].kind == kindEither; rest = c.from.nodes[rest].b {
			parts = append(parts, c.copy(c.from.nodes[rest].a))
		}
		copied = t.Either(append(parts, c.copy(rest))...)
	case kindRepeat:
		if k.c == 1 && k.b == 1 {
			copied = t.Group(c.copy(k.a))
		} else {
			copied = t.Repeat(c.copy(k.a), int(k.b), int(k.c))
		}
	case kindBoth, kindExcept:
		copied = t.pair(k.kind, c.copy(k.a), c.copy(k.b))
		t.nodes[copied].life = alive
	case kindRule:
		copied = t.Rule()
		c.copies[e] = copied
		t.Define(copied, c.copy(c.from.rules[k.a]))
	case kindMultiple:
		t.Multiple(1, 0) // for its bytes
		copied = t.intern(k)
	}
	c.copies[e] = copied
	return copied
}
