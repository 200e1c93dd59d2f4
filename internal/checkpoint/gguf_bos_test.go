package checkpoint

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyGemmaOverrulesAFileThatAddsNoBOS(t *testing.T) {
	for model, want := range map[string]bool{"gemma4": true, "llama": false, "gpt2": false} {
		m := metadata{values: map[string]any{"tokenizer.ggml.model": model, "tokenizer.ggml.add_bos_token": false}}
		assert.Equal(t, want, m.tokenizer().AddBOS, model)
	}
}
