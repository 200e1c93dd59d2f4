// Package weighttest makes random quantised matrices for tests.
package weighttest

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// Random returns a matrix with random levels, whose largest weight in each stored block is from 1/4 to 4.
// GGUF's encodings need rows of whole blocks.
func Random(e weight.Encoding, rows, cols int, seed uint64) weight.Tensor {
	random, data := rand.New(rand.NewPCG(seed, uint64(e))), make([]byte, rows*e.Bytes(cols))
	values := make([]float32, e.BlockSize())
	for block := range slices.Chunk(data, e.Bytes(e.BlockSize())) {
		for largest := float32(0); !(largest >= 0.25 && largest <= 4); {
			fill(random, e, block)
			e.Decode(values, block)
			largest = max(slices.Max(values), -slices.Min(values))
		}
	}
	return weight.Tensor{Name: "random", Encoding: e, Shape: []int{rows, cols}, Data: bytes.NewReader(data)}
}

func fill(random *rand.Rand, e weight.Encoding, block []byte) {
	if e != e.Unpacked() {
		for i := range block {
			block[i] = byte(random.Uint32())
		}
		return
	}
	s, levels := e.Scheme(), make([]byte, weight.BlockValues)
	for i := range levels {
		levels[i] = byte(random.IntN(1 << s.Bits))
	}
	scale := func() float32 { return weight.FromF16(weight.ToF16(float32(math.Exp2(-9 * random.Float64())))) }
	g := weight.Group{Scale: scale()}
	switch {
	case s.Minima:
		g.Zero, g.Minimum = float32(random.IntN(1<<s.Bits)), g.Scale*random.Float32()
	case s.Table == nil && !s.Float:
		g.Zero = float32(int(1) << (s.Bits - 1))
	}
	groups := []weight.Group{g, g}
	if s.Split {
		groups[1].Scale = scale()
	}
	weight.PutUnpacked(block, levels, groups)
}

// Scattered returns a matrix with its columns shuffled, as GPTQ's desc_act does. The seed decides the order.
func Scattered(sorted weight.Tensor, seed uint64) weight.Tensor {
	values, err := sorted.Floats()
	if err != nil {
		panic(err)
	}
	var order []int32
	for _, column := range rand.New(rand.NewPCG(seed, 0)).Perm(sorted.Cols()) {
		order = append(order, int32(column))
	}
	data := make([]byte, 4*len(values))
	for i, value := range values {
		column := i % len(order)
		binary.LittleEndian.PutUint32(data[4*(i-column+int(order[column])):], math.Float32bits(value))
	}
	return weight.Tensor{
		Name: sorted.Name, Encoding: weight.Expanded, Shape: sorted.Shape, Data: bytes.NewReader(data),
		Sorted: &weight.Sorted{Tensor: sorted, Order: order},
	}
}

// Checksum is the CRC-32 of values as F32 stores them. Neither the sign of a zero nor the bits of a NaN count.
func Checksum(values []float32) uint32 {
	stored := make([]byte, 4*len(values))
	for i, value := range values {
		if value < 0 || value > 0 {
			weight.PutFloats(stored[4*i:], values[i:i+1])
		}
	}
	return crc32.ChecksumIEEE(stored)
}
