package load

import (
	"cmp"
	"fmt"
)

// Config is the part of config.json that all families share.
type Config struct {
	Hidden       int     `json:"hidden_size"`
	Intermediate int     `json:"intermediate_size"`
	Layers       int     `json:"num_hidden_layers"`
	Heads        int     `json:"num_attention_heads"`
	KVHeads      int     `json:"num_key_value_heads"`
	HeadDim      int     `json:"head_dim"`
	Vocabulary   int     `json:"vocab_size"`
	Context      int     `json:"max_position_embeddings"`
	Epsilon      float32 `json:"rms_norm_eps"`
	Activation   string  `json:"hidden_act"`
	Tied         bool    `json:"tie_word_embeddings"`

	AttentionBias bool     `json:"attention_bias"`
	LayerTypes    []string `json:"layer_types"`
	SlidingWindow *int     `json:"sliding_window"` // null is none, whatever the family's default
	UseSliding    bool     `json:"use_sliding_window"`
	FullLayers    *int     `json:"max_window_layers"`

	States map[string]string `json:"states"`
	RopeConfig
}

// The values of layer_types.
const (
	FullAttention    = "full_attention"
	SlidingAttention = "sliding_attention"
)

const maxLayers = 1 << 10

// DefaultWindow is transformers' sliding_window for Mistral and Qwen.
const DefaultWindow = 4096

// Qwen35Defaults are transformers' for Qwen3.5, whose MTP head has them too.
func Qwen35Defaults() Config {
	return Config{HeadDim: 256, Context: 32768, RopeConfig: RopeConfig{RotaryFraction: 0.25}}
}

// A Size is a dimension in a config, with the most that is supported.
type Size struct {
	Key         string
	Value, Most int
}

// CheckSizes names the first size that is missing or senseless.
func CheckSizes(sizes ...Size) error {
	for _, s := range sizes {
		if s.Value < 1 || s.Value > s.Most {
			return fmt.Errorf("%s is missing or %d, and must be from 1 to %d", s.Key, s.Value, s.Most)
		}
	}
	return nil
}

// Check fills in transformers' defaults and refuses what is senseless or unsupported.
func (c *Config) Check() error {
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadDim = cmp.Or(c.HeadDim, c.Hidden/max(c.Heads, 1))
	c.Context = cmp.Or(c.Context, 2048)
	c.Epsilon = cmp.Or(c.Epsilon, 1e-6)
	err := CheckSizes(
		Size{"hidden_size", c.Hidden, 1 << 17}, Size{"num_hidden_layers", c.Layers, maxLayers},
		Size{"num_attention_heads", c.Heads, 1 << 10}, Size{"num_key_value_heads", c.KVHeads, c.Heads},
		Size{"head_dim", c.HeadDim, 1 << 10}, Size{"vocab_size", c.Vocabulary, 1 << 24},
		Size{"max_position_embeddings", c.Context, 1 << 30})
	switch {
	case err != nil:
		return err
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("num_attention_heads %d is no multiple of num_key_value_heads %d", c.Heads, c.KVHeads)
	case c.Epsilon < 0:
		return fmt.Errorf("rms_norm_eps %g is negative", c.Epsilon)
	case c.WindowSize() < 0 || c.WindowSize() > 1<<30:
		return fmt.Errorf("sliding_window is %d, and must be null or from 1 to %d", c.WindowSize(), 1<<30)
	case c.Activation != "" && c.Activation != "silu" && c.Activation != "swish":
		return fmt.Errorf("hidden_act %q is not supported, only silu", c.Activation)
	case c.LayerTypes != nil && len(c.LayerTypes) != c.Layers:
		return fmt.Errorf("layer_types has %d entries for %d layers", len(c.LayerTypes), c.Layers)
	}
	return c.resolveRope()
}

// WindowSize is the window of the layers that slide, or 0.
func (c *Config) WindowSize() int { return *cmp.Or(c.SlidingWindow, new(0)) }

// Window is a layer's attention window as Qwen's configs give it, or 0 for full attention.
func (c *Config) Window(layer int) (int, error) {
	if c.LayerTypes == nil {
		fullLayers := 28
		if c.FullLayers != nil {
			fullLayers = *c.FullLayers
		}
		if c.UseSliding && layer >= fullLayers {
			return c.WindowSize(), nil
		}
		return 0, nil
	}
	switch kind := c.LayerTypes[layer]; {
	case kind == FullAttention:
		return 0, nil
	case kind != SlidingAttention:
		return 0, fmt.Errorf("layer_types has %q, which this architecture does not support", kind)
	case c.WindowSize() == 0:
		return 0, fmt.Errorf("layer_types has %s, but sliding_window is not set", kind)
	}
	return c.WindowSize(), nil
}
