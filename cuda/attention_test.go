package cuda

import (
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

// A longText is the queries, keys and values of one key head, over several segments.
type longText struct {
	group, dim, window   int
	hiddenFrom, hiddenTo int
	exact, quantised     bool

	rows  [][]float32
	pages []backend.Buffer
}

// The last rows of a longText cross the end of a segment.
const longLength, longRows = 3*segmentChunks*chunkPositions - 7, 20

func (l *longText) store(t *testing.T, d *device) {
	random := rand.New(rand.NewPCG(9, 10))
	l.rows, l.pages = slices.Collect(slices.Chunk(noise(random, (longLength+longRows)*(l.group+2)*l.dim, 1.5), (l.group+2)*l.dim)), nil
	for _, row := range l.rows {
		if l.quantised {
			roundToLevels(row[l.group*l.dim:])
		}
	}
	for range longLength/backend.PageSlots + 3 {
		page, err := d.Alloc(l.layout().PageBytes())
		require.NoError(t, err)
		l.pages = append(l.pages, page)
	}
	op := l.operation(t, d, l.rows[:longLength])
	op.Out, op.Q = backend.Tensor{}, backend.Tensor{}
	d.Begin([]backend.Span{{Parents: chain(longLength), States: [][]backend.Buffer{l.pages}}})
	d.Attention(op)
}

// roundToLevels leaves values that 8 bits hold exactly, so that the reference need not know about them.
func roundToLevels(values []float32) {
	for block := range slices.Chunk(values, 32) {
		scale := weight.FromF16(weight.ToF16(max(slices.Max(block), -slices.Min(block)) / 127))
		for i, value := range block {
			block[i] = scale * float32(math.Round(float64(value/scale)))
		}
	}
}

func (l *longText) layout() backend.KVLayout {
	return backend.KVLayout{Layers: 1, Heads: 1, Dim: l.dim, Exact: l.exact, Quantised: l.quantised}
}

func (l *longText) operation(t *testing.T, d *device, rows [][]float32) backend.Attention {
	queries := l.group * l.dim
	in := upload(t, d, slices.Concat(rows...), queries+2*l.dim)
	return backend.Attention{
		Out: upload(t, d, make([]float32, len(rows)*queries), queries),
		Q:   in.Columns(0, queries), K: in.Columns(queries, l.dim), V: in.Columns(queries+l.dim, l.dim), Layout: l.layout(), Window: l.window,
	}
}

// attend runs a tree whose rows are the text's at their depths, so that every path through it is the text.
// It returns the result for each depth, on which all rows there must agree.
func (l *longText) attend(t *testing.T, d *device, length int, parents []int) []float32 {
	span := backend.Span{Length: length, Parents: parents, HiddenFrom: l.hiddenFrom, HiddenTo: l.hiddenTo, States: [][]backend.Buffer{l.pages}}
	var rows [][]float32
	depths := span.Depths(nil)
	for _, depth := range depths {
		rows = append(rows, l.rows[length+depth])
	}
	op := l.operation(t, d, rows)
	d.Begin([]backend.Span{span})
	d.Attention(op)
	out, err := d.Read(op.Out)
	require.NoError(t, err)
	var byDepth []float32
	for i, depth := range depths {
		row := out[i*op.Out.Cols:][:op.Out.Cols]
		if depth*len(row) == len(byDepth) {
			byDepth = append(byDepth, row...)
		}
		requireSameBits(t, byDepth[depth*len(row):][:len(row)], row, fmt.Sprint("row ", i, " of a tree"))
	}
	return byDepth
}

// reference attends in float64.
func (l *longText) reference() (out []float32) {
	for position := longLength; position < len(l.rows); position++ {
		for query := range slices.Chunk(l.rows[position][:l.group*l.dim], l.dim) {
			sums, mass := make([]float64, l.dim), 0.0
			for at, row := range l.rows[:position+1] {
				if at >= l.hiddenFrom && at < l.hiddenTo || l.window > 0 && position-at >= l.window {
					continue
				}
				score := 0.0
				for c, key := range row[l.group*l.dim:][:l.dim] {
					score += float64(query[c]) * float64(key)
				}
				share := math.Exp(score / math.Sqrt(float64(l.dim)))
				mass += share
				for c, value := range row[(l.group+1)*l.dim:] {
					sums[c] += share * float64(value)
				}
			}
			for _, sum := range sums {
				out = append(out, float32(sum/mass))
			}
		}
	}
	return out
}

func TestLongAttentionGivesTheSameBitsHoweverItIsDivided(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		texts := []longText{
			{group: 7, dim: 64}, {group: 2, dim: 20, window: 1700}, {group: 2, dim: 32, hiddenFrom: 4, hiddenTo: 2200},
			{group: 1, dim: 96, window: 300, quantised: true}, {group: 2, dim: 160, window: 600, quantised: true},
		}
		if !r.emulated {
			texts = append(texts, longText{group: 2, dim: 16, exact: true}, longText{group: 8, dim: 128}, longText{group: 4, dim: 96, hiddenFrom: 1100, hiddenTo: 1500}, longText{group: 6, dim: 256},
				longText{group: 6, dim: 256, quantised: true}, longText{group: 4, dim: 128, quantised: true}, longText{group: 7, dim: 64, quantised: true})
		}
		for _, l := range texts {
			t.Run(fmt.Sprintf("%dx%d", l.group, l.dim), func(t *testing.T) {
				open := r.open
				if r.emulated {
					open = newEmulator(t).openLarge
				}
				l.check(t, open(t))
			})
		}
	})
}

