package specdec_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func randomTokens(seed uint64, n int) []int32 {
	random, tokens := rand.New(rand.NewPCG(seed, 0)), make([]int32, n)
	for i := range tokens {
		tokens[i] = random.Int32N(290)
	}
	return tokens
}

func TestSimultaneousRequestsRunTheirCommonPrefixOnce(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen3-sliding", "qwen35"} {
		for _, prefixBytes := range []int{0, -1} {
			card := gputest.New(t)
			model := openFixture(t, name, specdec.Options{Device: card.Device()})
			d := newDecoder(t, model, "ngram", specdec.Options{PrefixBytes: prefixBytes})
			prompt := randomTokens(1, 300)
			prompts := append(slices.Repeat([][]int32{prompt}, 4), slices.Concat(prompt[:200], []int32{295, 296}), prompt, prompt)
			var requests []specdec.Request
			var all []*specdec.Generation
			for i, tokens := range prompts {
				request := specdec.Request{Tokens: tokens, MaxTokens: 1, Logprobs: true}
				if i == len(prompts)-1 {
					request.CacheSalt = "another client"
				}
				g, err := d.Start(request)
				require.NoError(t, err)
				requests, all = append(requests, request), append(all, g)
			}
			for slices.ContainsFunc(all, func(g *specdec.Generation) bool { return !g.Done() }) {
				require.NoError(t, d.Round(t.Context()))
			}
			require.Equal(t, 300+3+2+1+300, card.Rows, name)
			for i, g := range all {
				chunk, err := g.Take()
				require.NoError(t, err)
				require.Equal(t, alone(t, model, requests[i]), answer(chunk.Result))
			}
		}
	}
}

func TestThePrefixCacheKeepsTheStartOfATextThatIsTooLongForIt(t *testing.T) {
	model := openFixture(t, "qwen3", specdec.Options{Quant: models.F32})
	engine := newEngine(t, model, nil, specdec.Options{PrefixBytes: 4 * pageBytes})
	request := specdec.Request{Tokens: randomTokens(1, 400), MaxTokens: 2}
	first, second := complete(t, engine, request), complete(t, engine, request)
	require.Equal(t, 4*64, second.Stats.ReusedTokens)
	require.Equal(t, first.Tokens, second.Tokens)
}

func TestAFollowerOutlivesItsLeader(t *testing.T) {
	model := openFixture(t, "qwen35", specdec.Options{})
	d, request := newDecoder(t, model, "none", specdec.Options{PrefillRows: 16}), specdec.Request{Tokens: randomTokens(1, 90), MaxTokens: 5}
	leader, err := d.Start(request)
	require.NoError(t, err)
	follower, err := d.Start(request)
	require.NoError(t, err)
	require.NoError(t, d.Round(t.Context()))
	leader.Close()
	for !follower.Done() {
		require.NoError(t, d.Round(t.Context()))
	}
	chunk, err := follower.Take()
	require.NoError(t, err)
	require.Equal(t, 16, chunk.Result.Stats.ReusedTokens)
	require.Equal(t, alone(t, model, request), answer(chunk.Result))
}

// A rigid target's sequences fork only at their end, as a hybrid's do.
type rigid struct{ *toy.Target }

type rigidSequence struct{ *toy.Sequence }

func (r rigid) NewSequence() (target.Sequence, error) {
	s, err := r.Target.NewSequence()
	return rigidSequence{s.(*toy.Sequence)}, err
}

func (r rigid) Forward(ctx context.Context, pass target.Pass) (target.Output, error) {
	pass.Rows = slices.Clone(pass.Rows)
	for i, row := range pass.Rows {
		pass.Rows[i].Sequence = row.Sequence.(rigidSequence).Sequence
	}
	return r.Target.Forward(ctx, pass)
}

func (s rigidSequence) Fork(n int) (target.Sequence, error) {
	if n != len(s.Tokens) {
		return nil, nil
	}
	fork, err := s.Sequence.Fork(n)
	return rigidSequence{fork.(*toy.Sequence)}, err
}

func TestTheDefaultCacheHoldsALargeHybridsTurn(t *testing.T) {
	tt := toy.NewTarget(300)
	tt.Shape.EndTokens = []int32{299}
	tt.Shape.Footprints = []cache.Footprint{{PageBytes: 4 << 20, Shared: true}, {FixedBytes: 150 << 20}}
	engine, history := newEngine(t, &specdec.Model{Target: rigid{tt}}, nil, specdec.Options{}), append(randomTokens(1, 1499), 299)
	complete(t, engine, specdec.Request{Tokens: slices.Concat(history, []int32{291, 292, 293, 294}), MaxTokens: 5})
	next := complete(t, engine, specdec.Request{Tokens: slices.Concat(history, randomTokens(2, 20)), MaxTokens: 1})
	require.Equal(t, 1500, next.Stats.ReusedTokens)
}

func TestCheckpointsServeARewrittenHistory(t *testing.T) {
	for _, name := range []string{"qwen35", "qwen3-sliding"} {
		model := openFixture(t, name, specdec.Options{})
		lookup, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: specdec.DraftLookup})
		require.NoError(t, err)
		warm, fresh := newEngine(t, model, lookup, specdec.Options{}), newEngine(t, model, lookup, cold)
		reused := func(parts ...[]int32) int {
			request := specdec.Request{
				Tokens: slices.Concat(parts...), MaxTokens: 100, IgnoreEnd: true, Logprobs: true, Speculation: specdec.Speculation{Block: 4},
			}
			got, want := complete(t, warm, request), complete(t, fresh, request)
			require.Equal(t, answer(want), answer(got))
			require.Equal(t, want.Stats.DraftedByRound, got.Stats.DraftedByRound, "the drafter has followed")
			return got.Stats.ReusedTokens
		}
		message := func(seed uint64, n int) []int32 { return append(randomTokens(seed, n-1), 299) }
		system, question, emptyThinking := message(1, 200), message(2, 1300), []int32{291, 292, 293, 294}

		require.Zero(t, reused(system, question, emptyThinking))
		require.Equal(t, 1500, reused(system, question, message(3, 40), message(4, 30), emptyThinking), "the history drops the thinking")
		require.Equal(t, 200, reused(system, message(5, 90)), "the same system message")
		edited := reused(system, question[:1000], []int32{295})
		require.True(t, edited > 1200-512 && edited <= 1200, "%s: %d tokens before an edit", name, edited)
		require.Equal(t, 1200, reused(system, question[:1000], []int32{296}), "where two texts have parted")

		raw := randomTokens(6, 300)
		require.Zero(t, reused(raw, emptyThinking))
		require.GreaterOrEqual(t, reused(raw, message(7, 20)), 300-32, "a template without end tokens")
	}
}
