package cuda

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
)

func noise(random *rand.Rand, n int, scale float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64() * scale)
	}
	return values
}

// A layer is a decoder layer with random weights, in which each operation hands something to the next.
type layer struct {
	*device
	tb                        testing.TB
	hidden, heads             int
	layout                    backend.KVLayout
	qkv, output, gateUp, down backend.Matrix
	bias                      backend.Tensor
	norm                      backend.Norm
	between                   func() // operations
}

func newLayer(tb testing.TB, d *device, format backend.Format, hidden, heads, kvHeads, dim int) *layer {
	random := rand.New(rand.NewPCG(3, 4))
	pack := func(out, in int, gated bool) backend.Matrix {
		values := bytesOf(noise(random, out*in, 1/math.Sqrt(float64(in)))...)
		part := weight.Tensor{Encoding: weight.F32, Shape: []int{out, in}, Data: bytes.NewReader(values)}
		m, err := d.Pack(backend.Weights{Parts: []weight.Tensor{part}, Format: format, Gated: gated})
		require.NoError(tb, err)
		return m
	}
	width := (heads + 2*kvHeads) * dim
	return &layer{
		device: d, tb: tb, hidden: hidden, heads: heads, between: func() {},
		layout: backend.KVLayout{Layers: 1, Heads: kvHeads, Dim: dim, Exact: format == backend.F32},
		qkv:    pack(width, hidden, false), output: pack(hidden, heads*dim, false),
		gateUp: pack(2*hidden, hidden, true), down: pack(hidden, hidden, false),
		bias: upload(tb, d, noise(random, width, 0.5), width),
		norm: backend.Norm{Weight: upload(tb, d, noise(random, hidden, 1), hidden), Epsilon: 1e-6},
	}
}

func (l *layer) newPages(positions int) (pages []backend.Buffer) {
	for range ceilDiv(positions, backend.PageSlots) {
		page, err := l.Alloc(l.layout.PageBytes())
		require.NoError(l.tb, err)
		pages = append(pages, page)
	}
	return pages
}

// run takes rows after length positions, and returns their results.
func (l *layer) run(pages []backend.Buffer, length int, parents []int, rows []float32) []float32 {
	n, queries, keys := len(parents), l.heads*l.layout.Dim, l.layout.Heads*l.layout.Dim
	blank := func(cols int) backend.Tensor { return upload(l.tb, l.device, make([]float32, n*cols), cols) }
	x, qkv, mixed, gated := upload(l.tb, l.device, rows, l.hidden), blank(queries+2*keys), blank(queries), blank(l.hidden)
	l.Begin([]backend.Span{{Length: length, Parents: parents, Certain: 1, States: [][]backend.Buffer{pages}}})
	l.Linear(backend.Linear{Out: qkv, In: x, Norm: l.norm, Weights: l.qkv, Bias: l.bias})
	l.between()
	l.Attention(backend.Attention{
		Out: mixed, Q: qkv.Columns(0, queries), K: qkv.Columns(queries, keys), V: qkv.Columns(queries+keys, keys), Layout: l.layout,
	})
	for _, op := range []backend.Linear{
		{Out: x, In: mixed, Weights: l.output, Add: true, LastUse: true},
		{Out: gated, In: x, Norm: l.norm, Weights: l.gateUp},
		{Out: x, In: gated, Weights: l.down, Add: true, LastUse: true},
	} {
		l.between()
		l.Linear(op)
	}
	got, err := l.Read(x)
	require.NoError(l.tb, err)
	return slices.Clone(got)
}

func chain(n int) (parents []int) {
	for i := range n {
		parents = append(parents, i-1)
	}
	return parents
}

func requireSameBits(t *testing.T, want, got []float32, what string) {
	t.Helper()
	require.True(t, bytes.Equal(bytesOf(want...), bytesOf(got...)), "%s: off by %g", what, fixture.RelativeError(got, want))
}

// The conformance suite runs operations one by one, on few rows. This reaches the fused, split and folded kernels.
func TestALayerGivesTheSameBitsByEveryRoute(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		shapes, rows := [][4]int{{512, 2, 1, 32}}, 270
		if !r.emulated {
			shapes, rows = [][4]int{{1024, 16, 4, 128}, {5120, 4, 2, 128}, {1600, 9, 3, 64}, {768, 8, 1, 256}}, 768
		}
		for _, c := range []struct {
			format    backend.Format
			tolerance float64
		}{{backend.BF16, 0.02}, {backend.Q8, 0.04}, {backend.Q4, 0.3}} {
			for _, s := range shapes {
				d := r.open(t)
				d.enoughBlocks = 2
				input := noise(rand.New(rand.NewPCG(5, 6)), rows*s[0], 1)
				l := newLayer(t, d, c.format, s[0], s[1], s[2], s[3])
				pages := l.newPages(rows + 100)
				whole := l.run(pages, 0, chain(rows), input)
				if !r.emulated {
					exact := newLayer(t, d, backend.F32, s[0], s[1], s[2], s[3])
					assert.Less(t, fixture.RelativeError(whole, exact.run(exact.newPages(rows), 0, chain(rows), input)), c.tolerance)
				}
				checkChunks(t, l, pages, input, whole)
				checkTree(t, l, pages, input, whole)
			}
		}
	})
}

func checkChunks(t *testing.T, l *layer, pages []backend.Buffer, input, whole []float32) {
	for i, rows := range []int{1, 17, 40, 100, 5} {
		l.planner.multiprocessors = []int{500, 1}[i%2] // with few, a block folds several chunks
		if i == 4 {
			l.between = l.settle
			defer func() { l.between = func() {} }()
		}
		first := len(input)/l.hidden - rows
		requireSameBits(t, whole[first*l.hidden:], l.run(pages, first, chain(rows), input[first*l.hidden:]), fmt.Sprint(rows, " rows"))
	}
}

// checkTree hides a deep path among wrong guesses, across the end of a chunk.
func checkTree(t *testing.T, l *layer, pages []backend.Buffer, input, whole []float32) {
	const length, nodes = 2*chunkPositions - 9, 64
	random := rand.New(rand.NewPCG(7, 8))
	row := func(of []float32, i int) []float32 { return of[i*l.hidden:][:l.hidden] }
	parents, path, rows := []int{-1}, []int{0}, slices.Clone(row(input, length))
	for i := 1; i < nodes; i++ {
		if i%3 == 0 {
			parents, rows = append(parents, path[len(path)-1]), append(rows, row(input, length+len(path))...)
			path = append(path, i)
		} else {
			parents, rows = append(parents, random.IntN(i)), append(rows, noise(random, l.hidden, 1)...)
		}
	}
	got := l.run(pages, length, parents, rows)
	for depth, i := range path {
		requireSameBits(t, row(whole, length+depth), row(got, i), fmt.Sprint("a guess at depth ", depth))
	}
}
