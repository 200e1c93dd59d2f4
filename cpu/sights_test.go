package cpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
)

// A scene is a tree on a context, with one key head and no rotation. Keys and values are by slot, and queries by row.
type scene struct {
	layout               backend.KVLayout
	group, length        int
	parents              []int
	window               int
	hiddenFrom, hiddenTo int
	q, k, v, sinks       []float32
}

// randomScene puts the edges of everything near the edges of pairs, panels, pages and chunks.
func randomScene(random *rand.Rand) scene {
	edge := func() int { return max(0, []int{0, 32, 64, 512, 512, 1024}[random.IntN(6)]+3-random.IntN(12)) }
	s := scene{
		layout: backend.KVLayout{Layers: 1, Heads: 1, Dim: 1 + random.IntN(70), Exact: random.IntN(2) == 0},
		group:  1 + random.IntN(5), length: edge(), parents: []int{-1},
	}
	for row, reach := 1, 1+random.IntN(8); row < 80 && random.IntN(30) > 0; row++ {
		s.parents = append(s.parents, max(0, row-1-random.IntN(reach)))
	}
	if random.IntN(2) == 0 {
		s.window = 1 + edge()
	}
	if random.IntN(2) == 0 {
		s.hiddenFrom, s.hiddenTo = min(edge(), s.length), min(edge(), s.length)
	}
	normal := func(n int) (values []float32) {
		for range n {
			values = append(values, float32(random.NormFloat64()))
		}
		return values
	}
	slots := s.length + len(s.parents)
	s.q, s.k, s.v = normal(len(s.parents)*s.group*s.layout.Dim), normal(slots*s.layout.Dim), normal(slots*s.layout.Dim)
	if random.IntN(2) == 0 {
		s.sinks = normal(s.group)
	}
	return s
}

func (s *scene) path(row int) (rows []int) {
	for ; row >= 0; row = s.parents[row] {
		rows = append(rows, row)
	}
	slices.Reverse(rows)
	return rows
}

// seen lists the slots that a row sees.
func (s *scene) seen(row int) (slots []int) {
	path := s.path(row)
	for position := range s.length + len(path) {
		switch {
		case s.window > 0 && position < s.length+len(path)-s.window, position >= s.hiddenFrom && position < s.hiddenTo:
		case position < s.length:
			slots = append(slots, position)
		default:
			slots = append(slots, s.length+path[position-s.length])
		}
	}
	return slots
}

// exact is a row's result in float64 arithmetic.
func (s *scene) exact(row int) (out []float32) {
	dim, slots := s.layout.Dim, s.seen(row)
	for head := range s.group {
		sum, mixed := 0.0, make([]float64, dim)
		if s.sinks != nil {
			sum = math.Exp(float64(s.sinks[head]))
		}
		for _, slot := range slots {
			var dot float64
			for c, x := range s.q[(row*s.group+head)*dim:][:dim] {
				dot += float64(x) * float64(s.k[slot*dim+c])
			}
			w := math.Exp(dot / math.Sqrt(float64(dim)))
			sum += w
			for c := range mixed {
				mixed[c] += w * float64(s.v[slot*dim+c])
			}
		}
		for _, x := range mixed {
			out = append(out, float32(x/sum))
		}
	}
	return out
}

// start stores the context in pages that are full of ones, which are NaNs as floats, and drops the pages that no row sees.
func (s *scene) start(t *testing.T, d backend.Backend) (pages []backend.Buffer) {
	stale := upload(t, d, slices.Repeat([]float32{math.Float32frombits(math.MaxUint32)}, s.layout.PageBytes()/4), 1)
	for range (s.length + len(s.parents) + backend.PageSlots - 1) / backend.PageSlots {
		pages = append(pages, alloc(t, d, s.layout.PageBytes()))
		d.CopyBuffer(pages[len(pages)-1], stale.Buffer)
	}
	if n := s.length * s.layout.Dim; n > 0 {
		d.Begin([]backend.Span{{Parents: chain(s.length), States: [][]backend.Buffer{pages}}})
		d.Attention(backend.Attention{K: upload(t, d, s.k[:n], s.layout.Dim), V: upload(t, d, s.v[:n], s.layout.Dim), Layout: s.layout})
	}
	seen := s.seen(0)
	for page := range s.length / backend.PageSlots {
		if !slices.ContainsFunc(seen, func(slot int) bool { return slot/backend.PageSlots == page }) {
			pages[page] = nil
		}
	}
	return pages
}

// run attends with some adjacent rows of the scene, after so many committed positions.
func (s *scene) run(t *testing.T, d backend.Backend, pages []backend.Buffer, length, first int, parents []int) []float32 {
	dim := s.layout.Dim
	rows := func(values []float32, first, cols int) backend.Tensor {
		return upload(t, d, values[first*cols:][:len(parents)*cols], cols)
	}
	op := backend.Attention{
		Out: rows(s.q, first, s.group*dim), Q: rows(s.q, first, s.group*dim), K: rows(s.k, s.length+first, dim), V: rows(s.v, s.length+first, dim),
		Layout: s.layout, Window: s.window,
	}
	if s.sinks != nil {
		op.Sinks = upload(t, d, s.sinks, s.group)
	}
	d.Begin([]backend.Span{{Length: length, Parents: parents, HiddenFrom: s.hiddenFrom, HiddenTo: s.hiddenTo, States: [][]backend.Buffer{pages}}})
	d.Attention(op)
	results, err := d.Read(op.Out)
	require.NoError(t, err)
	return results
}

// Windows, hidden ranges, sinks and trees each move the edges of a sweep, so they are tested together.
func TestAnyTreeHasTheBitsOfLoneRows(t *testing.T) {
	for seed := range 60 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random, isas := rand.New(rand.NewPCG(uint64(seed), 1)), cpu.ISAs()
			s, isa := randomScene(random), isas[seed%len(isas)]
			many, one := open(t, cpu.Options{ISA: isa, Threads: 1 + random.IntN(5)}), open(t, cpu.Options{ISA: isa, Threads: 1})
			tree, width := s.run(t, many, s.start(t, many), s.length, 0, s.parents), s.group*s.layout.Dim
			pages := s.start(t, one)
			for _, last := range []int{len(s.parents) - 1, random.IntN(len(s.parents))} {
				for depth, row := range s.path(last) {
					require.Equal(t, s.run(t, one, pages, s.length+depth, row, chain(1)), tree[row*width:][:width], "row %d", row)
				}
				require.InDeltaSlice(t, s.exact(last), tree[last*width:][:width], 2e-3, "row %d", last)
			}
		})
	}
}
