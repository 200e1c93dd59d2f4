// Package family picks the package that loads a checkpoint's architecture.
package family

import (
	"errors"
	"fmt"
	"io"

	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/quantised"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/models/llama"
	"github.com/specdec/specdec/models/qwen3"
	"github.com/specdec/specdec/models/qwen35"
	"github.com/specdec/specdec/models/qwen3moe"
	"github.com/specdec/specdec/target"
)

// A Model is a loaded model of any family.
type Model interface {
	target.Target
	target.Head
	io.Closer
}

type loader func(*models.Source) (Model, error)

// Load loads a checkpoint by its model_type.
func Load(source *models.Source) (Model, error) {
	s := load.SourceOf(source)
	open, err := find(s.Config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Name, err)
	}
	return open(source)
}

// Check refuses a config.json that Load would, so that its weights need not be downloaded.
func Check(config []byte) error {
	if _, err := find(config); err != nil {
		return err
	}
	if _, err := quantised.ParseConfig(config); err != nil {
		return fmt.Errorf("config.json: %w", err)
	}
	return nil
}

func find(config []byte) (loader, error) {
	if IsBlockDrafter(config) || IsEagle3(config) {
		return nil, errors.New("this is a drafter: give it as the draft model, and its target as the model")
	}
	switch modelType := load.ModelType(config); modelType {
	case "llama", "mistral", "qwen2":
		return erase(llama.New), nil
	case "qwen3":
		return erase(qwen3.New), nil
	case "qwen3_moe":
		return erase(qwen3moe.New), nil
	case "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text":
		return erase(qwen35.New), nil
	default:
		return nil, fmt.Errorf("config.json: model_type %q is not supported: use llama, mistral, qwen2, qwen3, "+
			"qwen3_moe, qwen3_5 or qwen3_5_moe", modelType)
	}
}

func erase[M Model](open func(*models.Source) (M, error)) loader {
	return func(source *models.Source) (Model, error) {
		model, err := open(source)
		if err != nil {
			return nil, err
		}
		return model, nil
	}
}
