package adapted

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/ridge"
)

func samplePack(tb testing.TB) (values []float32, packed []byte) {
	for i := range 3 * 64 {
		values = append(values, 1e-6*float32(math.Sin(float64(i))))
	}
	packed, err := Map{Record: Record{Version: Version}, Taps: []int{0, 2}, TargetHidden: 32, Weights: ridge.Tensor(values, 64)}.Pack()
	require.NoError(tb, err)
	return values, packed
}

func TestAPackedMapKeepsItsDirection(t *testing.T) {
	want, packed := samplePack(t)
	m, err := Unpack(packed)
	require.NoError(t, err)
	require.Equal(t, []int{3, 64}, m.Weights.Shape)
	got, err := m.Weights.Floats()
	require.NoError(t, err)
	for i := range got {
		got[i] *= 1e-6 / 1024
	}
	require.Less(t, fixture.RelativeError(got, want), 0.01)
}

func FuzzUnpack(f *testing.F) {
	_, packed := samplePack(f)
	f.Add(packed)
	f.Fuzz(func(t *testing.T, packed []byte) {
		if m, err := Unpack(packed); err == nil {
			_, err = m.Weights.Floats()
			require.NoError(t, err)
		}
	})
}
