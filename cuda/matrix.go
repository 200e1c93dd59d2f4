package cuda

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// A tile of weights is a panel of output channels by some columns of the summed axis; see weights.cuh.
const panelChannels, stepCols = 64, 64

var policy = backend.Policy{Minima: true, KeepMixed: true, RoundIntegers: true}

type weights struct {
	data           address
	channels, cols int32
	bits, offsets  int32
	gated, tiles   int32
}

type matrix struct {
	*buffer
	weights
	experts, expertBytes int
}

func (m *matrix) Shape() (out, in int) { return int(m.channels), int(m.cols) }

func newWeights(packing backend.Packing, out, in int, gated bool) weights {
	w := weights{channels: int32(out), cols: int32(in), bits: int32(packing.Bits()), offsets: flag(packing == backend.Bits4Min), gated: flag(gated)}
	w.tiles = int32(roundUp(ceilDiv(in, stepCols), w.stepTiles()))
	return w
}

func (w weights) exact() bool { return w.bits == 32 }

func (w weights) quantised() bool { return w.bits < 16 }

// places counts the packed rows: channels, or gates and up projections in groups of eight, for whole steps of the next product.
func (w weights) places() int {
	if w.gated != 0 {
		return 2 * roundUp(int(w.channels), stepCols)
	}
	return int(w.channels)
}

func (w weights) panels() int { return ceilDiv(w.places(), panelChannels) }

// stepTiles is how many of a panel's tiles a product takes at a time.
func (w weights) stepTiles() int { return 1 + int(flag(w.quantised())) }

func (w weights) steps() int { return int(w.tiles) / w.stepTiles() }

// stepBytes is the size of one panel's step.
func (w weights) stepBytes() int {
	const termBytes = 2
	values := panelChannels * stepCols * w.stepTiles()
	bytes := values * int(w.bits) / 8
	if w.quantised() {
		bytes += values / weight.BlockValues * int(1+w.offsets) * termBytes
	}
	return bytes
}

func (w weights) size() int {
	if w.exact() {
		return w.places() * int(w.cols) * backend.ElementBytes
	}
	return w.panels() * w.steps() * w.stepBytes()
}
