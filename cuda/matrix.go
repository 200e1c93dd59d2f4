package cuda

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// A tile of weights is a panel of output channels by some columns of the summed axis; see weights.cuh.
const panelChannels, stepCols = 64, 64

// A code says what a weight's bits stand for.
type code int32

const (
	float32Code code = iota
	bfloat16Code
	int8Code
	int6Code
	int5Code
	int4Code
	e4m3Code
	listedCode
)

// A form is how tiles hold their weights.
type form struct {
	code                  code
	bits, groups, offsets int32
	list                  [len(weight.Table{})]byte
}

func formOf(packing backend.Packing, stored weight.Encoding) form {
	f := form{bits: int32(packing.Bits()), offsets: flag(packing.Minima())}
	f.code = map[int32]code{32: float32Code, 16: bfloat16Code, 8: int8Code, 6: int6Code, 5: int5Code, 4: int4Code}[f.bits]
	if f.quantised() {
		f.groups = stepCols / weight.BlockValues << flag(packing.Split())
	}
	switch packing {
	case backend.Float8:
		f.code = e4m3Code
	case backend.Table4:
		f.code = listedCode
		for i, number := range stored.Scheme().Table {
			f.list[i] = byte(int(number) + 128)
		}
	}
	return f
}

func (f form) exact() bool { return f.code == float32Code }

func (f form) quantised() bool { return f.bits < 16 }

// stepTiles is how many of a panel's tiles a product takes at a time.
func (f form) stepTiles() int { return 1 + int(flag(f.quantised())) }

// stepBytes is the size of one panel's step.
func (f form) stepBytes() int {
	const termBytes = 2
	return f.stepTiles() * panelChannels * int(stepCols*f.bits/8+f.groups*(1+f.offsets)*termBytes)
}

type weights struct {
	data address
	form
	first, channels, cols int32
	gated, tiles, blocks  int32
}

func newWeights(f form, out, in int, gated bool) weights {
	return weights{form: f, channels: int32(out), cols: int32(in), gated: flag(gated), tiles: int32(roundUp(ceilDiv(in, stepCols), f.stepTiles()))}
}

// places counts the packed rows: channels, or gates and up projections in groups of eight, for whole steps of the next product.
func (w weights) places() int {
	if w.gated != 0 {
		return 2 * roundUp(int(w.channels), stepCols)
	}
	return int(w.channels)
}

func (w weights) panels() int { return ceilDiv(w.places(), panelChannels) }

func (w weights) steps() int { return int(w.tiles) / w.stepTiles() }

func (w weights) size() int {
	if w.exact() {
		return w.places() * int(w.cols) * backend.ElementBytes
	}
	return w.panels() * w.steps() * w.stepBytes()
}

// A matrix is weights of one form.
type matrix struct {
	*buffer
	weights
	experts, expertBytes int
	order                address // of each expert's columns, if they are sorted
}

func (m *matrix) Shape() (out, in int) { return int(m.channels), int(m.cols) }

const mostPieces = 4

// A stack is the pieces of a matrix that one launch multiplies by. Those after the last have no channels.
type stack [mostPieces]weights

// stackOf gives a matrix's stack and the order of its columns, unless its pieces need several launches.
func stackOf(m backend.Matrix) (s stack, order address, ok bool) {
	pieces, mixed := m.(*backend.Pieces)
	if !mixed {
		return stack{m.(*matrix).weights}, m.(*matrix).order, true
	}
	for i, piece := range *pieces {
		m := piece.(*matrix)
		if i == mostPieces || m.order != 0 || m.exact() {
			return s, 0, false
		}
		first := s.channels()
		s[i] = m.weights
		s[i].first = int32(first)
	}
	return s, 0, true
}

func (s *stack) pieces() []weights {
	n := 0
	for n < len(s) && s[n].channels > 0 {
		n++
	}
	return s[:n]
}

func (s *stack) sum(of func(weights) int) (total int) {
	for _, w := range s.pieces() {
		total += of(w)
	}
	return total
}

func (s *stack) channels() int { return s.sum(func(w weights) int { return int(w.channels) }) }

func (s *stack) quantised() bool {
	return s.sum(func(w weights) int { return int(flag(w.quantised())) }) > 0
}

// blocks counts the blocks that have a team for each panel.
func (s *stack) blocks(teams int) int {
	return s.sum(func(w weights) int { return ceilDiv(w.panels(), teams) })
}
