package weight

// This file unpacks those of GGUF's blocks that store each level by itself.

var (
	tableQ3K = Table{-4, -3, -2, -1, 0, 1, 2, 3}
	tableIQ4 = Table{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	// tableFP4 has twice the values of E2M1, which makes them integers.
	tableFP4 = Table{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}
)

// both gives the ith block's two groups the same terms.
func both(groups []Group, i int, g Group) { groups[2*i], groups[2*i+1] = g, g }

// splitNibbles undoes JoinNibbles for one block.
func splitNibbles(levels, nibbles []byte) {
	to, first, second := (*[BlockValues]byte)(levels), word(nibbles), word(nibbles[8:])
	putWord(to[0:], first&(15*ones))
	putWord(to[8:], second&(15*ones))
	putWord(to[16:], first>>4&(15*ones))
	putWord(to[24:], second>>4&(15*ones))
}

// spread puts bit i of b at the bottom of byte i.
func spread(b byte) uint64 { return (uint64(b)*ones&0x8040201008040201 + 127*ones) >> 7 & ones }

// addFifthBits tops a block's nibbles with the bits of four bytes.
func addFifthBits(levels, bits []byte) {
	for i, b := range bits[:4] {
		putWord(levels[8*i:], word(levels[8*i:])|spread(b)<<4)
	}
}

// unpackQ8Zero reads a scale and 32 signed bytes.
func unpackQ8Zero(levels []byte, groups []Group, block []byte) {
	from, to := (*[BlockValues]byte)(block[2:]), (*[BlockValues]byte)(levels)
	for i := 0; i < BlockValues; i += 8 {
		putWord(to[i:], word(from[i:])^(128*ones))
	}
	both(groups, 0, Group{Scale: half(block), Zero: 128})
}

// unpackQ4Zero reads a scale and 32 nibbles.
func unpackQ4Zero(levels []byte, groups []Group, block []byte) {
	splitNibbles(levels, block[2:])
	both(groups, 0, Group{Scale: half(block), Zero: 8})
}

// unpackQ4One reads a scale, a minimum and 32 nibbles.
func unpackQ4One(levels []byte, groups []Group, block []byte) {
	splitNibbles(levels, block[4:])
	both(groups, 0, Group{Scale: half(block), Minimum: half(block[2:])})
}

// unpackQ5Zero reads a scale, 32 fifth bits and 32 nibbles.
func unpackQ5Zero(levels []byte, groups []Group, block []byte) {
	splitNibbles(levels, block[6:])
	addFifthBits(levels, block[2:])
	both(groups, 0, Group{Scale: half(block), Zero: 16})
}

// unpackQ5One reads a scale, a minimum, 32 fifth bits and 32 nibbles.
func unpackQ5One(levels []byte, groups []Group, block []byte) {
	splitNibbles(levels, block[8:])
	addFifthBits(levels, block[4:])
	both(groups, 0, Group{Scale: half(block), Minimum: half(block[2:])})
}

// unpackIQ4NL reads a scale and 32 nibbles.
func unpackIQ4NL(levels []byte, groups []Group, block []byte) {
	splitNibbles(levels, block[2:])
	both(groups, 0, Group{Scale: half(block)})
}

// unpackMXFP4 reads an exponent and 32 nibbles.
func unpackMXFP4(levels []byte, groups []Group, block []byte) {
	splitNibbles(levels, block[1:])
	both(groups, 0, Group{Scale: halfE8M0(block[0])})
}

// unpackIQ4XS reads the scales' unit, the top two bits and the low four of eight scales, and 256 nibbles.
func unpackIQ4XS(levels []byte, groups []Group, block []byte) {
	unit := half(block)
	for b := range 8 {
		scale := block[4+b/2]>>(b%2*4)&15 | block[2+b/4]>>(b%4*2)&3<<4
		splitNibbles(levels[32*b:], block[8+16*b:])
		both(groups, b, Group{Scale: unit * float32(int(scale)-32)})
	}
}

// A field is some bits in each of 32 bytes. The K types deal each byte's bits to several blocks.
type field struct {
	bytes       []byte
	shift, bits int
}

// join makes a block's levels from their low and their high bits.
func join(levels []byte, low, high field) {
	to, lows, highs := (*[BlockValues]byte)(levels), (*[BlockValues]byte)(low.bytes), (*[BlockValues]byte)(high.bytes)
	lowMask, highMask := uint64(1<<low.bits-1)*ones, uint64(1<<high.bits-1)*ones
	for i := 0; i < BlockValues; i += 8 {
		putWord(to[i:], word(lows[i:])>>(low.shift&7)&lowMask|word(highs[i:])>>(high.shift&7)&highMask<<(low.bits&7))
	}
}

// unpackQ2K reads a 4-bit scale and minimum for each group, 256 pairs of bits, and the units of scales and minima.
func unpackQ2K(levels []byte, groups []Group, block []byte) {
	scaleUnit, minimumUnit := half(block[80:]), half(block[82:])
	for b := range 8 {
		join(levels[32*b:], field{block[16+b/4*32:], b % 4 * 2, 2}, field{bytes: block})
	}
	for g, terms := range block[:16] {
		groups[g] = Group{Scale: scaleUnit * float32(terms&15), Minimum: -float32(minimumUnit * float32(terms>>4))}
	}
}

// unpackQ3K reads 256 third bits, 256 pairs of bits, a 6-bit scale for each group, and the scales' unit.
func unpackQ3K(levels []byte, groups []Group, block []byte) {
	unit, scales := half(block[108:]), block[96:108]
	for b := range 8 {
		join(levels[32*b:], field{block[32+b/4*32:], b % 4 * 2, 2}, field{block, b, 1})
	}
	for g := range 16 {
		scale := scales[g%8]>>(g/8*4)&15 | scales[8+g%4]>>(g/4*2)&3<<4
		groups[g] = Group{Scale: unit * float32(int(scale)-32)}
	}
}

// unpackQ4K reads 16 bytes of scales and 256 nibbles.
func unpackQ4K(levels []byte, groups []Group, block []byte) {
	for b := range 8 {
		join(levels[32*b:], field{block[16+b/2*32:], b % 2 * 4, 4}, field{bytes: block})
	}
	sixBitTerms(groups, block)
}

// unpackQ5K reads 16 bytes of scales, 256 fifth bits and 256 nibbles.
func unpackQ5K(levels []byte, groups []Group, block []byte) {
	for b := range 8 {
		join(levels[32*b:], field{block[48+b/2*32:], b % 2 * 4, 4}, field{block[16:], b, 1})
	}
	sixBitTerms(groups, block)
}

// sixBitTerms reads the units of scales and minima, and then eight of each. The last four keep their top bits in
// the spare bits of the first four.
func sixBitTerms(groups []Group, block []byte) {
	scaleUnit, minimumUnit, packed := half(block), half(block[2:]), block[4:16]
	put := func(b int, scale, minimum byte) {
		both(groups, b, Group{Scale: scaleUnit * float32(scale), Minimum: -float32(minimumUnit * float32(minimum))})
	}
	for b := range 4 {
		put(b, packed[b]&63, packed[b+4]&63)
		put(b+4, packed[b+8]&15|packed[b]>>6<<4, packed[b+8]>>4|packed[b+4]>>6<<4)
	}
}

// unpackQ6K reads 256 nibbles, 256 pairs of top bits, a signed scale for each group, and the scales' unit.
func unpackQ6K(levels []byte, groups []Group, block []byte) {
	unit := half(block[208:])
	for b := range 8 {
		join(levels[32*b:], field{block[b/4*64+b%2*32:], b % 4 / 2 * 4, 4}, field{block[128+b/4*32:], b % 4 * 2, 2})
	}
	for g, scale := range block[192:208] {
		groups[g] = Group{Scale: unit * float32(int8(scale)), Zero: 32}
	}
}
