package backend

import "github.com/specdec/specdec/internal/weight"

// A BlockRow is one row of weights in a packing of 8 or 4 bits, laid out as weight.Encoding.ReadLevels describes.
type BlockRow struct {
	Levels []byte
	Terms  []float32

	packing   Packing
	quantizer weight.Quantizer
	cols      int
	values    []float32
}

// NewBlockRow makes room for rows of cols weights, which it pads with zeros to whole blocks.
func NewBlockRow(p Packing, q weight.Quantizer, cols int) *BlockRow {
	blocks := (cols + weight.BlockValues - 1) / weight.BlockValues
	padded := blocks * weight.BlockValues
	return &BlockRow{
		Levels: make([]byte, padded*p.Bits()/8, padded), Terms: make([]float32, blocks*p.Terms()),
		packing: p, quantizer: q, cols: cols, values: make([]float32, padded),
	}
}

// Encode keeps a stored row's own levels if the packing holds them, and otherwise rounds its values.
func (r *BlockRow) Encode(from weight.Encoding, stored []byte) {
	if r.packing.KeepsLevels(from) {
		from.ReadLevels(r.Levels, r.Terms, stored)
		return
	}
	from.Decode(r.values[:r.cols], stored)
	levels := r.Levels[:len(r.values)]
	r.quantizer.Quantize(levels, r.Terms, r.values)
	if r.packing == Bits4 {
		weight.JoinNibbles(r.Levels, levels)
	}
}
