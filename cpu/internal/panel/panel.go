// Package panel defines how weights and inputs lie in memory, for the kernels and for their generator.
//
// A panel is Width output channels with the summed axis outermost. It is made of lines, each with a 32-bit
// word for every channel, so that a kernel multiplies a line by one broadcast word of input and never sums
// across a vector.
package panel

import (
	"encoding/binary"

	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/internal/weight"
)

// A Panel is a view of one panel, or of its end.
type Panel struct {
	Format Format
	// Weights starts at the first line. From I16 on, line i is in plane i%Planes, and planes are Plane bytes apart.
	Weights []byte
	Plane   int
	Scales  []byte
	Table   Table
}

// A Table has the level for each nibble of Q4Table, in both of the ways that processors multiply bytes.
type Table struct {
	Centred [16]byte
	Signed  weight.Table
}

// NewTable takes the numbers that nibbles stand for.
func NewTable(numbers weight.Table) Table {
	t := Table{Signed: numbers}
	for i, number := range numbers {
		t.Centred[i] = byte(int(number) + Q4Table.Centre())
	}
	return t
}

// A Stack is the layout of some panels of one format and depth: each plane in turn, and then all the scales.
type Stack struct {
	Bytes int
	Table Table

	format        Format
	plane         int // from one to the next
	share, scales int // bytes of one panel, in a plane and among the scales
}

// NewStack skews the planes so that they do not contend for the same cache sets.
func NewStack(f Format, panels, depth int) Stack {
	const page = 4096
	s := Stack{format: f, share: f.PlaneBytes(depth), scales: f.ScaleBytes(depth)}
	s.plane = panels * s.share
	if f < I16 {
		s.plane /= Planes
	} else {
		s.plane += (page/Planes - s.plane) & (page - 1)
	}
	s.Bytes = Planes*s.plane + panels*s.scales
	return s
}

// View points p at panel i of the stack in data.
func (s *Stack) View(p *Panel, data []byte, i int) {
	p.Format, p.Plane, p.Table = s.format, s.plane, s.Table
	p.Weights, p.Scales = data[i*s.share:], data[Planes*s.plane+i*s.scales:]
}

// Line returns a word for each channel.
func (p *Panel) Line(i int) *[Width]uint32 {
	offset := i * LineBytes
	if p.Format >= I16 {
		offset = i%Planes*p.Plane + i/Planes*LineBytes
	}
	return (*[Width]uint32)(memory.As[uint32](p.Weights[offset:]))
}

// ReadBlock unpacks one channel of block b, with a scale for each half. A value is scale·(level − centre) + minimum.
func (p *Panel) ReadBlock(levels *[Block]byte, b, channel int) (scales [2]float32, minimum float32) {
	f := p.Format
	lines, terms := f.Lines(Block), p.Scales[f.ScaleBytes(b*Block):]
	for i := range Block / 4 {
		word := p.Line(b*lines + i%lines)[channel]
		if !f.HasBytes() {
			word = word >> (i / lines * 4) & 0x0f0f0f0f
		}
		if line, shift := f.Top(i); f.TopBits() > 0 {
			word |= memory.As[uint32](terms)[line*Width+channel] >> shift << 4 & f.TopMask()
		}
		binary.LittleEndian.PutUint32(levels[4*i:], word)
	}
	if f == Q4Table {
		for i, level := range levels {
			levels[i] = p.Table.Centred[level]
		}
	}
	halves := memory.As[uint16](terms)
	scale := weight.FromF16(halves[channel])
	switch {
	case f.Split():
		return [2]float32{scale, weight.FromF16(halves[Width+channel])}, 0
	case f.HasMinima():
		minimum = weight.FromF16(halves[Width+channel])
	}
	return [2]float32{scale, scale}, minimum
}

// ReadChannel fills dst with the first values of one channel.
func (p *Panel) ReadChannel(dst []float32, channel int) {
	switch p.Format {
	case F32:
		for k := range dst {
			dst[k] = memory.As[float32](p.Weights)[k*Width+channel]
		}
	case Pairs:
		for k := range dst {
			dst[k] = float32(int16(p.Line(k / 2)[channel] >> (k % 2 * 16)))
		}
	case BF16:
		for k := range dst {
			dst[k] = weight.FromBF16(uint16(p.Line(k / 2)[channel] >> (k % 2 * 16)))
		}
	case I16:
		scales, pair := memory.As[float32](p.Scales), uint32(0)
		for k := range dst {
			if pair >>= 16; k%2 == 0 {
				pair = p.Line(k / 2)[channel]
			}
			dst[k] = scales[k/Slab*Width+channel] * float32(int16(pair))
		}
	default:
		var levels [Block]byte
		for first := 0; first < len(dst); first += Block {
			scales, minimum := p.ReadBlock(&levels, first/Block, channel)
			for k, level := range levels[:min(Block, len(dst)-first)] {
				dst[first+k] = scales[k/(Block/2)]*float32(int(level)-p.Format.Centre()) + minimum
			}
		}
	}
}
