package family

import (
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/models/gemma4"
	"github.com/specdec/specdec/models/gptoss"
	"github.com/specdec/specdec/models/llama"
	"github.com/specdec/specdec/models/qwen3"
	"github.com/specdec/specdec/models/qwen35"
	"github.com/specdec/specdec/models/qwen3moe"
)

// families has a line for each package of models: its constructor, and the values of model_type that it loads.
var families = []registration{
	register(llama.New, "llama", "mistral", "qwen2"),
	register(qwen3.New, "qwen3"),
	register(qwen3moe.New, "qwen3_moe"),
	register(qwen35.New, "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"),
	register(gemma4.New, "gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"),
	register(gptoss.New, "gpt_oss"),
}

type registration struct {
	modelTypes []string
	load       loader
}

func register[M Model](open func(*models.Source) (M, error), modelTypes ...string) registration {
	return registration{modelTypes, func(source *models.Source) (Model, error) {
		model, err := open(source)
		if err != nil {
			return nil, err
		}
		return model, nil
	}}
}
