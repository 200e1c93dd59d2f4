package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/internal/sample"
)

func randomEdits(random *rand.Rand, vocabulary, most int) (edits []sample.Edit) {
	for _, token := range random.Perm(vocabulary)[:random.IntN(min(most, vocabulary)+1)] {
		x := noise(random, 2, 2)
		edits = append(edits, sample.Edit{Token: int32(token), Bias: x[0], Repetition: 0.5 + random.Float32(), Penalty: x[1]})
	}
	return edits
}

func TestEditGivesTheHostsLogits(t *testing.T) {
	const rows = 9
	onEachRig(t, func(t *testing.T, r rig) {
		d, host, random := r.open(t), gputest.New(t), rand.New(rand.NewPCG(1, 2))
		for _, vocabulary := range []int{1, 70, 9001} {
			edits := make([]backend.RowEdits, rows)
			for i := range edits {
				edits[i] = backend.RowEdits{Shared: edits[i/3*3].Shared, Own: randomEdits(random, vocabulary, 20), Masked: i%2 == 0}
				if i%3 == 0 {
					edits[i].Shared = randomEdits(random, vocabulary, 6000)
				}
				for range random.IntN(vocabulary/64 + 3) {
					edits[i].Mask = append(edits[i].Mask, random.Uint64())
				}
			}
			logits := noise(random, rows*vocabulary, 3)
			edited := func(device interface {
				backend.Backend
				backend.Chooser
			},
			) []float32 {
				both, err := backend.Upload(device, slices.Concat(logits, logits), vocabulary)
				require.NoError(t, err)
				device.Edit(both.Slice(rows, rows), both.Slice(0, rows), edits)
				values, err := device.Read(both)
				require.NoError(t, err)
				return values
			}
			requireSameBits(t, edited(host), edited(d), "the logits")
		}
	})
}

func TestWeighGivesTheHostsMassAndRanks(t *testing.T) {
	const rows, ranks = 12, 5
	onEachRig(t, func(t *testing.T, r rig) {
		d, random := r.open(t), rand.New(rand.NewPCG(3, 4))
		for _, vocabulary := range []int{ranks, 300, 4500, map[bool]int{true: 6, false: 151936}[r.emulated]} {
			var logits []float32
			for range rows {
				logits = append(logits, awkwardLogits(random, vocabulary)...)
			}
			blank := func(cols int) backend.Tensor { return upload(t, d, make([]float32, rows*cols), cols) }
			op := backend.Weigh{Logits: upload(t, d, logits, vocabulary), Tokens: blank(1), IDs: blank(ranks), Values: blank(1 + ranks), Masses: blank(backend.MassWords)}
			d.WriteInts(op.Tokens, slices.Repeat([]int32{3}, rows))
			d.Weigh(op)
			for i, row := range slices.Collect(slices.Chunk(logits, vocabulary)) {
				ids, _ := d.ReadInts(op.IDs.Slice(i, 1))
				values, _ := d.Read(op.Values.Slice(i, 1))
				words, err := d.ReadInts(op.Masses.Slice(i, 1))
				require.NoError(t, err)
				requireSameBits(t, row[3:4], values[:1], "the token's logit")
				for rank, want := range sample.Top(nil, row, ranks) {
					assert.Equal(t, want, sample.Candidate{ID: ids[rank], Logit: values[1+rank]})
				}
				var mass uint64
				for j, word := range words {
					mass += uint64(uint32(word)) << (j % 2 * 32)
				}
				assert.Equal(t, sample.Mass(row, values[1]), mass)
			}
		}
	})
}
