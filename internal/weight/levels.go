package weight

import (
	"encoding/binary"
	"math"
	"sync"
)

// Every quantised encoding unpacks to a byte for each weight, its level, and a Group for each GroupValues of them.
// Both decoding and the devices' packings start from that.

// Sizes, in values.
const (
	GroupValues = 16
	BlockValues = 2 * GroupValues // A block's groups are equal unless the Scheme is Split.

	mostBlockValues = 256
)

// A Group turns levels into weights: Scale·(number − Zero) + Minimum, where the Scheme gives a level's number.
type Group struct{ Scale, Zero, Minimum float32 }

// A Scheme says what the levels and groups of an encoding can be.
type Scheme struct {
	Bits int // of a level
	// Without Minima, a group's Minimum is 0, and its Zero is the middle level, or 0 if levels are no integers.
	Minima bool
	// Split means that the two groups of a block may differ.
	Split bool
	// A level is its own number, unless it is an index into a Table or the bits of an E4M3 Float.
	Table *Table
	Float bool
}

// A Table has the number for each level of 4 bits.
type Table [16]int8

// Unpack reads a stored row. The levels and groups have room for its whole blocks.
func (e Encoding) Unpack(levels []byte, groups []Group, stored []byte) {
	l := e.layout()
	for b := range len(stored) / l.bytes {
		l.unpack(levels[b*l.values:], groups[b*l.values/GroupValues:], stored[b*l.bytes:][:l.bytes])
	}
}

type blockRoom struct {
	levels [mostBlockValues]byte
	groups [mostBlockValues / GroupValues]Group
}

// blockRooms spares an allocation for each row, since what Unpack is given escapes.
var blockRooms = sync.Pool{New: func() any { return new(blockRoom) }}

func (e Encoding) decodeBlocks(dst []float32, src []byte) {
	room := blockRooms.Get().(*blockRoom)
	defer blockRooms.Put(room)
	scheme := e.Scheme()
	for first := 0; first < len(dst); first += mostBlockValues {
		n := min(mostBlockValues, len(dst)-first)
		e.Unpack(room.levels[:], room.groups[:], src[e.Bytes(first):][:e.Bytes(n)])
		for i := 0; i < n; i += GroupValues {
			scheme.Expand(dst[first+i:], room.levels[i:min(i+GroupValues, n)], room.groups[i/GroupValues])
		}
	}
}

// Expand gives the weights of levels that share a group.
func (s Scheme) Expand(dst []float32, levels []byte, g Group) {
	dst = dst[:len(levels)]
	switch {
	case s.Table != nil:
		for i, level := range levels {
			dst[i] = g.Scale * float32(s.Table[level&15])
		}
	case s.Float:
		for i, level := range levels {
			dst[i] = g.Scale * FromE4M3(level)
		}
	case s.Minima:
		for i, level := range levels {
			// The product is rounded before the sum, since a fused multiply-add would give other bits on other processors.
			dst[i] = float32(g.Scale*(float32(level)-g.Zero)) + g.Minimum
		}
	default:
		for i, level := range levels {
			dst[i] = g.Scale * (float32(level) - g.Zero)
		}
	}
}

// An unpacked block is its levels and then its two groups.
const (
	groupBytes    = 12
	unpackedBytes = BlockValues + 2*groupBytes
)

// PutUnpacked stores whole blocks of levels with their groups, in the layout of every unpacked encoding.
func PutUnpacked(dst, levels []byte, groups []Group) {
	for b := range len(levels) / BlockValues {
		block := (*[unpackedBytes]byte)(dst[b*unpackedBytes:])
		*(*[BlockValues]byte)(block[:]) = [BlockValues]byte(levels[b*BlockValues:])
		for i, g := range groups[2*b:][:2] {
			to := block[BlockValues+i*groupBytes:]
			putFloat(to, g.Scale)
			putFloat(to[4:], g.Zero)
			putFloat(to[8:], g.Minimum)
		}
	}
}

func readUnpacked(levels []byte, groups []Group, block []byte) {
	*(*[BlockValues]byte)(levels) = [BlockValues]byte(block)
	for i := range 2 {
		from := block[BlockValues+i*groupBytes:][:groupBytes]
		groups[i] = Group{float(from), float(from[4:]), float(from[8:])}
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

// ones has a 1 in each byte. Levels are moved eight at a time, since a usual file has billions.
const ones = 0x0101010101010101

func word(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }

func putWord(b []byte, w uint64) { binary.LittleEndian.PutUint64(b, w) }

func half(b []byte) float32 { return FromF16(binary.LittleEndian.Uint16(b)) }

func float(b []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(b)) }

func putFloat(b []byte, f float32) { binary.LittleEndian.PutUint32(b, math.Float32bits(f)) }
