// Package family picks the package that loads a checkpoint's architecture.
package family

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/quantised"
	"github.com/specdec/specdec/models"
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
	if IsDrafter(config) {
		return nil, errors.New("this is a drafter: give it as the draft model, and its target as the model")
	}
	modelType, known := load.ModelType(config), []string(nil)
	for _, f := range families {
		if slices.Contains(f.modelTypes, modelType) {
			return f.load, nil
		}
		known = append(known, slices.DeleteFunc(slices.Clone(f.modelTypes), isTextVariant)...)
	}
	return nil, fmt.Errorf("config.json: model_type %q is not supported: use %s or %s",
		modelType, strings.Join(known[:len(known)-1], ", "), known[len(known)-1])
}

func isTextVariant(modelType string) bool { return strings.HasSuffix(modelType, "_text") }
