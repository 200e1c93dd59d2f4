package weight

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLevelsGiveTheDecodedValues(t *testing.T) {
	const n = 512
	random := rand.New(rand.NewPCG(1, 2))
	for e, c := range map[Encoding]struct{ centre, terms int }{Q8Zero: {128, 1}, Q4Zero: {8, 1}, Q4One: {0, 2}, Q4K: {0, 2}} {
		stored := make([]byte, e.Bytes(n))
		for block := range slices.Chunk(stored, e.Bytes(e.BlockSize())) {
			for i := range block {
				block[i] = byte(random.Uint32())
			}
			block[1], block[3] = block[1]&^0x40, block[3]&^0x40 // The terms stay finite.
		}
		want, levels, terms := make([]float32, n), make([]byte, n), make([]float32, n/BlockValues*c.terms)
		e.Decode(want, stored)
		e.ReadLevels(levels, terms, stored)
		for i, value := range want {
			b, level := i/BlockValues, levels[i]
			if e != Q8Zero {
				level = levels[16*b+i%16] >> (i % BlockValues / 16 * 4) & 15
			}
			got := float32(terms[b*c.terms] * float32(int(level)-c.centre))
			if c.terms == 2 {
				got += terms[2*b+1]
			}
			require.Equal(t, value, got, "%v, value %d", e, i)
		}
	}
}

func TestQuantizeRoundsTiesToEven(t *testing.T) {
	x, levels, scales := make([]float32, 2*BlockValues), make([]byte, 2*BlockValues), make([]float32, 2)
	copy(x, []float32{4, -4, 0.25, 0.75, -1.3})
	Quantizer{Bits: 4, Tries: 1}.Quantize(levels, scales, x)
	require.Equal(t, []float32{-0.5, 0}, scales)
	require.Equal(t, append([]byte{0, 15, 8, 6, 11}, slices.Repeat([]byte{8}, len(x)-5)...), levels)
}
