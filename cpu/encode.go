package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// An encoder makes a panel. Scales go straight to their places; words are gathered by channel, and then
// interleaved into lines.
type encoder struct {
	kernels *kernel.Set
	packing backend.Packing
	format  panel.Format
	depth   int
	row     *backend.BlockRow
	err     error

	panel          panel.Panel
	stored, levels []byte
	values, scales []float32
	halves         []uint16
	gathered       []uint32 // [channel, word]
	lines, stride  int
}

func (e *encoder) begin() {
	e.lines = e.format.Lines(e.depth)
	e.stride = roundUp(e.lines, 32) + 16 // an odd number of cache lines spreads the channels over the cache
	e.gathered = memory.Scratch(e.gathered, panel.Width*e.stride)
	e.values = memory.Scratch(e.values, e.depth)
	e.levels = memory.Scratch(e.levels, e.depth)
	e.scales = memory.Scratch(e.scales, roundUp(e.depth/panel.Block, panel.Block))[:e.depth/panel.Block]
}

func (e *encoder) words(channel int) []uint32 { return e.gathered[channel*e.stride:][:e.lines] }

// putHalves rounds a channel's terms to their places among the other channels'.
func (e *encoder) putHalves(channel int, terms []float32) {
	whole := roundUp(len(terms), panel.Block)
	e.halves = memory.Scratch(e.halves, whole)
	e.kernels.ToF16(e.halves, terms[:whole])
	dst, stride, second := memory.As[uint16](e.panel.Scales)[channel:], e.format.ScaleBytes(panel.Block)/2, e.packing.Terms()-1
	for i, half := range e.halves[:len(terms)] {
		dst[i>>second*stride+i&second*panel.Width] = half
	}
}

// putLevels stores the encoder's row as it is.
func (e *encoder) putLevels(channel int) {
	e.putHalves(channel, e.values[:copy(e.values, e.row.Terms)])
	if e.format.TopBits() == 0 {
		copy(memory.As[byte](e.words(channel)), e.row.Levels)
		return
	}
	levels, nibbles, tops := memory.As[uint32](e.row.Levels), e.words(channel), memory.As[uint32](e.panel.Scales)[channel:]
	bits, mask := e.format.TopBits(), e.format.TopMask()
	for b := range len(e.scales) {
		var top [3]uint32
		block := (*[panel.Block / 4]uint32)(levels[b*panel.Block/4:])
		for i, four := range block {
			line, shift := e.format.Top(i)
			top[line] |= four & mask >> 4 << shift
		}
		for i := range panel.Planes {
			nibbles[b*panel.Planes+i] = block[i]&0x0f0f0f0f | block[panel.Planes+i]&0x0f0f0f0f<<4
		}
		for line := 1; line <= bits; line++ {
			tops[(b*(1+bits)+line)*panel.Width] = top[line]
		}
	}
}

func (e *encoder) encode(channel int, from weight.Encoding, stored []byte, n int) {
	if e.packing.KeepsLevels(from) || e.packing > backend.Bits4 { // Our kernels round faster, but only to the first packings.
		e.row.Encode(from, stored)
		e.putLevels(channel)
		return
	}
	if e.format == panel.BF16 {
		words := memory.As[byte](e.words(channel))
		clear(words[copy(words, stored):])
		return
	}
	e.decode(from, stored, n)
	switch e.format {
	case panel.F32:
		copy(e.words(channel), memory.As[uint32](e.values))
	case panel.I16:
		e.encodeI16(channel)
	default:
		e.encodeCentred(channel)
	}
}

func (e *encoder) decode(from weight.Encoding, stored []byte, n int) {
	switch whole := n == e.depth; {
	case whole && from == weight.BF16:
		e.kernels.FromBF16(e.values, memory.As[uint16](stored))
	case whole && from == weight.F16:
		e.kernels.FromF16(e.values, memory.As[uint16](stored))
	default:
		from.Decode(e.values[:n], stored)
		clear(e.values[n:])
	}
}

// encodeI16 scales by powers of two, which keeps every bit of all but the smallest bfloat16 weights.
func (e *encoder) encodeI16(channel int) {
	const mantissa = 1<<23 - 1
	pairs := memory.As[int16](e.words(channel))
	for k := 0; k < e.depth; k += panel.Slab {
		slab := e.values[k:min(k+panel.Slab, e.depth)]
		scale := e.kernels.I16Scale(slab)
		if scale < math.MaxFloat32 {
			scale = math.Float32frombits((math.Float32bits(scale) + mantissa) &^ mantissa)
		}
		e.kernels.ToI16(pairs[k:], slab, 1/scale)
		memory.As[float32](e.panel.Scales[e.format.ScaleBytes(k):])[channel] = scale
	}
}

func (e *encoder) encodeCentred(channel int) {
	if e.format.HasBytes() {
		e.kernels.Levels[panel.Q8Short](memory.As[byte](e.words(channel)), e.scales, e.values)
	} else {
		e.kernels.Levels[panel.Q4](e.levels, e.scales, e.values)
		weight.JoinNibbles(memory.As[byte](e.words(channel)), e.levels)
	}
	e.putHalves(channel, e.scales)
}

func (e *encoder) interleave() {
	for i := 0; i < e.lines; i += 4 {
		transpose(e.panel.Line(i), e.panel.Line(i+1), e.panel.Line(i+2), e.panel.Line(i+3), e.gathered[i:], e.stride)
	}
}

// transpose fills four lines from channels that are stride words apart.
func transpose(a, b, c, d *[panel.Width]uint32, channels []uint32, stride int) {
	for i := range panel.Width {
		words := (*[4]uint32)(channels[i*stride:])
		a[i], b[i], c[i], d[i] = words[0], words[1], words[2], words[3]
	}
}
