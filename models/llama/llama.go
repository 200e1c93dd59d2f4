// Package llama is Llama 2 and 3 and their kin, such as SmolLM2, with two near relatives:
// Mistral adds a sliding window, and Qwen2 a bias on queries, keys and values.
package llama

import (
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
)

type config struct {
	load.Config
	ModelType string `json:"model_type"`
	MLPBias   bool   `json:"mlp_bias"`
}

func defaultConfig(modelType string) config {
	contexts := map[string]int{"llama": 2048, "mistral": 131072, "qwen2": 32768}
	return config{Config: load.Config{Context: contexts[modelType], SlidingWindow: new(load.DefaultWindow)}}
}

// New loads a checkpoint whose model_type is llama, mistral or qwen2.
func New(source *models.Source) (*Model, error) {
	loader := load.NewLoader(load.SourceOf(source))
	c := defaultConfig(load.ModelType(loader.Config))
	if err := loader.ReadConfig(&c, "llama", "mistral", "qwen2"); err != nil {
		return nil, err
	}
	w := loader.Root().In("model")
	model, err := nn.New(w, &c.Config, nn.Stack{Blocks: w.Blocks(&c.Config, c.block), Norm: w.Norm("norm", c.Hidden, c.Epsilon)})
	if err != nil {
		return nil, err
	}
	return nn.Register(&Model{model, ModelInner{model.Inner}}), nil
}

func (c *config) window(layer int) (int, error) {
	switch {
	case c.ModelType == "llama":
		return 0, nil
	case c.ModelType == "mistral" && c.LayerTypes == nil: // Ministral lists the layers that slide
		return c.WindowSize(), nil
	}
	return c.Window(layer)
}

// block is x += attention(norm(x)), then x += SwiGLU(norm(x)).
func (c *config) block(w load.Scope, layer int) layers.Block {
	attention := load.AttentionOptions{QKVBias: c.AttentionBias, OutputBias: c.AttentionBias}
	if c.ModelType == "qwen2" {
		attention = load.AttentionOptions{QKVBias: true}
	}
	window, err := c.window(layer)
	w.FailConfig(err)
	attention.Window = window
	return layers.PreNorm{
		MixerNorm:       w.Norm("input_layernorm", c.Hidden, c.Epsilon),
		Mixer:           w.In("self_attn").Attention(&c.Config, attention),
		FeedForwardNorm: w.Norm("post_attention_layernorm", c.Hidden, c.Epsilon),
		FeedForward:     w.In("mlp").MLP(c.Hidden, c.Intermediate, c.MLPBias),
	}
}
