package cpu_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
)

const headDim = 64

// attend runs a chain with one head and no rotation. It stores all but the last rows first, and returns the results of those.
func attend(t *testing.T, o cpu.Options, exact bool, q, k, v []float32) []float32 {
	d, layout := open(t, o), backend.KVLayout{Layers: 1, Heads: 1, Dim: headDim, Exact: exact}
	rows, length := len(q)/headDim, (len(k)-len(q))/headDim
	var pages []backend.Buffer
	for range (length+rows)/backend.PageSlots + 1 {
		pages = append(pages, alloc(t, d, layout.PageBytes()))
	}
	keys, values, rotary := upload(t, d, k, headDim), upload(t, d, v, headDim), upload(t, d, slices.Repeat([]float32{1, 0}, length+rows), 2)
	run := func(first, n int, op backend.Attention) {
		op.K, op.V, op.Rotary, op.Layout = keys.Slice(first, n), values.Slice(first, n), rotary.Slice(first, n), layout
		d.Begin([]backend.Span{{Length: first, Parents: chain(n), Certain: n, States: [][]backend.Buffer{pages}}})
		d.Attention(op)
	}
	out := upload(t, d, q, headDim)
	run(0, length, backend.Attention{})
	run(length, rows, backend.Attention{Out: out, Q: upload(t, d, q, headDim)})
	results, err := d.Read(out)
	require.NoError(t, err)
	return results
}

// exactAttention is the result of one query that sees every key.
func exactAttention(q, k, v []float32) []float32 {
	var logits []float64
	for key := range slices.Chunk(k, headDim) {
		var dot float64
		for c, x := range key {
			dot += float64(x) * float64(q[c])
		}
		logits = append(logits, dot/math.Sqrt(headDim))
	}
	top, sum, mixed, out := slices.Max(logits), 0.0, make([]float64, headDim), make([]float32, headDim)
	for i, logit := range logits {
		w := math.Exp(logit - top)
		sum += w
		for c := range mixed {
			mixed[c] += w * float64(v[i*headDim+c])
		}
	}
	for c, x := range mixed {
		out[c] = float32(x / sum)
	}
	return out
}

func times(x []float32, scale float32) []float32 {
	for i := range x {
		x[i] *= scale
	}
	return x
}

// Integer sums must hold flat weights on equal values, sharp weights, and numbers beyond the range of float16.
func TestIntegerAttentionIsClose(t *testing.T) {
	const n = 1500 * headDim
	for name, c := range map[string]struct{ q, k, v []float32 }{
		"usual": {noise(headDim), noise(n), noise(n + 1)[1:]},
		"flat":  {make([]float32, headDim), noise(n), slices.Repeat([]float32{-3}, n)},
		"sharp": {times(noise(headDim), 4), noise(n), noise(n + 1)[1:]},
		"huge":  {times(noise(headDim), 1e-7), times(noise(n), 1e7), times(noise(n + 1)[1:], 1e9)},
		"tiny":  {times(noise(headDim), 1e7), times(noise(n), 1e-7), times(noise(n + 1)[1:], 1e-8)},
	} {
		for _, isa := range cpu.ISAs() {
			got := attend(t, cpu.Options{ISA: isa}, false, c.q, c.k, c.v)
			require.Less(t, relativeError(got, exactAttention(c.q, c.k, c.v)), 1e-3, "%s, %s", name, isa)
		}
	}
}

// The worst case for int16 weights is a chunk in which all but one fall just short of half a level, and their values agree.
func TestRoundingLosesUnderAHundredthOfAChunk(t *testing.T) {
	const n = 512 * headDim
	for _, gap := range []float32{10, 11, 11.1, 12} {
		q, k, v := make([]float32, headDim), make([]float32, n), slices.Repeat([]float32{1}, n)
		q[0], k[0] = 8, gap
		for _, isa := range cpu.ISAs() {
			got := attend(t, cpu.Options{ISA: isa}, false, q, k, v)
			require.Less(t, relativeError(got, exactAttention(q, k, v)), 8e-3, "%g, %s", gap, isa)
		}
	}
}

func TestSplittingTheContextChangesNoBit(t *testing.T) {
	const n = 2050 * headDim
	q, k, v := noise(5*headDim), noise(n), noise(n + 1)[1:]
	for _, exact := range []bool{false, true} {
		want := attend(t, cpu.Options{Threads: 1}, exact, q, k, v)
		for _, threads := range []int{2, 7} {
			require.Equal(t, want, attend(t, cpu.Options{Threads: threads}, exact, q, k, v))
		}
	}
}

func TestADamagedValueSpoilsJustTheRowsThatSeeIt(t *testing.T) {
	const n = 10 * headDim
	for _, exact := range []bool{false, true} {
		for _, damage := range []float64{math.NaN(), math.Inf(1)} {
			q, k, v := noise(3*headDim), noise(n), noise(n + 1)[1:]
			want := attend(t, cpu.Options{}, exact, q, k, v)
			v[n-1] = float32(damage)
			got := attend(t, cpu.Options{}, exact, q, k, v)
			require.Equal(t, want[:2*headDim], got[:2*headDim])
			require.True(t, math.IsNaN(float64(got[len(got)-1])))
		}
	}
}
