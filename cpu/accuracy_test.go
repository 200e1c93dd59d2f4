package cpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/backendtest"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/internal/weight/weighttest"
)

// unpack returns the weights that a device holds.
func unpack(t *testing.T, d backend.Backend, m backend.Matrix) []float32 {
	rows, cols := m.Shape()
	out, tokens := upload(t, d, make([]float32, rows*cols), cols), upload(t, d, make([]float32, rows), 1)
	for r := range rows {
		d.WriteInts(tokens.Slice(r, 1), []int32{int32(r)})
	}
	d.Embed(out, m, tokens)
	values, err := d.Read(out)
	require.NoError(t, err)
	return values
}

func floats(t *testing.T, part weight.Tensor) []float32 {
	values, err := part.Floats()
	require.NoError(t, err)
	return values
}

// relativeError is the length of the difference over the length of want.
func relativeError(got, want []float32) float64 {
	var difference, length float64
	for i, w := range want {
		difference, length = math.Hypot(difference, float64(got[i]-w)), math.Hypot(length, float64(w))
	}
	return difference / length
}

func randomBlocks(encoding weight.Encoding, rows, cols int) weight.Tensor {
	return weighttest.Random(encoding, rows, cols, uint64(rows))
}

func TestStoredWeights(t *testing.T) {
	const inputInBytes = 0.02
	for _, isa := range cpu.ISAs() {
		t.Run(isa, func(t *testing.T) {
			d := open(t, cpu.Options{ISA: isa})
			backendtest.CheckEncodings(t, d, inputInBytes)
			backendtest.CheckScattered(t, d, 2*inputInBytes)
			backendtest.CheckMixedGate(t, d, 2*inputInBytes)
		})
	}
}

func TestPlainBlocksAreKeptExactly(t *testing.T) {
	d := open(t, cpu.Options{})
	for _, encoding := range []weight.Encoding{weight.Q8Zero, weight.Q4Zero, weight.Q4One, weight.Q5Zero, weight.IQ4NL, weight.MXFP4} {
		part := randomBlocks(encoding, 33, 512)
		m := pack(t, d, backend.Weights{Parts: []weight.Tensor{part}})
		require.Zero(t, relativeError(unpack(t, d, m), floats(t, part)), encoding)
	}
}

func TestStackedPartsKeepTheirOwnFormats(t *testing.T) {
	const cols = 256
	d := open(t, cpu.Options{})
	parts := []weight.Tensor{randomBlocks(weight.Q4K, 64, cols), randomBlocks(weight.Q4K, 32, cols), randomBlocks(weight.Q6K, 40, cols)}
	x, bias := upload(t, d, noise(3*cols), cols), upload(t, d, noise(136), 136)
	together, apart := upload(t, d, noise(3*136), 136), upload(t, d, noise(3*136), 136)
	stacked := pack(t, d, backend.Weights{Parts: parts})
	d.Linear(backend.Linear{Out: together, In: x, Weights: stacked, Bias: bias})
	first, bytes := 0, 0
	for i, part := range parts {
		m := pack(t, d, backend.Weights{Parts: parts[i : i+1]})
		d.Linear(backend.Linear{Out: apart.Columns(first, part.Rows()), In: x, Weights: m, Bias: bias.Columns(first, part.Rows())})
		first, bytes = first+part.Rows(), bytes+m.Bytes()
	}
	want, err := d.Read(apart)
	require.NoError(t, err)
	got, err := d.Read(together)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.LessOrEqual(t, stacked.Bytes(), bytes)
}

func TestStackingDoesNotWidenQuantisedParts(t *testing.T) {
	const rows, cols = 64, 2048
	parts := []weight.Tensor{randomBlocks(weight.Q4Zero, rows, cols), randomBlocks(weight.Q6K, rows, cols), randomTensor(rows, cols)}
	m := pack(t, open(t, cpu.Options{}), backend.Weights{Parts: parts, Format: backend.Q4})
	require.InDelta(t, 4.5, float64(8*m.Bytes())/(3*rows*cols), 0.6)
}

func TestTopKPassesOverNaN(t *testing.T) {
	for _, isa := range cpu.ISAs() {
		for _, damaged := range []int{0, 300} {
			d, logits := open(t, cpu.Options{ISA: isa}), noise(1000)
			logits[damaged], logits[302] = float32(math.NaN()), 9
			op := backend.TopK{IDs: upload(t, d, noise(1), 1), LogProbs: upload(t, d, noise(1), 1), Logits: upload(t, d, logits, len(logits)), Scale: 1}
			d.TopK(op)
			ids, err := d.ReadInts(op.IDs)
			require.NoError(t, err)
			require.Equal(t, []int32{302}, ids, isa)
		}
	}
}

// Products in the int16 format must be far closer to exact than if the input had been rounded to bfloat16.
func TestBF16BeatsBfloat16Arithmetic(t *testing.T) {
	const rows, cols = 256, 1024
	part := randomTensor(rows, cols)
	weights := floats(t, part)
	product := func(x []float32, round func(float32) float32) (y []float32) {
		for row := range slices.Chunk(weights, cols) {
			var sum float64
			for i, w := range row {
				sum += float64(w) * float64(round(x[i]))
			}
			y = append(y, float32(sum))
		}
		return y
	}
	for _, isa := range cpu.ISAs() {
		d := open(t, cpu.Options{ISA: isa})
		m := pack(t, d, backend.Weights{Parts: []weight.Tensor{part}})
		require.Less(t, relativeError(unpack(t, d, m), weights), 1e-4)
		for _, c := range []struct{ scale, outlier float32 }{{1, 1}, {1, 1e3}, {1e-9, 1}, {1e12, 1}} {
			x, out := noise(cols), upload(t, d, noise(rows), rows)
			x[5] *= c.outlier
			for i := range x {
				x[i] *= c.scale
			}
			d.Linear(backend.Linear{Out: out, In: upload(t, d, x, cols), Weights: m})
			got, err := d.Read(out)
			require.NoError(t, err)
			exact := product(x, func(v float32) float32 { return v })
			rounded := product(x, func(v float32) float32 { return weight.FromBF16(weight.ToBF16(v)) })
			require.Less(t, 5*relativeError(got, exact), relativeError(rounded, exact), "%s, %+v", isa, c)
		}
	}
}
