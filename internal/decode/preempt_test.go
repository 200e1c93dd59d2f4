package decode

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/draft/ngram"
)

func randomRequest(random *rand.Rand) Request {
	r := Request{MaxTokens: 20 + random.IntN(30), IgnoreEnd: true, Speculation: []Speculation{{}, {Block: 1}, {Tree: 6}}[random.IntN(3)]}
	for range 1 + random.IntN(40) {
		r.Prompt = append(r.Prompt, random.Int32N(5))
	}
	if random.IntN(3) == 0 {
		r.Layers, r.WantLogprobs, r.WantPromptLogprobs = []int{1}, true, true
	}
	return r
}

func TestAPreemptedRequestGivesTheSameBits(t *testing.T) {
	for seed := range uint64(12) {
		name, rollback := []string{"qwen3", "qwen35", "qwen3-sliding"}[seed%3], []cache.Policy{cache.Replay, cache.Reset}[seed/3%2]
		t.Run(fmt.Sprint(seed, name, rollback), func(t *testing.T) {
			model, card := openOnCard(t, name, rollback)
			random, alone, busy := rand.New(rand.NewPCG(seed, 0)), loopOn(t, card, model, nil), loopOn(t, card, model, ngram.New(ngram.Options{}))
			busy.PrefillRows, busy.prefixes.Budget = 16, busy.prefixes.Budget*int(seed/6)
			var all []*Generation
			for range 3 {
				all = append(all, busy.NewGeneration(randomRequest(random)))
			}
			for late := slices.Clone(all); len(late)+busy.Unfinished() > 0; {
				if len(late) > 0 && random.IntN(4) == 0 {
					require.NoError(t, busy.Add(late[0]))
					late = late[1:]
				}
				require.NoError(t, busy.Round(t.Context()))
				if len(busy.running) > 0 && random.IntN(10) == 0 {
					busy.preempt(busy.running[random.IntN(len(busy.running))], true)
				}
			}
			require.Positive(t, busy.preemptions)
			for _, got := range all {
				want := finish(t, alone, got.Request, func(*Generation) {})
				require.NoError(t, got.Err)
				require.Equal(t, want.Tokens, got.Tokens)
				require.Equal(t, want.Captured, got.Captured)
				require.Equal(t, want.Logprobs, got.Logprobs)
				require.Equal(t, want.PromptLogprobs, got.PromptLogprobs)
				require.Len(t, got.Answer(), 1+got.Stats.Rounds+got.Stats.Accepted)
			}
		})
	}
}
