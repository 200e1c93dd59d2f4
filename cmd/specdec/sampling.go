package main

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/specdec/specdec"
)

// samplingSource is the value of --sampling.
type samplingSource struct {
	model bool
	typed map[string]bool // The flags on the command line win over the model's settings.
}

func (s *samplingSource) UnmarshalText(text []byte) error {
	if s.model = string(text) == "model"; !s.model && string(text) != "default" {
		return fmt.Errorf("must be default or model, not %q", text)
	}
	return nil
}

// AfterApply is called by the parser.
func (s *samplingSource) AfterApply(parsed *kong.Context) error {
	s.typed = map[string]bool{}
	for _, step := range parsed.Path {
		if step.Flag != nil {
			s.typed[step.Flag.Name] = true
		}
	}
	return nil
}

// apply gives the sampling that the flags ask for, now that the model is open.
func (s *samplingSource) apply(c *console, model *specdec.Model, flags specdec.Sampling) (specdec.Sampling, error) {
	if !s.model {
		return flags, nil
	}
	sampling, leftOut, err := model.DefaultSampling(flags)
	if err != nil {
		return flags, fmt.Errorf("--sampling model: %w", err)
	}
	if len(leftOut) > 0 {
		c.note("--sampling model leaves out what is not supported: " + strings.Join(leftOut, ", "))
	}
	if s.typed["temperature"] {
		sampling.Temperature = flags.Temperature
	}
	if s.typed["top-k"] {
		sampling.TopK = flags.TopK
	}
	if s.typed["top-p"] {
		sampling.TopP = flags.TopP
	}
	if s.typed["min-p"] {
		sampling.MinP = flags.MinP
	}
	c.note("--sampling model gives " + describeSampling(sampling))
	return sampling, nil
}

func describeSampling(s specdec.Sampling) string {
	parts := []string{fmt.Sprintf("temperature %g", s.Temperature)}
	for _, setting := range []struct {
		name       string
		value, off float64
	}{
		{"top-k", float64(s.TopK), 0}, {"top-p", s.TopP, 1}, {"min-p", s.MinP, 0}, {"repetition penalty", s.RepetitionPenalty, 0},
		{"presence penalty", s.PresencePenalty, 0}, {"frequency penalty", s.FrequencyPenalty, 0},
	} {
		if setting.value != setting.off {
			parts = append(parts, fmt.Sprintf("%s %g", setting.name, setting.value))
		}
	}
	return strings.Join(parts, ", ")
}
