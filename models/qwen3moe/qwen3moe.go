// Package qwen3moe is Qwen3 with a mixture of experts in place of most MLPs.
package qwen3moe

import (
	"slices"

	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
)

type config struct {
	load.Config
	load.ExpertsConfig
	SparseStep  int   `json:"decoder_sparse_step"`
	DenseLayers []int `json:"mlp_only_layers"`
}

// New loads a checkpoint whose model_type is qwen3_moe.
func New(source *models.Source) (*Model, error) {
	c := config{Config: load.Config{Context: 32768, SlidingWindow: new(load.DefaultWindow)}, SparseStep: 1}
	loader := load.NewLoader(load.SourceOf(source))
	if err := loader.ReadConfig(&c, "qwen3_moe"); err != nil {
		return nil, err
	}
	loader.FailConfig(load.CheckSizes(load.Size{Key: "decoder_sparse_step", Value: c.SparseStep, Most: 1 << 10}))
	w := loader.Root().In("model")
	model, err := nn.New(w, &c.Config, nn.Stack{Blocks: w.Blocks(&c.Config, c.block), Norm: w.Norm("norm", c.Hidden, c.Epsilon)})
	if err != nil {
		return nil, err
	}
	return nn.Register(&Model{model, ModelInner{model.Inner}}), nil
}

// block is x += attention(norm(x)), then x += experts(norm(x)).
func (c *config) block(w load.Scope, layer int) layers.Block {
	attention := load.AttentionOptions{QKNorm: true, QKVBias: c.AttentionBias, OutputBias: c.AttentionBias}
	if c.UseSliding {
		attention.Window = c.WindowSize()
	}
	return layers.PreNorm{
		MixerNorm:       w.Norm("input_layernorm", c.Hidden, c.Epsilon),
		Mixer:           w.In("self_attn").Attention(&c.Config, attention),
		FeedForwardNorm: w.Norm("post_attention_layernorm", c.Hidden, c.Epsilon),
		FeedForward:     c.feedForward(w.In("mlp"), layer),
	}
}

func (c *config) feedForward(w load.Scope, layer int) layers.Layer {
	if c.Count() == 0 || (layer+1)%c.SparseStep != 0 || slices.Contains(c.DenseLayers, layer) {
		return w.MLP(c.Hidden, c.Intermediate, false)
	}
	return w.Experts(c.Hidden, c.ExpertsConfig)
}
