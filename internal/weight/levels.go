package weight

import "encoding/binary"

// BlockValues is how many levels share a scale.
const BlockValues = 32

// ReadLevels copies a row of Q8_0, Q4_0, Q4_1 or Q4_K into the one layout from which devices pack quantised
// weights, and rounds nothing. A value is scale·(level − centre) + minimum.
//
// A block of Q8_0 gives 32 bytes centred on 128. The others give 16 bytes as JoinNibbles leaves them, centred
// on 8 for Q4_0 and on 0 for the rest. Terms gets each block's scale, followed by its minimum for Q4_1 and Q4_K.
func (e Encoding) ReadLevels(levels []byte, terms []float32, stored []byte) {
	switch e {
	case Q8Zero:
		readQ8Zero(levels, terms, stored)
	case Q4Zero:
		readNibbles(levels, terms, stored, 1)
	case Q4One:
		readNibbles(levels, terms, stored, 2)
	case Q4K:
		readQ4K(levels, terms, stored)
	default:
		panic("weight: the levels of " + e.String() + " do not fit blocks of 8 or 4 bits")
	}
}

func readQ8Zero(levels []byte, scales []float32, stored []byte) {
	const blockBytes, signs = 34, 0x8080808080808080
	for b := range len(stored) / blockBytes {
		block, to := (*[blockBytes]byte)(stored[blockBytes*b:]), (*[BlockValues]byte)(levels[BlockValues*b:])
		scales[b] = half(block[:])
		putWord(to[0:], word(block[2:])^signs)
		putWord(to[8:], word(block[10:])^signs)
		putWord(to[16:], word(block[18:])^signs)
		putWord(to[24:], word(block[26:])^signs)
	}
}

// readNibbles reads blocks that have some float16 terms and then 16 bytes.
func readNibbles(levels []byte, terms []float32, stored []byte, perBlock int) {
	for b := 0; len(stored) > 0; b++ {
		for i := range perBlock {
			terms[b*perBlock+i] = half(stored[2*i:])
		}
		*(*[16]byte)(levels[16*b:]) = [16]byte(stored[2*perBlock:])
		stored = stored[2*perBlock+16:]
	}
}

// readQ4K splits each stored block of 256 into its eight groups. Each pair of groups shares 32 bytes.
func readQ4K(levels []byte, terms []float32, stored []byte) {
	const blockBytes, low = 144, 0x0f0f0f0f0f0f0f0f
	for b := range len(stored) / blockBytes {
		block := (*[blockBytes]byte)(stored[b*blockBytes:])
		groupScales((*[16]float32)(terms[16*b:]), block[:])
		for pair := range 4 {
			from, to := (*[32]byte)(block[16+32*pair:]), (*[32]byte)(levels[128*b+32*pair:])
			for i := 0; i < 16; i += 8 {
				first, second := word(from[i:]), word(from[16+i:])
				putWord(to[i:], first&low|second&low<<4)
				putWord(to[16+i:], first>>4&low|second&^low)
			}
		}
	}
}

// JoinNibbles halves blocks of 4-bit levels: the first 16 become low nibbles and the rest high ones.
// It may work in place.
func JoinNibbles(dst, levels []byte) {
	for ; len(levels) >= BlockValues; dst, levels = dst[BlockValues/2:], levels[BlockValues:] {
		from, to := (*[BlockValues]byte)(levels), (*[BlockValues / 2]byte)(dst)
		putWord(to[0:], word(from[0:])|word(from[16:])<<4)
		putWord(to[8:], word(from[8:])|word(from[24:])<<4)
	}
}

func word(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }

func putWord(b []byte, w uint64) { binary.LittleEndian.PutUint64(b, w) }
