package specdec_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
)

func TestDefaultSampling(t *testing.T) {
	own := specdec.Sampling{Temperature: 0.3, Seed: 9}
	for file, want := range map[string]struct {
		sampling specdec.Sampling
		leftOut  []string
		fault    string
	}{
		`{}`:                                     {sampling: own},
		`{"do_sample": true}`:                    {sampling: specdec.Sampling{Temperature: 1, Seed: 9}},
		`{"do_sample": false, "temperature": 2}`: {sampling: specdec.Sampling{Seed: 9}},
		`{"do_sample": true, "temperature": 0.7, "top_k": 20, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.05}`: {
			sampling: specdec.Sampling{Temperature: 0.7, TopK: 20, TopP: 0.8, MinP: 0.1, RepetitionPenalty: 1.05, Seed: 9},
		},
		"\ufeff" + `{"top_k": -1, "top_p": null, "repetition_penalty": 1.0, "num_beams": 1}`: {sampling: own},
		`{"typical_p": 0.9, "suppress_tokens": [1], "max_length": 20}`:                       {sampling: own, leftOut: []string{"typical_p"}},
		`{"top_p": 2}`:           {fault: "top-p is 2"},
		`{"temperature": "hot"}`: {fault: "generation_config.json: temperature holds an unexpected string"},
	} {
		dir := fixture.Copy(t, "llama")
		require.NoError(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(file), 0o600))
		model, err := specdec.OpenModel(t.Context(), dir, specdec.Options{Threads: 1})
		require.NoError(t, err, "a fault matters only to those who ask")
		sampling, leftOut, err := model.DefaultSampling(own)
		require.NoError(t, model.Close())
		if want.fault != "" {
			require.ErrorContains(t, err, want.fault)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, want.sampling, sampling, file)
		require.Equal(t, want.leftOut, leftOut, file)
	}
}

func TestSuppressedTokensAreNeverWritten(t *testing.T) {
	var warnings []string
	answer := func(settings string, bias map[int32]float32, tree int) []int32 {
		dir := fixture.Copy(t, "gemma4-unified")
		require.NoError(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(settings), 0o600))
		options := specdec.Options{Threads: 1, Draft: specdec.DraftRecycle, Warn: func(text string) { warnings = append(warnings, text) }}
		model, err := specdec.OpenModel(t.Context(), dir, options)
		require.NoError(t, err)
		defer model.Close()
		drafter, err := model.OpenDrafter(t.Context(), options)
		require.NoError(t, err)
		engine, err := specdec.NewEngine(model, drafter, options)
		require.NoError(t, err)
		defer engine.Close()
		result, err := engine.Complete(t.Context(), specdec.Request{
			Tokens: []int32{5, 6, 7}, MaxTokens: 12, IgnoreEnd: true,
			Sampling: specdec.Sampling{LogitBias: bias}, Speculation: specdec.Speculation{Tree: tree},
		})
		require.NoError(t, err)
		return result.Tokens
	}
	free := answer(`{}`, nil, 1)
	banned := answer(`{}`, map[int32]float32{free[0]: float32(math.Inf(-1))}, 1)
	require.NotContains(t, banned, free[0])

	// A fault in another setting, and ids outside the vocabulary, do not matter.
	settings := fmt.Sprintf(`{"temperature": "hot", "suppress_tokens": [%d, 258883, -1]}`, free[0])
	require.Equal(t, banned, answer(settings, nil, 1))
	require.Equal(t, banned, answer(settings, map[int32]float32{free[0] ^ 1: 0}, 8))
	require.Equal(t, free, answer(settings, map[int32]float32{free[0]: 0}, 1))

	warnings = nil
	require.Equal(t, free, answer(`{"suppress_tokens": "all"}`, nil, 1))
	require.Contains(t, fmt.Sprint(warnings), "suppress_tokens holds an unexpected string")
}
