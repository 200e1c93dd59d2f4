package specdec_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/fixture"
)

func openFixture(t *testing.T, name string, options specdec.Options) *specdec.Model {
	t.Helper()
	options.Threads = max(options.Threads, 1)
	model, err := specdec.OpenModel(t.Context(), fixture.Dir(name), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

// withLogits also returns the logits from which each token was chosen.
func withLogits(t *testing.T, engine *specdec.Engine, request specdec.Request) (*specdec.Result, []float32) {
	var all []float32
	request.Sampling.Processor = func(_ []int32, logits []float32) error {
		all = append(all, logits...)
		return nil
	}
	return complete(t, engine, request), all
}

func TestSpeculativeLogitsEqualPlainOnes(t *testing.T) {
	var settings []specdec.Speculation
	for block := 2; block <= 16; block++ {
		settings = append(settings, specdec.Speculation{Block: block})
	}
	settings = append(settings, specdec.Speculation{}, specdec.Speculation{Tree: 9}, specdec.Speculation{Tree: 40, Block: 6})
	for _, isa := range cpu.ISAs() {
		for threads, name := range map[int]string{1: "qwen35moe", 2: "llama", 3: "qwen3-sliding"} {
			t.Run(fmt.Sprint(isa, "/", name), func(t *testing.T) {
				device, err := cpu.New(cpu.Options{ISA: isa, Threads: threads})
				require.NoError(t, err)
				t.Cleanup(func() { require.NoError(t, device.Close()) })
				model := openFixture(t, name, specdec.Options{Device: device})
				for i, sampling := range []specdec.Sampling{{}, {Temperature: 1.5, TopK: 50, TopP: 0.95, Seed: 7}} {
					request := specdec.Request{Prompt: "the quick brown fox", MaxTokens: 60, IgnoreEnd: true, Sampling: sampling}
					plain, want := withLogits(t, newEngine(t, model, nil, cold), request)
					oracle := oracleFor(model, plain)
					engine := newEngine(t, model, oracle, specdec.Options{PrefillRows: 1 + 6*i, PrefixBytes: -1})
					for _, request.Speculation = range settings {
						size := max(request.Speculation.Block, 6)
						oracle.Right = func(proposal int) int { return (size+proposal-1)%(size+1) - 1 + i }
						got, logits := withLogits(t, engine, request)
						require.Equal(t, answer(plain), answer(got), "%+v", request.Speculation)
						require.Equal(t, want, logits, "%+v", request.Speculation)
						require.True(t, got.Stats.Accepted > 0 || request.Speculation == specdec.Speculation{})
						require.Len(t, got.Tokens, 1+got.Stats.Rounds+got.Stats.Accepted)
					}
				}
			})
		}
	}
}

func mixedRequests() []specdec.Request {
	var requests []specdec.Request
	for i := range 16 {
		requests = append(requests, specdec.Request{
			Prompt: strings.Repeat("over the lazy dog ", 1+i%5*3), MaxTokens: 30 + 2*i, Logprobs: true, TopLogprobs: i % 3,
			Stop:        [][]string{nil, {"e"}, {"th", "o"}}[i%3],
			Speculation: []specdec.Speculation{{}, {Block: 5}, {Tree: 12}, {Block: 1}, {}}[i%5],
			Sampling: specdec.Sampling{
				Temperature: float64(i%4) * 0.6, Seed: uint64(i), TopK: i % 2 * 30, TopP: 1 - float64(i%3)/10, MinP: float64(i%5) / 100,
				RepetitionPenalty: 1 + float64(i%2)/2, PresencePenalty: float64(i % 3), FrequencyPenalty: float64(i%4) / 4,
				LogitBias: map[int32]float32{int32(i): 2},
			},
		})
	}
	return requests
}

func TestConcurrentRequestsGetWhatEachGetsAlone(t *testing.T) {
	for name, options := range map[string]specdec.Options{
		"qwen3moe": {}, "qwen3-sliding": {Buckets: []int{8, 40}}, "qwen35": {}, "qwen35moe": {Rollback: cache.Reset},
	} {
		t.Run(name, func(t *testing.T) {
			model, requests := openFixture(t, name, options), mixedRequests()
			var alone []*specdec.Result
			for _, request := range requests {
				alone = append(alone, complete(t, newEngine(t, model, nil, cold), request))
			}
			engine := newEngine(t, model, oracleFor(model, alone...), specdec.Options{MaxRunning: 12})
			var group sync.WaitGroup
			for i, request := range requests {
				group.Go(func() {
					if got, err := engine.Complete(t.Context(), request); assert.NoError(t, err) {
						assert.Equal(t, answer(alone[i]), answer(got), "request %d", i)
					}
				})
			}
			group.Wait()
		})
	}
}

func TestAWarmPrefixGivesTheColdAnswerAndCounts(t *testing.T) {
	for name, rewinds := range map[string]bool{"qwen3": true, "qwen35": false} {
		t.Run(name, func(t *testing.T) {
			model := openFixture(t, name, specdec.Options{})
			lookup, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: specdec.DraftLookup})
			require.NoError(t, err)
			warm, fresh := newEngine(t, model, lookup, specdec.Options{}), newEngine(t, model, lookup, cold)
			run := func(prompt []int32) *specdec.Result {
				request := specdec.Request{Tokens: prompt, MaxTokens: 30, IgnoreEnd: true, Logprobs: true, Speculation: specdec.Speculation{Block: 8}}
				got, want := complete(t, warm, request), complete(t, fresh, request)
				require.Equal(t, answer(want), answer(got))
				require.Equal(t, want.Stats.AcceptedByRound, got.Stats.AcceptedByRound)
				require.Equal(t, want.Stats.DraftedByRound, got.Stats.DraftedByRound)
				return got
			}
			prompt := slices.Repeat(fixture.Expected(t, name).Tokens, 2)
			first := run(prompt)
			require.Zero(t, first.Stats.ReusedTokens)
			require.Equal(t, 79, run(prompt).Stats.ReusedTokens, "the same prompt")
			require.Equal(t, 80+29, run(slices.Concat(prompt, first.Tokens, []int32{1, 2})).Stats.ReusedTokens, "a second turn")

			diverging := run(slices.Concat(prompt[:70], []int32{prompt[70] + 1, 2})).Stats.ReusedTokens
			messageEnd := 0
			for i, token := range prompt[:70] {
				if slices.Contains(model.Target.Info().EndTokens, token) {
					messageEnd = i + 1
				}
			}
			require.Equal(t, map[bool]int{true: 70, false: messageEnd}[rewinds], diverging)
		})
	}
}
