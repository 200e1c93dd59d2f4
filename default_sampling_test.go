package specdec_test

import (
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
		`{"typical_p": 0.9, "suppress_tokens": [1], "max_length": 20}`:                       {sampling: own, leftOut: []string{"suppress_tokens", "typical_p"}},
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
