package cpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

func open(tb testing.TB, o cpu.Options) backend.Backend {
	tb.Helper()
	device, err := cpu.New(o)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, device.Close()) })
	return backend.Of(device)
}

var formats = []struct {
	name   string
	format backend.Format
}{{"f32", backend.F32}, {"bf16", backend.BF16}, {"q8", backend.Q8}, {"q4", backend.Q4}}

func noise(n int) []float32 {
	random, values := rand.New(rand.NewPCG(uint64(n), 1)), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

// cycle is endless data that repeats.
type cycle []byte

func (c cycle) ReadAt(dst []byte, offset int64) (int, error) {
	for n := 0; n < len(dst); {
		n += copy(dst[n:], c[(int(offset)+n)%len(c):])
	}
	return len(dst), nil
}

func randomTensor(rows, cols int) weight.Tensor {
	halves := make([]uint16, 1<<16+2)
	for i, v := range noise(len(halves)) {
		halves[i] = weight.ToBF16(v / 50)
	}
	return weight.Tensor{Name: "random", Encoding: weight.BF16, Shape: []int{rows, cols}, Data: cycle(memory.As[byte](halves))}
}

func pack(tb testing.TB, d backend.Backend, w backend.Weights) backend.Matrix {
	tb.Helper()
	m, err := d.Pack(w)
	require.NoError(tb, err)
	return m
}

func upload(tb testing.TB, d backend.Backend, values []float32, cols int) backend.Tensor {
	tb.Helper()
	t, err := backend.Upload(d, values, cols)
	require.NoError(tb, err)
	return t
}

func alloc(tb testing.TB, d backend.Backend, bytes int) backend.Buffer {
	tb.Helper()
	buffer, err := d.Alloc(bytes)
	require.NoError(tb, err)
	d.Zero(buffer)
	return buffer
}

func chain(rows int) []int {
	parents := make([]int, rows)
	for i := range parents {
		parents[i] = i - 1
	}
	return parents
}
