package checkpoint

import (
	"regexp"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// This file gives the tensors of a folder the names and layouts that transformers saves.

var (
	// innerWrappers are what torch.compile, FSDP, activation checkpointing and peft put anywhere in a name.
	innerWrappers = strings.NewReplacer("_orig_mod.", "", "_fsdp_wrapped_module.", "", "_checkpoint_wrapped_module.", "", ".base_layer.", ".")
	// misnested undoes the prefixes that some versions of transformers repeat when they save Qwen3.5.
	misnested = strings.NewReplacer("model.language_model.language_model.language_model.", "model.language_model.",
		"model.language_model.visual.", "model.visual.")
	// beforeModel matches what comes before the usual name of a layer's tensor.
	beforeModel = regexp.MustCompile(`^((?:[^.]+\.)*?)(?:(?:model\.language_model|language_model\.model|model|mtp)\.)?(?:layers\.\d+|midlayer)\.`)
)

// unwrapped removes what a trainer's wrappers have added to the names.
func (s tensorSet) unwrapped() (tensorSet, error) {
	s, err := s.renamed(func(name string) string { return misnested.Replace(innerWrappers.Replace(name)) })
	if err != nil {
		return nil, err
	}
	prefix := s.wrapper()
	return s.renamed(func(name string) string { return name[len(prefix):] })
}

// wrapper is the prefix, such as "module.", that every name has because the model was saved as part of something else.
func (s tensorSet) wrapper() (prefix string) {
	for name := range s {
		switch match := beforeModel.FindStringSubmatch(name); {
		case match == nil:
		case match[1] == "":
			return ""
		case prefix == "" || len(match[1]) < len(prefix):
			prefix = match[1]
		}
	}
	for name := range s {
		if !strings.HasPrefix(name, prefix) {
			return ""
		}
	}
	return prefix
}

func (s tensorSet) renamed(rename func(string) string) (tensorSet, error) {
	renamed := make(tensorSet, len(s))
	for _, name := range s.names() {
		t := s[name]
		t.Name = rename(name)
		if err := renamed.add(t); err != nil {
			return nil, err
		}
	}
	return renamed, nil
}

var mlxHybridNames = strings.NewReplacer(
	"language_model.model.", "model.language_model.", "language_model.lm_head.", "lm_head.", "vision_tower.", "model.visual.")

// fromMLX undoes MLX's conversion. It stacks experts, and in Qwen3.5 also moves the convolution's axes, shifts norms and
// renames the text model. The convolution tells, as it does for MLX itself.
func (s tensorSet) fromMLX() (tensorSet, error) {
	isConvolution := func(t weight.Tensor) bool {
		return strings.HasSuffix(t.Name, ".linear_attn.conv1d.weight") && len(t.Shape) == 3 && t.Shape[2] == 1
	}
	hybrid := false
	for _, t := range s {
		hybrid = hybrid || isConvolution(t)
	}
	restored := make(tensorSet, len(s))
	for _, name := range s.names() {
		t := s[name]
		if hybrid {
			t.Name = mlxHybridNames.Replace(name)
		}
		var err error
		switch {
		case strings.Contains(name, ".switch_mlp."):
			t.Name = strings.Replace(t.Name, "switch_mlp", "experts.*", 1)
			err = addExperts(restored, t)
		case isConvolution(t):
			t.Shape = []int{t.Shape[0], 1, t.Shape[1]}
			err = restored.add(t)
		case hybrid && isZeroCentred(t.Name) && strings.HasPrefix(t.Name, "model."):
			err = restored.add(lessOne(t))
		default:
			err = restored.add(t)
		}
		if err != nil {
			return nil, err
		}
	}
	return restored, nil
}
