package stepwise

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/target"
)

type dialect int

const (
	flat dialect = iota // a Llama config with a few more keys, as SafeAILab, SpecForge and others write it
	speculators
	deepSpec
	gguf // as translated by package checkpoint, with DeepSpec's keys
)

// eagleConfig is an EAGLE-3 drafter's config.json in any dialect.
type eagleConfig struct {
	eagleLayers
	Architectures   []string `json:"architectures"`
	DraftVocabulary int      `json:"draft_vocab_size"`
	TargetHidden    int      `json:"target_hidden_size"`
	LogitScale      float64  `json:"logit_scale"`
	eagleSettings
	Nested json.RawMessage `json:"eagle_config"`

	Algorithm   string          `json:"speculators_model_type"`
	LayerConfig json.RawMessage `json:"transformer_layer_config"`

	Outputs      []int `json:"target_layer_ids"`
	TargetLayers int   `json:"num_target_layers"`
	FromGGUF     bool  `json:"specdec_from_gguf"`

	// NormedFor is the user's word on what takes the final norm's result. It replaces norm_output.
	NormedFor string `json:"specdec_norm_output"`

	dialect dialect
	gemma   *load.GemmaConfig // nil unless its layers are Gemma's
}

// eagleLayers may stand at the top or in transformer_layer_config.
type eagleLayers struct {
	load.Config
	MLPBias bool `json:"mlp_bias"`
}

// eagleSettings may stand at the top or in eagle_config.
type eagleSettings struct {
	IDs            []int `json:"eagle_aux_hidden_state_layer_ids"`
	NormedResidual *bool `json:"norm_before_residual"`
	NormsAllTaps   bool  `json:"norm_before_fc"`
	NormsEachTap   bool  `json:"fc_norm"`
	NormsOutput    *bool `json:"norm_output"`
	Fuses          *bool `json:"use_aux_hidden_state"`
	ParallelSteps  int   `json:"parallel_draft_step"`
}

// Check fills in defaults and refuses what is senseless or unsupported.
func (c *eagleConfig) Check() error {
	err := cmp.Or(load.Decode("transformer_layer_config", c.LayerConfig, &c.eagleLayers), c.FlattenRope(c.LayerConfig),
		load.Decode("eagle_config", c.Nested, &c.eagleSettings))
	named := slices.ContainsFunc(c.Architectures, func(name string) bool { return strings.Contains(strings.ToLower(name), "eagle3") })
	switch {
	case err != nil:
		return err
	case c.Algorithm == "eagle3":
		c.dialect = speculators
	case c.Algorithm != "":
		return fmt.Errorf("speculators_model_type is %q, not eagle3", c.Algorithm)
	case !named && c.DraftVocabulary == 0:
		return errors.New("this is no EAGLE-3 drafter: it has no draft_vocab_size, and no Eagle3 architecture")
	case c.FromGGUF:
		c.dialect = gguf
	case c.Outputs != nil:
		c.dialect = deepSpec
	}
	if c.dialect != speculators {
		c.LayerTypes = nil // They are often the target's, and these trainers let every layer see everything.
	}
	if err := c.Config.Check(); err != nil {
		return err
	}
	c.DraftVocabulary, c.TargetHidden = cmp.Or(c.DraftVocabulary, c.Vocabulary), cmp.Or(c.TargetHidden, c.Hidden)
	switch {
	case c.NormsAllTaps && c.NormsEachTap:
		return errors.New("norm_before_fc and fc_norm are both set, but exclude each other")
	case !slices.Contains([]string{"", "head", "both", "none"}, c.NormedFor):
		return fmt.Errorf("specdec_norm_output is %.40q, and must be head, both or none", c.NormedFor)
	case c.Fuses != nil && !*c.Fuses:
		return errors.New("use_aux_hidden_state false is not supported")
	case c.LogitScale != 0 && c.LogitScale != 1:
		return fmt.Errorf("logit_scale is %g, but only 1 is supported", c.LogitScale)
	case c.ParallelSteps > 1:
		return errors.New("a parallel_draft_step above 1 is not supported")
	}
	return load.CheckSizes(load.Size{Key: "draft_vocab_size", Value: c.DraftVocabulary, Most: c.Vocabulary})
}

// outputNorm says what takes the final norm's result, unless doubts has more to say.
func (c *eagleConfig) outputNorm() (feedsNormed, rawHead bool) {
	if c.NormedFor != "" {
		return c.NormedFor == "both", c.NormedFor == "none"
	}
	return c.dialect != flat && c.NormsOutput != nil && *c.NormsOutput, false
}

func (c *eagleConfig) window(w load.Scope, layer int) int {
	if c.LayerTypes == nil {
		return 0
	}
	window, err := c.Window(layer)
	w.FailConfig(err)
	return window
}

// readTaps returns the layers whose outputs the drafter reads. If the config has two meanings that both fit the target,
// it returns both, the more usual first.
func (c *eagleConfig) readTaps(t target.Info, given []int) (readings [][]int, err error) {
	switch {
	case c.TargetHidden != t.Hidden:
		return nil, fmt.Errorf("it reads hidden states of size %d, and the target's have %d", c.TargetHidden, t.Hidden)
	case c.dialect == deepSpec && c.TargetLayers != 0 && c.TargetLayers != t.Layers:
		return nil, fmt.Errorf("it was trained on a target of %d layers, and this one has %d", c.TargetLayers, t.Layers)
	}
	usual := []int{2, t.Layers / 2, t.Layers - 3} // as layers' inputs
	switch {
	case c.dialect == gguf && !slices.Equal(c.Outputs, outputsBefore(usual)): // The converter copies a flat config's ids as they are.
		readings = [][]int{c.Outputs, shifted(c.Outputs, 1)}
	case c.dialect == deepSpec || c.dialect == gguf:
		readings = [][]int{c.Outputs}
	case len(c.IDs) == 0:
		readings = [][]int{outputsBefore(usual)}
	case c.dialect == speculators:
		readings = [][]int{outputsBefore(c.IDs)}
	case c.IDs[0] == 1: // SpecForge writes the usual first tap so, and SGLang goes by this alone.
		readings = [][]int{c.IDs, outputsBefore(c.IDs)}
	default:
		readings = [][]int{outputsBefore(c.IDs), c.IDs}
	}
	if given != nil {
		if len(given) != len(readings[0]) {
			return nil, fmt.Errorf("it reads %d of the target's layers, but %d are given", len(readings[0]), len(given))
		}
		readings = [][]int{slices.Clone(given)}
	}
	err = checkTaps(readings[0], t)
	if readings = slices.DeleteFunc(readings, func(taps []int) bool { return checkTaps(taps, t) != nil }); len(readings) == 0 {
		return nil, err
	}
	return readings, check.Vocabulary(c.Vocabulary, t.Vocabulary)
}

// outputsBefore names the layer whose output is each layer's input.
func outputsBefore(inputs []int) []int { return shifted(inputs, -1) }

func shifted(layers []int, by int) (moved []int) {
	for _, layer := range layers {
		moved = append(moved, layer+by)
	}
	return moved
}

func checkTaps(taps []int, t target.Info) error {
	switch {
	case len(taps) == 0 || len(taps) > 64:
		return fmt.Errorf("it reads %d of the target's layers, but must read from 1 to 64", len(taps))
	case slices.Min(taps) < embeddingTap || slices.Max(taps) >= t.Layers:
		return fmt.Errorf("it reads the outputs of layers %s, and the target has layers 0 to %d", list(taps), t.Layers-1)
	}
	return nil
}

// list spells layers as the command takes them.
func list(layers []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(layers), "[]"), " ", ",")
}
