package panel

import "github.com/specdec/specdec/internal/weight"

// A strand is half of a block: the first pair of every four values, or the second. Without VNNI, x86 multiplies
// bytes into an int16 for each strand, and is faster if that can hold a whole block's sum. By the Cauchy–Schwarz
// inequality it can, if the levels have at most these Euclidean lengths before rounding, which adds at most 2 to each.
const (
	StrandLength      = 240
	InputStrandLength = 133
)

// InputMultiples replaces InputBias where strands are summed apart: an int16 for each, which times InputScale is its
// scale. InputStart then has an int16 for each too. It takes off the weights' centre, and the sum may wrap on its way.
const InputMultiples = InputBias

// Quantizer is how the portable kernels round weights to the format. The other sets try a scale for each lane,
// over the same span.
func (f Format) Quantizer() weight.Quantizer {
	if f.HasBytes() {
		return weight.SearchingQuantizer(8)
	}
	return weight.SearchingQuantizer(4)
}
