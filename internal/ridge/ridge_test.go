package ridge

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
)

func newSums(t *testing.T, inputs, outputs int) *Sums {
	device, err := cpu.New(cpu.Options{Threads: 2})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	s, err := NewSums(backend.Of(device), inputs, outputs)
	require.NoError(t, err)
	return s
}

// randomRows have a mean, as hidden states do, and so correlated columns.
func randomRows(random *rand.Rand, rows, cols int) ([]float32, *mat.Dense) {
	values, dense := make([]float32, rows*cols), mat.NewDense(rows, cols, nil)
	for i := range values {
		values[i] = float32(random.NormFloat64()+1) * float32(1+i%cols%7)
		dense.Set(i/cols, i%cols, float64(values[i]))
	}
	return values, dense
}

func TestSolveAgreesWithGonumInFloat64(t *testing.T) {
	const rows, outputs, penalty = 700, 5, 0.01
	for _, inputs := range []int{1, 37, block, 2*block + 9} {
		t.Run(fmt.Sprint(inputs), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(inputs), 0))
			x, denseX := randomRows(random, rows, inputs)
			y, denseY := randomRows(random, rows, outputs)
			var gram, cross, solution mat.Dense
			gram.Mul(denseX.T(), denseX)
			cross.Mul(denseX.T(), denseY)
			for i := range inputs {
				gram.Set(i, i, gram.At(i, i)*(1+penalty))
			}
			require.NoError(t, solution.Solve(&gram, &cross))
			var want []float32
			for i := range outputs * inputs {
				want = append(want, float32(solution.At(i%inputs, i/inputs)))
			}

			first, resumed := newSums(t, inputs, outputs), newSums(t, inputs, outputs)
			require.NoError(t, first.Add(x[:300*inputs], y[:300*outputs]))
			var saved bytes.Buffer
			require.NoError(t, first.Save(&saved))
			require.NoError(t, resumed.Load(&saved))
			require.NoError(t, resumed.Add(x[300*inputs:], y[300*outputs:]))
			penalties, err := resumed.Squares()
			require.NoError(t, err)
			floats.Scale(penalty, penalties)
			got, err := resumed.Solve(t.Context(), penalties)
			require.NoError(t, err)
			require.Less(t, fixture.RelativeError(got, want), 1e-3)
		})
	}
}

func TestAnInputThatIsAlwaysZeroGetsNoWeight(t *testing.T) {
	s := newSums(t, 2, 1)
	require.NoError(t, s.Add([]float32{1, 0, 2, 0}, []float32{3, 6}))
	got, err := s.Solve(t.Context(), []float64{2.5, 0})
	require.NoError(t, err)
	require.InDeltaSlice(t, []float32{2, 0}, got, 1e-6)
}