func (l *longText) check(t *testing.T, d *device) {
	tree := slices.Concat(chain(longRows), []int{0, 2, longRows + 1, 9, 9, longRows + 3})
	l.store(t, d)
	d.planner.multiprocessors = 1000 // Every chunk has a block of its own.
	want := l.attend(t, d, longLength, chain(longRows))
	assert.Less(t, fixture.RelativeError(want, l.reference()), 3e-3)

	// A card with less shared memory takes the same tasks without the wide kernel.
	_, _, narrowBytes := attendKernel(l.dim)
	for i, sharedBytes := range []int{d.stream.SharedBytes, narrowBytes} {
		d.stream.SharedBytes = sharedBytes
		for j, multiprocessors := range []int{1, 3, 6} {
			d.planner.multiprocessors = multiprocessors
			what := fmt.Sprint(multiprocessors, " multiprocessors with ", sharedBytes, " bytes")
			requireSameBits(t, want, l.attend(t, d, longLength, [][]int{tree, chain(longRows)}[(i+j)%2]), "all rows on "+what)
			requireSameBits(t, want[len(want)-l.group*l.dim:], l.attend(t, d, len(l.rows)-1, chain(1)), "one row on "+what)
		}
	}
}

// A block that outlasts the others leaves the card idle, and every part is written and read again.
func TestAttentionIsDividedEvenlyAtAnyLength(t *testing.T) {
	const multiprocessors, keyHeads, group = 132, 8, 4
	for _, wideFits := range []bool{false, true} {
		for _, rows := range []int{1, 16, 24, 32, 64, 128, 256, 2048} {
			for length := 4000; length < 140_000; length += length / 7 {
				p, w := planner{multiprocessors: multiprocessors}, words{}
				span := backend.Span{Length: length, Parents: chain(rows), States: [][]backend.Buffer{nil}}
				grid := p.plan(&w, []backend.Span{span}, tableKey{rows: rows, keyHeads: keyHeads, group: group, dim: 128, wideFits: wideFits})
				all, longest := 0, 0
				for _, task := range p.tasks {
					chunks := max(int(task.newest/chunkPositions-task.oldest/chunkPositions), 0) + 1
					all, longest = all+chunks*keyHeads, max(longest, chunks)
				}
				what := fmt.Sprint(rows, " rows after ", length)
				assert.LessOrEqual(t, longest, max(all/multiprocessors*9/8, 3*segmentChunks), what)
				assert.LessOrEqual(t, grid.parts, max(rows*(length/(segmentChunks*chunkPositions)+2), 2048), what)
			}
		}
	}
}
