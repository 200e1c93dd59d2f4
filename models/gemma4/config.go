package gemma4

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/specdec/specdec/internal/nn/load"
)

type config struct {
	load.GemmaConfig

	InputSize       int `json:"hidden_size_per_layer_input"`
	InputVocabulary int `json:"vocab_size_per_layer_input"`

	load.ExpertsConfig
	HasExperts bool `json:"enable_moe_block"`
	TopExperts int  `json:"top_k_experts"`
	ExpertSize int  `json:"expert_intermediate_size"` // an older name for moe_intermediate_size

	inputs *layerInputs
}

func defaultConfig(modelType string) config {
	c := config{GemmaConfig: load.GemmaDefaults(), InputSize: 256, InputVocabulary: 262144}
	if strings.HasPrefix(modelType, "gemma4_unified") {
		c.InputSize, c.Context, c.SlidingWindow = 0, 262144, new(1024)
	}
	return c
}

func (c *config) Check() error {
	c.Chosen, c.ExpertIntermediate, c.Renormalize = c.TopExperts, cmp.Or(c.ExpertIntermediate, c.ExpertSize), true
	err := c.GemmaConfig.Check()
	if c.HasExperts {
		err = cmp.Or(err, load.CheckSizes(load.Size{Key: "top_k_experts", Value: c.Chosen, Most: max(c.Count(), 1)}), c.CheckSizes())
	}
	switch {
	case err != nil || c.InputSize == 0:
		return err
	case c.InputVocabulary != c.Vocabulary:
		return fmt.Errorf("vocab_size_per_layer_input is %d, but must equal vocab_size, %d", c.InputVocabulary, c.Vocabulary)
	}
	return load.CheckSizes(load.Size{Key: "hidden_size_per_layer_input", Value: c.InputSize, Most: 1 << 12})
}
