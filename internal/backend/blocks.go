package backend

import "github.com/specdec/specdec/internal/weight"

// A BlockRow is one row of weights in a packing that has levels. Devices arrange their memory from it.
type BlockRow struct {
	// Levels has a byte for each weight, except that levels of 4 bits are as weight.JoinNibbles leaves them.
	Levels []byte
	// Terms has each block's scale, followed by its minimum or its second scale if the packing has one.
	Terms []float32

	packing   Packing
	quantizer weight.Quantizer
	cols      int
	values    []float32
	groups    []weight.Group
}

// NewBlockRow makes room for rows of cols weights, which it pads to whole blocks. The quantizer serves Bits8 and Bits4.
func NewBlockRow(p Packing, q weight.Quantizer, cols int) *BlockRow {
	blocks := (cols + weight.BlockValues - 1) / weight.BlockValues
	padded := blocks * weight.BlockValues
	r := &BlockRow{
		Levels: make([]byte, padded), Terms: make([]float32, blocks*p.Terms()),
		packing: p, quantizer: q, cols: cols, values: make([]float32, padded), groups: make([]weight.Group, 2*blocks),
	}
	if p.Bits() == 4 {
		r.Levels = r.Levels[:padded/2]
	}
	return r
}

// Encode keeps a stored row's own levels if the packing holds them, and otherwise rounds its values.
func (r *BlockRow) Encode(from weight.Encoding, stored []byte) {
	levels := r.Levels[:len(r.values)]
	if r.packing.suits(from) {
		from.Unpack(levels, r.groups, stored)
		if !r.packing.KeepsLevels(from) {
			r.mergeGroups(levels)
		}
		r.keepTerms()
	} else {
		from.Decode(r.values[:r.cols], stored)
		r.round(levels)
	}
	if r.packing.Bits() == 4 {
		weight.JoinNibbles(r.Levels, levels)
	}
}

func (r *BlockRow) keepTerms() {
	switch centre := float32(r.packing.Centre()); {
	case r.packing.Split():
		for i, g := range r.groups {
			r.Terms[i] = g.Scale
		}
	case r.packing.Minima():
		for i := 0; i < len(r.groups); i += 2 {
			g := r.groups[i]
			r.Terms[i], r.Terms[i+1] = g.Scale, float32(g.Scale*(centre-g.Zero))+g.Minimum
		}
	default:
		for i := range r.Terms {
			r.Terms[i] = r.groups[2*i].Scale
		}
	}
}

func (r *BlockRow) mergeGroups(levels []byte) {
	const size = weight.BlockValues
	for b := range len(levels) / size {
		r.groups[2*b] = weight.MergeGroups((*[size]byte)(levels[b*size:]), (*[2]weight.Group)(r.groups[2*b:]))
	}
}

func (r *BlockRow) round(levels []byte) {
	if r.packing != Float8 {
		r.quantizer.Quantize(levels, r.Terms, r.values)
		return
	}
	scale := weight.QuantizeE4M3(levels, r.values)
	for i := range r.Terms {
		r.Terms[i] = scale
	}
}
