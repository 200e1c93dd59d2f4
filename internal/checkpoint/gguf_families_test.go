package checkpoint_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

// tools/reference/gguf_families.py converted these fixtures without rounding.
var exactlyConverted = []string{"gemma4", "gemma4-moe", "gptoss-mxfp4"}

func TestGemmaAndGPTOSSFromGGUFComputeWhatTransformersDoes(t *testing.T) {
	for _, name := range exactlyConverted {
		source, want := openSource(t, "testdata/"+name+".gguf", models.F32), fixture.Expected(t, name)
		if name == "gptoss-mxfp4" { // GGUF has no key for the limit, which the fixture lowers.
			source.Config = append([]byte(`{"swiglu_limit": 1,`), source.Config[1:]...)
		}
		got := lastLogits(t, source, want.Tokens)
		assert.Less(t, fixture.RelativeError(got, want.Logits[len(want.Logits)-len(got):]), 1e-4, name)
	}
}

func TestGemmaAndGPTOSSFromGGUFKeepTheirTokenizers(t *testing.T) {
	const text = "<|im_start|>the  user'S dog\n\njumps over 20212022 naïve 你好/\n<|im_end|> in"
	for _, name := range exactlyConverted {
		var encoded [][]int32
		for _, path := range []string{fixture.Dir(name), "testdata/" + name + ".gguf"} {
			c, err := checkpoint.Open(path)
			require.NoError(t, err)
			defer c.Close()
			tokenizer, _, err := c.Tokenizer()
			require.NoError(t, err)
			assert.Equal(t, text, tokenizer.Decode(tokenizer.Encode(text, false), false), path)
			encoded = append(encoded, tokenizer.Encode(text, true))
		}
		assert.Equal(t, encoded[0], encoded[1], name)
	}
}

func TestGPTOSSExpertsStayInMXFP4(t *testing.T) {
	stack, _ := openSource(t, "testdata/gptoss-mxfp4.gguf", models.Stored).Tensors.Tensor("model.layers.1.mlp.experts.up_proj.weight")
	assert.Equal(t, weight.MXFP4, stack.Encoding)
}
