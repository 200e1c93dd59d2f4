package weight

import "encoding/binary"

// Each decoder expands one of GGUF's blocks. Products are rounded with float32() before a sum, since
// a fused multiply-add would give other bits on other processors.

func half(b []byte) float32 { return FromF16(binary.LittleEndian.Uint16(b)) }

// decodeQ8Zero reads a scale and 32 signed bytes.
func decodeQ8Zero(dst []float32, block []byte) {
	scale := half(block)
	for i, q := range block[2:34] {
		dst[i] = scale * float32(int8(q))
	}
}

// decodeQ4Zero reads a scale and 32 nibbles, centred on 8.
func decodeQ4Zero(dst []float32, block []byte) {
	centred(dst, unpack(block[2:], 0), half(block), 8)
}

// decodeQ4One reads a scale, a minimum and 32 nibbles.
func decodeQ4One(dst []float32, block []byte) {
	affine(dst, unpack(block[4:], 0), half(block), half(block[2:]))
}

// decodeQ5Zero reads a scale, 32 fifth bits and 32 nibbles, centred on 16.
func decodeQ5Zero(dst []float32, block []byte) {
	centred(dst, unpack(block[6:], binary.LittleEndian.Uint32(block[2:])), half(block), 16)
}

// decodeQ5One reads a scale, a minimum, 32 fifth bits and 32 nibbles.
func decodeQ5One(dst []float32, block []byte) {
	affine(dst, unpack(block[8:], binary.LittleEndian.Uint32(block[4:])), half(block), half(block[2:]))
}

// unpack joins fifth bits to 16 bytes whose low nibbles are the first 16 values and whose high nibbles are the rest.
func unpack(nibbles []byte, fifth uint32) (levels [32]uint8) {
	for i, q := range nibbles[:16] {
		levels[i] = q&15 | uint8(fifth>>i&1)<<4
		levels[i+16] = q>>4 | uint8(fifth>>(i+16)&1)<<4
	}
	return levels
}

func centred(dst []float32, levels [32]uint8, scale float32, centre int) {
	for i, q := range levels {
		dst[i] = scale * float32(int(q)-centre)
	}
}

func affine(dst []float32, levels [32]uint8, scale, minimum float32) {
	for i, q := range levels {
		dst[i] = float32(scale*float32(q)) + minimum
	}
}

// decodeQ4K reads 16 bytes of scales and 256 nibbles.
func decodeQ4K(dst []float32, block []byte) {
	var noFifthBits [32]byte
	decodeGroups(dst, block, noFifthBits[:], block[16:])
}

// decodeQ5K reads 16 bytes of scales, 256 fifth bits and 256 nibbles.
func decodeQ5K(dst []float32, block []byte) { decodeGroups(dst, block, block[16:48], block[48:]) }

// decodeGroups expands eight groups of 32 values. Two groups share 32 bytes of nibbles; group g owns bit g of the fifth bits.
func decodeGroups(dst []float32, head, fifth, nibbles []byte) {
	var terms [16]float32
	groupScales(&terms, head)
	for g := range 8 {
		var levels [32]uint8
		for i, q := range nibbles[g/2*32:][:32] {
			levels[i] = q>>(g%2*4)&15 | fifth[i]>>g&1<<4
		}
		affine(dst[32*g:], levels, terms[2*g], terms[2*g+1])
	}
}

// groupScales gives the scale and then the minimum of each group of a Q4_K or Q5_K block. A value is scale·level + minimum.
func groupScales(terms *[16]float32, block []byte) {
	scaleUnit, minimumUnit := half(block), half(block[2:])
	for g := range 8 {
		scale, minimum := groupLevels(block[4:16], g)
		terms[2*g], terms[2*g+1] = scaleUnit*float32(scale), -float32(minimumUnit*float32(minimum))
	}
}

// groupLevels finds a group's 6-bit scale and minimum. The last four groups keep their top bits in the spare bits of the first four.
func groupLevels(packed []byte, g int) (scale, minimum uint8) {
	if g < 4 {
		return packed[g] & 63, packed[g+4] & 63
	}
	return packed[g+4]&15 | packed[g-4]>>6<<4, packed[g+4]>>4 | packed[g]>>6<<4
}

// decodeQ6K reads 256 nibbles, 256 pairs of top bits, a signed scale for every 16 values, and the scales' unit.
func decodeQ6K(dst []float32, block []byte) {
	const ones = 0x0101010101010101
	unit := half(block[208:])
	for g := range 8 {
		nibbles, tops := block[g/4*64+g%2*32:][:32], block[128+g/4*32:][:32]
		for i := 0; i < 32; i += 8 { // eight levels at a time, since a usual file has a billion
			low, high := binary.LittleEndian.Uint64(nibbles[i:])>>(g%4/2*4), binary.LittleEndian.Uint64(tops[i:])>>(g%4*2)
			levels, scale := low&(15*ones)|high&(3*ones)<<4, unit*float32(int8(block[192+2*g+i/16]))
			for k, to := 0, (*[8]float32)(dst[32*g+i:]); k < len(to); k, levels = k+1, levels>>8 {
				to[k] = scale * float32(int32(levels&63)-32)
			}
		}
	}
}
