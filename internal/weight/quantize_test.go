package weight

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQuantizeRoundsTiesToEven(t *testing.T) {
	x, levels, scales := make([]float32, 2*BlockValues), make([]byte, 2*BlockValues), make([]float32, 2)
	copy(x, []float32{4, -4, 0.25, 0.75, -1.3})
	Quantizer{Bits: 4, Tries: 1}.Quantize(levels, scales, x)
	require.Equal(t, []float32{-0.5, 0}, scales)
	require.Equal(t, append([]byte{0, 15, 8, 6, 11}, slices.Repeat([]byte{8}, len(x)-5)...), levels)
}
