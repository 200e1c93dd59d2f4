package qwen35

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/internal/nn/load"
)

const linearAttention = "linear_attention"

type config struct {
	load.Config
	load.ExpertsConfig
	FullInterval int `json:"full_attention_interval"`

	KeyHeads   int `json:"linear_num_key_heads"`
	ValueHeads int `json:"linear_num_value_heads"`
	KeyDim     int `json:"linear_key_head_dim"`
	ValueDim   int `json:"linear_value_head_dim"`
	Taps       int `json:"linear_conv_kernel_dim"`

	deltaLayers int
}

func defaultConfig() config {
	return config{
		Config:       load.Qwen35Defaults(),
		FullInterval: 4, KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128, Taps: 4,
	}
}

func (c *config) Check() error {
	c.Renormalize = true // Qwen3.5 has no norm_topk_prob, and ignores one
	if err := c.Config.Check(); err != nil {
		return err
	}
	err := load.CheckSizes(
		load.Size{Key: "linear_num_value_heads", Value: c.ValueHeads, Most: 1 << 10},
		load.Size{Key: "linear_num_key_heads", Value: c.KeyHeads, Most: c.ValueHeads},
		load.Size{Key: "linear_key_head_dim", Value: c.KeyDim, Most: 1 << 10},
		load.Size{Key: "linear_value_head_dim", Value: c.ValueDim, Most: 1 << 10},
		load.Size{Key: "linear_conv_kernel_dim", Value: c.Taps, Most: 16},
		load.Size{Key: "full_attention_interval", Value: c.FullInterval, Most: 1 << 10})
	switch {
	case err != nil:
		return err
	case c.Taps == 1:
		return errors.New("linear_conv_kernel_dim must be at least 2")
	case c.ValueHeads%c.KeyHeads != 0:
		return fmt.Errorf("linear_num_value_heads %d is no multiple of linear_num_key_heads %d", c.ValueHeads, c.KeyHeads)
	case c.AttentionBias:
		return errors.New("attention_bias is not supported for Qwen3.5")
	}
	return c.resolveLayerTypes()
}

func (c *config) resolveLayerTypes() error {
	for len(c.LayerTypes) < c.Layers {
		kind := linearAttention
		if (len(c.LayerTypes)+1)%c.FullInterval == 0 {
			kind = load.FullAttention
		}
		c.LayerTypes = append(c.LayerTypes, kind)
	}
	for _, kind := range c.LayerTypes {
		if kind == linearAttention {
			c.deltaLayers++
		} else if kind != load.FullAttention {
			return fmt.Errorf("layer_types has %q, not %s or %s", kind, linearAttention, load.FullAttention)
		}
	}
	return nil
}
