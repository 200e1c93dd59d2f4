// Package qwen3 is the dense Qwen3: a Llama whose queries and keys are normed head by head, with a sliding
// window in the layers that its config names.
package qwen3

import (
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
)

type config struct{ load.Config }

// New loads a checkpoint whose model_type is qwen3.
func New(source *models.Source) (*Model, error) {
	c := config{load.Config{HeadDim: 128, Context: 32768, SlidingWindow: new(load.DefaultWindow)}}
	loader := load.NewLoader(load.SourceOf(source))
	if err := loader.ReadConfig(&c, "qwen3"); err != nil {
		return nil, err
	}
	w := loader.Root().In("model")
	model, err := nn.New(w, &c.Config, nn.Stack{Blocks: w.Blocks(&c.Config, c.block), Norm: w.Norm("norm", c.Hidden, c.Epsilon)})
	if err != nil {
		return nil, err
	}
	return nn.Register(&Model{model, ModelInner{model.Inner}}), nil
}

// block is x += attention(norm(x)), then x += SwiGLU(norm(x)).
func (c *config) block(w load.Scope, layer int) layers.Block {
	window, err := c.Window(layer)
	w.FailConfig(err)
	attention := load.AttentionOptions{QKNorm: true, QKVBias: c.AttentionBias, OutputBias: c.AttentionBias, Window: window}
	return layers.PreNorm{
		MixerNorm:       w.Norm("input_layernorm", c.Hidden, c.Epsilon),
		Mixer:           w.In("self_attn").Attention(&c.Config, attention),
		FeedForwardNorm: w.Norm("post_attention_layernorm", c.Hidden, c.Epsilon),
		FeedForward:     w.In("mlp").MLP(c.Hidden, c.Intermediate, false),
	}
}
