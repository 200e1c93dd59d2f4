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
		interleave(as[uint32](m.Data[m.topsAt():]), e.tops, panel, channel)
		interleave(as[uint16](m.Data[m.termsAt():]), e.terms, panel, channel)
	}
	return nil
}

func interleave[T any](panels, row []T, panel, channel int) {
	for i, value := range row {
		panels[(panel*len(row)+i)*panelRows+channel] = value
	}
}

// An encoder turns one stored row into words, top bits and terms.
type encoder struct {
	packing     backend.Packing
	values      []float32         // for 16 bits
	blocks      *backend.BlockRow // for levels
	words, tops []uint32
	terms       []uint16
}

func (m *matrix) newEncoder() *encoder {
	bits := m.packing.Bits()
	e := &encoder{packing: m.packing, words: make([]uint32, m.depth()*(bits-m.topBits())/32), tops: make([]uint32, m.depth()*m.topBits()/32)}
	if m.packing.Terms() == 0 {
		e.values = make([]float32, m.depth())
		return e
	}
	// Metal takes the least scale that holds a block. A search would change its logits.
	e.blocks = backend.NewBlockRow(m.packing, weight.Quantizer{Bits: bits, Tries: 1}, m.in)
	e.terms = make([]uint16, len(e.blocks.Terms))
	return e
}

func (e *encoder) encode(from weight.Encoding, stored []byte, n int) {
	switch {
	case e.blocks != nil:
		e.blocks.Encode(from, stored)
		e.putTerms()
		e.putLevels()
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

// putTerms rounds the row's terms. The kernels centre every integer level, so a minimum moves to the middle one.
func (e *encoder) putTerms() {
	terms, shift := e.blocks.Terms, float32(int(1)<<(e.packing.Bits()-1)-e.packing.Centre())
	for i, term := range terms {
		if i%2 == 1 && e.packing.Minima() {
			term += float32(shift * terms[i-1])
		}
		e.terms[i] = weight.ToF16(term)
	}
}

// putLevels stores the row's levels in their order.
func (e *encoder) putLevels() {
	to, levels := bytesOf(e.words), e.blocks.Levels
	switch bits := e.packing.Bits(); bits {
	case 8:
		for i, level := range levels {
			to[i] = level ^ 0x80
		}
	case 4:
		const size = blockValues / 2
		var signs byte
		if e.packing != backend.Table4 {
			signs = 0x88
		}
		for ; len(levels) > 0; to, levels = to[size:], levels[size:] {
			for i := range size / 2 {
				even, odd := levels[2*i]^signs, levels[2*i+1]^signs
				to[i], to[size/2+i] = even&15|odd<<4, even>>4|odd&^15
			}
		}
	default:
		clear(e.tops)
		for i := range to {
			even, odd, place := levels[2*i], levels[2*i+1], 2*i*(bits-4)
			to[i] = even&15 | odd<<4
			e.tops[place/32] |= uint32(even>>4|odd>>4<<(bits-4)) << (place % 32)
		}
	}
}
