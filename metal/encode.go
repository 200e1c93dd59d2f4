package metal

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// readBytes is about how much of a tensor one goroutine reads at a time.
const readBytes = 1 << 20

// fill encodes the parts' rows, on all processors.
func (m *matrix) fill(parts []weight.Tensor) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	row := 0
	for _, part := range parts {
		most := roundUp(readBytes/part.RowBytes()+1, panelRows)
		for first := 0; first < part.Rows(); first += most {
			rows, at := part.Slice(first, min(most, part.Rows()-first)), row+first
			group.Go(func() error { return m.encodeRows(rows, at) })
		}
		row += part.Rows()
	}
	return group.Wait()
}

func (m *matrix) encodeRows(rows weight.Tensor, first int) error {
	stored := make([]byte, rows.Rows()*rows.RowBytes())
	if err := rows.ReadRows(stored, 0); err != nil {
		return err
	}
	e := m.newEncoder()
	for i := range rows.Rows() {
		e.encode(rows.Encoding, stored[i*rows.RowBytes():][:rows.RowBytes()], m.in)
		panel, channel := m.place(first + i)
		interleave(as[uint32](m.Data), e.words, panel, channel)
		interleave(as[uint16](m.Data[m.wordBytes():]), e.scales, panel, channel)
	}
	return nil
}

func interleave[T any](panels, row []T, panel, channel int) {
	for i, value := range row {
		panels[(panel*len(row)+i)*panelRows+channel] = value
	}
}

// An encoder turns one stored row into words and scales.
type encoder struct {
	packing backend.Packing
	values  []float32         // for 16 bits
	blocks  *backend.BlockRow // for 8 and 4 bits
	words   []uint32
	scales  []uint16
}

func (m *matrix) newEncoder() *encoder {
	bits := m.packing.Bits()
	e := &encoder{packing: m.packing, words: make([]uint32, m.depth()*bits/32)}
	if m.packing.Terms() == 0 {
		e.values = make([]float32, m.depth())
		return e
	}
	// Metal takes the least scale that holds a block. A search would change its logits.
	e.blocks = backend.NewBlockRow(m.packing, weight.Quantizer{Bits: bits, Tries: 1}, m.in)
	e.scales = make([]uint16, len(e.blocks.Terms))
	return e
}

func (e *encoder) encode(from weight.Encoding, stored []byte, n int) {
	switch {
	case e.blocks != nil:
		e.blocks.Encode(from, stored)
		for b, scale := range e.blocks.Terms {
			e.putBlock(b, scale)
		}
	case e.packing == backend.Bits32:
		from.Decode(as[float32](e.words)[:n], stored)
	case from == weight.BF16:
		copy(bytesOf(e.words), stored)
	default:
		from.Decode(e.values[:n], stored)
		for i, value := range e.values {
			as[uint16](e.words)[i] = weight.ToBF16(value)
		}
	}
}

// putBlock stores a block's levels in their order, in two's complement.
func (e *encoder) putBlock(b int, scale float32) {
	size := blockValues * e.packing.Bits() / 8
	to, levels := bytesOf(e.words)[b*size:][:size], e.blocks.Levels[b*size:][:size]
	e.scales[b] = weight.ToF16(scale)
	switch {
	case scale == 0:
		clear(to)
	case e.packing == backend.Bits8:
		for i, level := range levels {
			to[i] = level ^ 0x80
		}
	default:
		for i := range size / 2 {
			even, odd := levels[2*i]^0x88, levels[2*i+1]^0x88
			to[i], to[size/2+i] = even&15|odd<<4, even>>4|odd&^15
		}
	}
}
