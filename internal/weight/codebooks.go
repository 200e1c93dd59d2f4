package weight

import (
	"encoding/binary"
	"math/bits"
)

// This file unpacks those of GGUF's blocks that store indices into a codebook, whose entries are the magnitudes of
// four or eight weights. A level is a magnitude, with 8 added if the weight is negative, or in IQ1 shifted down.

var (
	tableIQ1    = Table{-7, 1, 9, 8: -9, -1, 7} // eight times −1, 0 and 1, shifted up or down by an eighth
	tableIQ2    = Table{8, 25, 43, 8: -8, -25, -43}
	tableIQ3XXS = Table{4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}
	tableIQ3S   = Table{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}
)

// putEight stores eight levels, from a nibble for each magnitude and a bit for each sign.
func putEight(levels []byte, nibbles uint32, signs byte) {
	w := uint64(nibbles)
	w = (w | w<<16) & 0x0000ffff0000ffff
	w = (w | w<<8) & 0x00ff00ff00ff00ff
	putWord(levels, (w|w<<4)&(15*ones)|spread(signs)<<3)
}

// evenSigns completes the low seven bits with an eighth that makes the number of negative weights even.
func evenSigns(seven uint32) byte { return byte(seven&127) | byte(bits.OnesCount32(seven&127))<<7 }

func pair(first, second uint16) uint32 { return uint32(first) | uint32(second)<<16 }

// halfOdd is a 4-bit scale of the IQ2 types and IQ3_XXS.
func halfOdd(unit float32, scale uint32, factor float32) Group {
	return Group{Scale: unit * (0.5 + float32(scale&15)) * factor}
}

// halfOddGroups reads a nibble for each group.
func halfOddGroups(groups []Group, unit float32, scales []byte) {
	for g := range 16 {
		groups[g] = halfOdd(unit, uint32(scales[g/2]>>(g%2*4)), 0.25)
	}
}

// unpackIQ2XXS reads the scales' unit, and for each 32 weights four indices, four times seven signs and a scale.
func unpackIQ2XXS(levels []byte, groups []Group, block []byte) {
	for b := range 8 {
		rest := binary.LittleEndian.Uint32(block[6+8*b:])
		for i, index := range block[2+8*b:][:4] {
			putEight(levels[32*b+8*i:], codebookIQ2XXS[index], evenSigns(rest>>(7*i)))
		}
		both(groups, b, halfOdd(half(block), rest>>28, 0.25))
	}
}

// unpackIQ2XS reads the scales' unit, 32 indices of 9 bits that each have seven signs, and the scales.
func unpackIQ2XS(levels []byte, groups []Group, block []byte) {
	for i := range 32 {
		code := uint32(binary.LittleEndian.Uint16(block[2+2*i:]))
		putEight(levels[8*i:], codebookIQ2XS[code&511], evenSigns(code>>9))
	}
	halfOddGroups(groups, half(block), block[66:])
}

// unpackIQ2S reads the scales' unit, 32 indices, 256 signs, the indices' top two bits, and the scales.
func unpackIQ2S(levels []byte, groups []Group, block []byte) {
	for i := range 32 {
		index := int(block[2+i]) | int(block[66+i/4]>>(i%4*2)&3)<<8
		putEight(levels[8*i:], codebookIQ2S[index], block[34+i])
	}
	halfOddGroups(groups, half(block), block[74:])
}

// unpackIQ3XXS reads the scales' unit, 64 indices, and for each 32 weights four times seven signs and a scale.
func unpackIQ3XXS(levels []byte, groups []Group, block []byte) {
	for b := range 8 {
		indices, rest := block[2+8*b:], binary.LittleEndian.Uint32(block[66+4*b:])
		for i := range 4 {
			putEight(levels[32*b+8*i:], pair(codebookIQ3XXS[indices[2*i]], codebookIQ3XXS[indices[2*i+1]]), evenSigns(rest>>(7*i)))
		}
		both(groups, b, halfOdd(half(block), rest>>28, 0.5))
	}
}

// unpackIQ3S reads the scales' unit, 64 indices, their ninth bits, 256 signs, and eight scales.
func unpackIQ3S(levels []byte, groups []Group, block []byte) {
	entry := func(i int) uint16 { return codebookIQ3S[int(block[2+i])|int(block[66+i/8]>>(i%8)&1)<<8] }
	for i := range 32 {
		putEight(levels[8*i:], pair(entry(2*i), entry(2*i+1)), block[74+i])
	}
	for b := range 8 {
		both(groups, b, Group{Scale: half(block) * float32(1+2*(block[106+b/2]>>(b%2*4)&15))})
	}
}

// oddEighths is a 3-bit scale of the IQ1 types.
func oddEighths(unit float32, scale uint16) Group {
	return Group{Scale: unit * float32(1+2*(scale&7)) / 8}
}

// unpackIQ1S reads the scales' unit, 32 indices, and for each 32 weights their top three bits, a scale and a shift.
func unpackIQ1S(levels []byte, groups []Group, block []byte) {
	for b := range 8 {
		rest := binary.LittleEndian.Uint16(block[34+2*b:])
		for i, index := range block[2+4*b:][:4] {
			putEight(levels[32*b+8*i:], codebookIQ1[uint16(index)|rest>>(3*i)&7<<8], -byte(rest>>15))
		}
		both(groups, b, oddEighths(half(block), rest>>12))
	}
}

// unpackIQ1M reads 32 indices, the top three bits and a shift for each, and four words. Each word has four scales
// and a quarter of their unit.
func unpackIQ1M(levels []byte, groups []Group, block []byte) {
	for i, index := range block[:32] {
		rest := block[32+i/2] >> (i % 2 * 4) & 15
		putEight(levels[8*i:], codebookIQ1[int(index)|int(rest&7)<<8], -(rest >> 3))
	}
	words := word(block[48:])
	unit := FromF16(uint16(words>>12&0xf | words>>24&0xf0 | words>>36&0xf00 | words>>48&0xf000))
	for g := range 16 {
		groups[g] = oddEighths(unit, uint16(words>>(g/4*16+g%4*3)))
	}
}
