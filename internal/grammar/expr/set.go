package expr

// A ByteSet is a set of bytes. Its zero value is empty.
type ByteSet [4]uint64

// AddRange adds the bytes from low to high.
func (s *ByteSet) AddRange(low, high byte) {
	for b := int(low); b <= int(high); b++ {
		s[b/64] |= 1 << (b % 64)
	}
}

func (s *ByteSet) has(b byte) bool { return s[b/64]>>(b%64)&1 != 0 }

func (s ByteSet) union(o ByteSet) ByteSet {
	return ByteSet{s[0] | o[0], s[1] | o[1], s[2] | o[2], s[3] | o[3]}
}

func (s ByteSet) intersection(o ByteSet) ByteSet {
	return ByteSet{s[0] & o[0], s[1] & o[1], s[2] & o[2], s[3] & o[3]}
}

func (s ByteSet) without(o ByteSet) ByteSet {
	return s.intersection(ByteSet{^o[0], ^o[1], ^o[2], ^o[3]})
}
