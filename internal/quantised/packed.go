package quantised

import (
	"encoding/binary"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// This file gives a byte to each number of a packed tensor. Packed numbers start at the lowest bits, and may span two words.

// across unpacks a tensor that has each row's cols numbers side by side.
func (j *joiner) across(packed weight.Tensor, bits, cols int) weight.Tensor {
	if bits < 1 || bits > 8 || cols < 1 || packed.Cols() != (cols*bits-1)/(8*packed.Encoding.Bytes(1))+1 {
		j.fail("has %s of shape %v, which is not rows of %d numbers of %d bits; the file is damaged, or config.json is another model's",
			packed.Name, packed.Shape, cols, bits)
	}
	if j.err != nil {
		return weight.Tensor{}
	}
	shape, size := append(slices.Clone(packed.Shape[:len(packed.Shape)-1]), cols), packed.RowBytes()
	return weight.Computed(packed.Name, weight.U8, shape, func(dst []byte, first int) error {
		rows := len(dst) / cols
		stored := make([]byte, rows*size+8) // unpack reads whole words
		err := packed.ReadRows(stored[:rows*size], first)
		for row := range rows {
			unpack(dst[row*cols:][:cols], stored[row*size:], bits)
		}
		return err
	})
}

// unpack spreads eight numbers at a time, by halving their run of bits three times.
func unpack(dst, stored []byte, bits int) {
	b := uint(bits) & 15
	fours, twos, ones := uint64(1)<<(4*b)-1, (uint64(1)<<(2*b)-1)*(1<<32|1), (uint64(1)<<b-1)*0x0001000100010001
	for ; len(dst) > 0; stored = stored[bits:] {
		w := binary.LittleEndian.Uint64(stored)
		w = w&fours | w>>(4*b)&fours<<32
		w = w&twos | w>>(2*b)&twos<<16
		w = w&ones | w>>b&ones<<8
		if len(dst) < 8 {
			copy(dst, binary.LittleEndian.AppendUint64(nil, w))
			return
		}
		binary.LittleEndian.PutUint64(dst, w)
		dst = dst[8:]
	}
}

func inOrder(row int) int { return row }

// evensFirst is a row's place in AWQ, whose words hold rows 0, 2, 4, 6, 1, 3, 5 and 7.
func evensFirst(row int) int { return row&^7 + row&7/2 + row%2*4 }

// down unpacks words that each hold the numbers of several rows. A row's place is in the same word as in order.
func (j *joiner) down(packed weight.Tensor, bits, rows int, place func(row int) int) weight.Tensor {
	if packed.Rows() != (rows*bits+31)/32 {
		j.misfit(packed)
	}
	if j.err != nil {
		return weight.Tensor{}
	}
	cols, size, mask := packed.Cols(), packed.RowBytes(), byte(1<<bits-1)
	return weight.Computed(packed.Name, weight.U8, []int{rows, cols}, func(dst []byte, first int) error {
		start, end := first*bits/32, ((first+len(dst)/cols)*bits+31)/32
		stored := make([]byte, (end-start)*size)
		err := packed.ReadRows(stored, start)
		for row := range len(dst) / cols {
			at, to := place(first+row)*bits-32*start, dst[row*cols:][:cols]
			words, shift := stored[at/32*size:], at%32
			for i := range to {
				to[i] = byte(binary.LittleEndian.Uint32(words[4*i:])>>(shift&31)) & mask
			}
			for i := 0; i < cols && shift+bits > 32; i++ {
				to[i] |= words[size+4*i] << (32 - shift) & mask
			}
		}
		return err
	})
}

// offset adds n to each byte of a tensor, and keeps the low bits.
func offset(t weight.Tensor, n byte, bits int) weight.Tensor {
	mask := byte(1<<uint(bits) - 1)
	return t.Converted(weight.U8, func(dst, stored []byte) {
		for i, level := range stored {
			dst[i] = (level + n) & mask
		}
	})
}
