package checkpoint

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAGGUFFileKeepsItsSamplingAsItWasWritten(t *testing.T) {
	file := minimalDrafter().set("general.sampling.temp", 0.6).set("general.sampling.top_k", 20).
		set("general.sampling.top_p", 0.95).set("general.sampling.mirostat", 2)
	sampling, err := open(t, write(t, t.TempDir(), "model.gguf", file.bytes())).Sampling()
	require.NoError(t, err)
	require.Equal(t, Sampling{Temperature: new(0.6), TopK: new(20.0), TopP: new(0.95), Others: []string{"general.sampling.mirostat"}}, sampling)
}

func TestAGGUFFileKeepsItsSuppressedTokens(t *testing.T) {
	file := minimalDrafter().set("tokenizer.ggml.suppress_tokens", raw{typeList, typeInt32, uint64(2), 258883, 258882})
	tokens, err := open(t, write(t, t.TempDir(), "model.gguf", file.bytes())).Suppressed()
	require.NoError(t, err)
	require.Equal(t, []int64{258883, 258882}, tokens)
}
