package expr

// Multiple matches the unsigned decimals that are a multiple of modulus/10^places. It does not check their syntax,
// so it is only for the second part of Both or Except.
//
// Its node holds the modulus, the remainder so far, and twice the places still to come, plus 1 after the point.
func (t *Table) Multiple(modulus, places int) ID {
	t.Text(".0123456789") // Freeze must tell these apart.
	return t.intern(key{kindMultiple, ID(modulus), 0, ID(2 * places)})
}

func describeMultiple(k key) node {
	remainder := int64(k.b)
	for range k.c / 2 {
		remainder = remainder * 10 % int64(k.a)
	}
	n := node{key: k, nullable: remainder == 0}
	if !n.nullable {
		n.distance = 1
	}
	n.first.AddRange('0', '9')
	n.first.AddRange('.', '.')
	return n
}

func (t *Table) nextMultiple(k key, b byte) ID {
	const noPlaces = 1
	switch {
	case b == '.':
		k.c |= 1
	case k.c == noPlaces && b != '0':
		return Nothing
	case k.c != noPlaces:
		k.b = ID((int64(k.b)*10 + int64(b-'0')) % int64(k.a))
		k.c -= 2 * (k.c & 1)
	}
	return t.intern(k)
}
