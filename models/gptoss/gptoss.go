// Package gptoss is OpenAI's gpt-oss (arXiv 2508.10925). Its layers attend by turns within a short window and to the
// whole text. Each head has a sink, a learned logit with which it can attend to nothing. Every MLP is a mixture of
// experts, which are released in MXFP4.
package gptoss

import (
	"cmp"
	"errors"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

type config struct {
	load.Config
	load.ExpertsConfig
	Alpha float32 `json:"swiglu_alpha"`
	Limit float32 `json:"swiglu_limit"`

	transposer weight.Transposer
}

func defaultConfig() *config {
	return &config{
		Config: load.Config{
			KVHeads: 8, HeadDim: 64, Context: 131072, Epsilon: 1e-5, AttentionBias: true, SlidingWindow: new(128),
			RopeConfig: load.RopeConfig{RopeTheta: 150000},
		},
		ExpertsConfig: load.ExpertsConfig{Chosen: 4}, Alpha: 1.702, Limit: 7,
	}
}

const usualRope = `{"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false}`

func (c *config) Check() (err error) {
	c.ExpertIntermediate, c.Renormalize = c.Intermediate, true
	if c.RopeParameters == nil && c.RopeScaling == nil {
		err = load.Decode("rope_parameters", []byte(usualRope), &c.RopeParameters)
	}
	if c.Limit <= 0 {
		err = errors.New("swiglu_limit must be positive")
	}
	err = cmp.Or(err, c.Config.Check(), load.CheckSizes(load.Size{Key: "intermediate_size", Value: c.Intermediate, Most: 1 << 20}), c.CheckSizes())
	for err == nil && len(c.LayerTypes) < c.Layers {
		c.LayerTypes = append(c.LayerTypes, [...]string{load.SlidingAttention, load.FullAttention}[len(c.LayerTypes)%2])
	}
	return err
}

// New loads a checkpoint whose model_type is gpt_oss.
func New(source *models.Source) (*Model, error) {
	c := defaultConfig()
	loader := load.NewLoader(load.SourceOf(source))
	if err := loader.ReadConfig(c, "gpt_oss"); err != nil {
		return nil, err
	}
	w := loader.Root().In("model")
	model, err := nn.New(w, &c.Config, nn.Stack{Blocks: w.Blocks(&c.Config, c.block), Norm: w.Norm("norm", c.Hidden, c.Epsilon)})
	if err != nil {
		return nil, err
	}
	return nn.Register(&Model{model, ModelInner{model.Inner}}), nil
}

// block is x += attention(norm(x)), then x += experts(norm(x)).
func (c *config) block(w load.Scope, layer int) layers.Block {
	window, err := c.Window(layer)
	w.FailConfig(err)
	attention := w.In("self_attn").Attention(&c.Config, load.AttentionOptions{Window: window, QKVBias: c.AttentionBias, OutputBias: c.AttentionBias})
	attention.Sinks = w.Vector("self_attn.sinks", c.Heads)
	return layers.PreNorm{
		MixerNorm:       w.Norm("input_layernorm", c.Hidden, c.Epsilon),
		Mixer:           attention,
		FeedForwardNorm: w.Norm("post_attention_layernorm", c.Hidden, c.Epsilon),
		FeedForward:     c.experts(w.In("mlp")),
	}
}

// experts have biases, and a SwiGLU that is clamped and shifted: (up + 1) · gate · sigmoid(α·gate).
func (c *config) experts(w load.Scope) *layers.Experts {
	stored := c.readExperts(w.In("experts"))
	e := w.PackExperts(c.ExpertsConfig, w.Router("router", c.Hidden, c.Count(), true), stored.matrices)
	e.GateUp.Bias, e.Down.Bias = w.Upload(stored.gateUpBias, 2*c.Intermediate), w.Upload(stored.downBias, c.Hidden)
	e.GateUp.Activation = backend.Activation{Slope: c.Alpha, Limit: c.Limit, Shift: 1}
	return e
}
