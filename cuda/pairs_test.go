package cuda

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/models"
)

func TestPairsGiveTheLikeliestChildrenAfterEachToken(t *testing.T) {
	const blocks, depth, rows, seed = 3, 2, 6, 1<<63 + 7
	temperatures := [blocks]float64{0, 0.7, 10}
	onEachRig(t, func(t *testing.T, r rig) {
		d, random := r.open(t), rand.New(rand.NewPCG(1, 2))
		uniform := func(n int, low, high float32) (values []float32) {
			for range n {
				values = append(values, low+(high-low)*random.Float32())
			}
			return values
		}
		for _, size := range []struct{ width, keep, rank int }{{backend.MaxPairWidth, 12, 96}, {5, 5, 40}, {1, 1, 3}} {
			width, keep, rank := size.width, size.keep, size.rank
			logProbs, before, after := uniform(rows*width, -9, -3.5), uniform((rows*width+blocks)*rank, -1, 1), uniform(rows*width*rank, -1, 1)
			logProbs[(rows-1)*width] = float32(math.NaN())
			var ids, noise []int32
			for row := range rows {
				noise = backend.AppendNoise(noise, float32(temperatures[row/depth]), sample.PositionKey(seed, row))
				for range width {
					ids = append(ids, random.Int32N(500))
				}
			}
			p := layers.Pass{Backend: d}
			var words []int32
			require.NoError(t, p.Try(func() (err error) {
				children := p.New(rows*width, keep)
				d.Pairs(backend.Pairs{
					IDs: p.Ints(ids).Reshape(width), LogProbs: p.Floats(logProbs, width), Depth: depth,
					Predecessors: p.Floats(before, rank), Successors: p.Floats(after, rank), Noise: p.Ints(noise), Children: children,
				})
				words, err = p.ReadInts(children)
				return err
			}))

			for parent := range (rows - 1) * width {
				row, code := parent/width, parent-width
				if row%depth == 0 {
					code = rows*width + row/depth
				}
				want, mass, sum := make([]float64, width), 0.0, 0.0
				for place := range want {
					at := row*width + place
					score := float64(logProbs[at]) + temperatures[row/depth]*sample.Gumbel(seed, row, ids[at])
					for i := range rank {
						score += float64(before[code*rank+i]) * float64(after[at*rank+i])
					}
					want[place] = math.Exp(score)
					mass, sum = mass+math.Exp(float64(logProbs[at])), sum+want[place]
				}
				best := slices.Sorted(slices.Values(want))
				for i, word := range words[parent*keep:][:keep] {
					place, chance := backend.ChildOf(word)
					require.InEpsilon(t, best[width-1-i], want[place], 1e-3, "child %d of %d", i, parent)
					require.InDelta(t, want[place]/sum*mass, chance, 1e-3*float64(chance)+1e-30)
				}
			}
			for i, word := range words[(rows-1)*width*keep:] {
				place, chance := backend.ChildOf(word)
				assert.Equal(t, i%keep, place, "a row with NaN keeps its order")
				assert.Zero(t, chance)
			}
			p.Free()
		}
	})
}

// A judge compares a drafter's trees with its scores over the whole vocabulary, which come from a walk.
type judge struct {
	draft.Drafter
	t        *testing.T
	siblings int // below the first level
	widest   int // of any node's children
}

func (j *judge) Propose(ctx context.Context, requests []draft.Request) error {
	require.NoError(j.t, j.Drafter.Propose(ctx, requests))
	for _, r := range requests {
		texts, shifts, children := map[int][]int32{draft.Anchor: {r.Anchor}}, map[int]float64{}, map[int]int{}
		for i, node := range r.Tree.Nodes {
			texts[i] = append(slices.Clone(texts[node.Parent]), node.Token)
			require.LessOrEqual(j.t, len(texts[i])-1, r.Depth)
			require.True(j.t, r.Branch || node.Parent == i-1, "a chain has no siblings")
			children[node.Parent]++
			j.widest = max(j.widest, children[node.Parent])
			var score float64
			require.NoError(j.t, r.Session.(draft.Scorer).Score(ctx, texts[i], func(scores []float32) { score = float64(scores[node.Token]) }))
			score += r.Noise.Temperature * r.Noise.Gumbel(r.Position+len(texts[i])-1, node.Token)
			shift := score - math.Log(float64(node.Chance))
			if elder, ok := shifts[node.Parent]; ok {
				assert.InDelta(j.t, elder, shift, 2e-3, "siblings' chances go by their scores")
				j.siblings += min(1, node.Parent-draft.Anchor)
			}
			shifts[node.Parent] = shift
		}
	}
	return nil
}

func TestADSparksCandidatesArePaired(t *testing.T) {
	folder := fixture.WithConfig(t, "../../../draft/dflash/testdata/deepspec-dspark", map[string]any{"specdec_candidates": 3, "enable_confidence_head": false})
	onEachRig(t, func(t *testing.T, r rig) {
		model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen3"), specdec.Options{Device: r.open(t).handle(), Quant: models.F32})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, model.Close()) })
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: folder})
		require.NoError(t, err)
		assert.Equal(t, 3, drafter.Info().Shortlist)

		j, tree := &judge{Drafter: drafter, t: t}, specdec.Speculation{Tree: 9}
		answers(t, newDecoder(t, model, j, specdec.Options{}), 0,
			specdec.Request{Tokens: []int32{5, 81, 17}, MaxTokens: 4, Speculation: tree},
			specdec.Request{Tokens: []int32{44}, MaxTokens: 3, Speculation: specdec.Speculation{Block: 4}},
			specdec.Request{Tokens: []int32{7, 8}, MaxTokens: 3, Speculation: specdec.Speculation{Tree: 9, Block: 2}},
			specdec.Request{Tokens: []int32{230, 9}, MaxTokens: 5, Speculation: tree, Sampling: specdec.Sampling{Temperature: 0.5, Seed: 7}})
		assert.Greater(t, j.siblings, 4)
		assert.Equal(t, 3, j.widest)
	})
}
