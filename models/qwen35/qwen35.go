// Package qwen35 is the text model of Qwen3.5, dense or with experts. It is a hybrid: most layers mix by a gated
// delta net, whose state has a fixed size, and the rest by gated attention.
package qwen35

import (
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
)

// New loads a Qwen3.5 checkpoint, in the released multimodal layout or the text-only one.
func New(source *models.Source) (*Model, error) {
	c := defaultConfig()
	loader := load.NewLoader(load.SourceOf(source))
	if err := loader.ReadConfig(&c, "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"); err != nil {
		return nil, err
	}
	loader.Ignore("visual.", "mtp.") // the vision tower and the multi-token head
	w := loader.TextModel()
	model, err := nn.New(w, &c.Config, nn.Stack{Blocks: w.Blocks(&c.Config, c.block), Norm: w.CentredNorm("norm", c.Hidden, c.Epsilon)})
	if err != nil {
		return nil, err
	}
	return nn.Register(&Model{model, ModelInner{model.Inner}}), nil
}

// block is x += mixer(norm(x)), then x += SwiGLU(norm(x)) or its experts.
func (c *config) block(w load.Scope, layer int) layers.Block {
	block := layers.PreNorm{
		MixerNorm:       w.CentredNorm("input_layernorm", c.Hidden, c.Epsilon),
		FeedForwardNorm: w.CentredNorm("post_attention_layernorm", c.Hidden, c.Epsilon),
	}
	if c.LayerTypes[layer] == linearAttention {
		block.Mixer = c.deltaNet(w.In("linear_attn"))
	} else {
		block.Mixer = w.In("self_attn").GatedAttention(&c.Config)
	}
	if c.Count() > 0 {
		block.FeedForward = w.In("mlp").SharedExperts(c.Hidden, c.ExpertsConfig)
	} else {
		block.FeedForward = w.In("mlp").MLP(c.Hidden, c.Intermediate, false)
	}
	return block
}
