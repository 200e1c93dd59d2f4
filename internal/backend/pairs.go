package backend

import "math"

// MaxPairWidth is the most candidates in a row of Pairs.
const MaxPairWidth = 32

// Pairs scores a drafter's candidates after each token that may come before them. Its rows come in blocks. The tokens
// before a row are the candidates of the row above it, or the anchor in a block's first row.
//
// The score of b after a is b's log-probability + ⟨a's predecessor code, b's successor code⟩ + temperature·Gumbel.
// A row's candidates share out their total probability anew, by the softmax of those scores.
// All tensors are dense.
type Pairs struct {
	IDs, LogProbs Tensor // from TopK
	Depth         int    // the rows of a block
	// These have a code for each of the IDs. Predecessors then has one for each block's anchor.
	Predecessors, Successors Tensor
	Noise                    Tensor // the words of AppendNoise for each row
	// Children has a row for each of the IDs, with the best candidates after the token at that place of the row above,
	// best first. ChildOf reads them. It has at most as many columns as IDs.
	Children Tensor
}

// A Pairer runs Pairs, which would take the host too long beside a fast device.
type Pairer interface{ Pairs(Pairs) }

// AppendNoise adds a row's temperature and sample.PositionKey to words.
func AppendNoise(words []int32, temperature float32, key uint64) []int32 {
	return append(words, int32(math.Float32bits(temperature)), int32(key), int32(key>>32))
}

// ChildOf takes apart a word of Pairs.Children. The place is in the last bits of the chance, so that ties go to the earlier.
func ChildOf(word int32) (place int, chance float32) {
	const bits = MaxPairWidth - 1
	return int(bits - word&bits), math.Float32frombits(uint32(word &^ bits))
}
