package specdec_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/draft/recycle"
	"github.com/specdec/specdec/internal/toy"
)

func rememberingDrafters() map[string]draft.Drafter {
	remember := ngram.Options{Remember: true}
	return map[string]draft.Drafter{
		"recycle": recycle.New(recycle.Options{}), "lookup": ngram.New(remember),
		"recycle beside lookup": ngram.BesideWith(recycle.New(recycle.Options{}), remember),
	}
}

// damaged returns a text with some of its tokens changed, dropped or doubled.
func damaged(random *rand.Rand, text []int32) (out []int32) {
	for _, token := range text {
		switch random.IntN(20) {
		case 0:
			out = append(out, random.Int32N(200))
		case 1:
		case 2:
			out = append(out, token, token)
		default:
			out = append(out, token)
		}
	}
	return out
}

func TestMemoryAndHintsNeverChangeTheText(t *testing.T) {
	for seed, name := range []string{"qwen3", "qwen35"} {
		model, requests := openFixture(t, name, specdec.Options{}), mixedRequests()
		random, plain := rand.New(rand.NewPCG(uint64(seed), 0)), newEngine(t, model, nil, cold)
		var want []*specdec.Result
		for i := range requests {
			want = append(want, complete(t, plain, requests[i]))
			requests[i].CacheSalt = fmt.Sprint(random.IntN(3))
			if random.IntN(2) == 0 {
				requests[i].HintTokens = damaged(random, want[random.IntN(2)*i].Tokens)
			}
		}
		for drafterName, drafter := range rememberingDrafters() {
			t.Run(name+"/"+drafterName, func(t *testing.T) {
				engine := newEngine(t, model, drafter, specdec.Options{MaxRunning: 6, PrefillRows: 20})
				accepted := make([]int, len(requests))
				for range 2 {
					var group sync.WaitGroup
					for i, request := range requests {
						group.Go(func() {
							got, err := engine.Complete(t.Context(), request)
							if assert.NoError(t, err) {
								assert.Equal(t, answer(want[i]), answer(got), "request %d", i)
								accepted[i] += got.Stats.Accepted
							}
						})
					}
					group.Wait()
				}
				assert.NotEqual(t, make([]int, len(requests)), accepted)
			})
		}
	}
}

// unforeseeable asks a toy target for a text in which nothing repeats.
var unforeseeable = specdec.Request{Tokens: []int32{1, 2, 3, 4, 5, 6}, MaxTokens: 65, Speculation: specdec.Speculation{Tree: 16}}

func TestASaltKeepsPrefixesAndMemoryFromOtherClients(t *testing.T) {
	for name, drafter := range rememberingDrafters() {
		engine := newEngine(t, &specdec.Model{Target: toy.NewTarget(500)}, drafter, specdec.Options{})
		run := func(salt string) specdec.Stats {
			request := unforeseeable
			request.CacheSalt = salt
			return complete(t, engine, request).Stats
		}
		first, again := run("ours"), run("ours")
		assert.Equal(t, 5, again.ReusedTokens, name)
		assert.Greater(t, again.AcceptanceLength(), 3*first.AcceptanceLength(), name)
		for _, salt := range []string{"theirs", ""} {
			other := run(salt)
			assert.Zero(t, other.ReusedTokens, name)
			assert.Equal(t, first.DraftedByRound, other.DraftedByRound, name)
			assert.Equal(t, first.AcceptedByRound, other.AcceptedByRound, name)
		}
	}
}

func TestAHintSpeedsUpItsOwnRequest(t *testing.T) {
	model := &specdec.Model{Target: toy.NewTarget(500)}
	plain := complete(t, newEngine(t, model, nil, cold), unforeseeable)
	for _, name := range []string{specdec.DraftLookup, specdec.DraftRecycle} {
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: name})
		require.NoError(t, err)
		engine, hinted := newEngine(t, model, drafter, specdec.Options{}), unforeseeable
		hinted.MaxTokens = 1 // The hinted request then starts from a cached prefix.
		complete(t, engine, hinted)
		hinted.MaxTokens, hinted.HintTokens = unforeseeable.MaxTokens, plain.Tokens
		got := complete(t, engine, hinted)
		assert.Equal(t, plain.Tokens, got.Tokens)
		assert.Positive(t, got.Stats.ReusedTokens)
		assert.LessOrEqual(t, got.Stats.Rounds, 5, name)
	}
}

func TestAHintThatNoDrafterTakesIsReportedOnce(t *testing.T) {
	var warnings []string
	warn := func(message string) { warnings = append(warnings, message) }
	engine, request := newEngine(t, &specdec.Model{Target: toy.NewTarget(50)}, nil, specdec.Options{Warn: warn}), unforeseeable
	complete(t, engine, request)
	require.Empty(t, warnings)
	request.HintTokens = []int32{1}
	complete(t, engine, request)
	complete(t, engine, request)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "expected answer")
}

func TestBadHintsAndSaltsAreRefused(t *testing.T) {
	engine := newEngine(t, &specdec.Model{Target: toy.NewTarget(50)}, nil, cold)
	for cause, request := range map[string]specdec.Request{
		"both as tokens and as text": {Hint: "a", HintTokens: []int32{1}},
		"no tokenizer":               {Hint: "a"},
		"token 50, outside":          {HintTokens: []int32{50}},
		"longer than":                {HintTokens: make([]int32, 1<<14+1)},
		"the limit is 1024":          {CacheSalt: strings.Repeat("a", specdec.MaxSaltBytes+1)},
	} {
		request.Tokens, request.MaxTokens = []int32{1}, 1
		_, err := engine.Complete(t.Context(), request)
		require.ErrorAs(t, err, new(*specdec.RequestError))
		assert.ErrorContains(t, err, cause)
	}
}
