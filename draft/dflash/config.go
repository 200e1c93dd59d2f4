package dflash

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/target"
)

const embeddingTap = check.EmbeddingTap

// config is config.json in any dialect. Check brings it to z-lab's conventions.
type config struct {
	load.Config
	settings
	speculators
	Architectures []string        `json:"architectures"`
	Nested        json.RawMessage `json:"dflash_config"`
	Adapted       *adapted.Record `json:"specdec_adapted"`

	nextToken bool              // row k predicts the token after it, not the one in its place
	gemma     *load.GemmaConfig // nil unless its layers are Gemma's
}

// settings may stand at the top or in dflash_config.
type settings struct {
	Block           int    `json:"block_size"`
	Mask            *int32 `json:"mask_token_id"`
	Taps            []int  `json:"target_layer_ids"`
	TargetLayers    int    `json:"num_target_layers"`
	TargetDepth     int    `json:"target_num_hidden_layers"` // Beside it, num_target_layers may count the taps.
	DraftVocabulary int    `json:"draft_vocab_size"`
	FromAnchor      *bool  `json:"sample_from_anchor"`
	Projector       string `json:"projector_type"`
	HalfSplitRope   *bool  `json:"rope_is_neox_style"`
	NeoxRope        *bool  `json:"is_neox_style"` // vLLM's name for it
	AttentionMode   string `json:"attention_mode"`
	maskSettings
	dominoSettings
	spineSettings

	EmbeddingScale float32 `json:"input_embedding_scale"`
	LogitScale     float32 `json:"output_multiplier"`
	LogitCap       float32 `json:"final_logit_softcapping"`

	MarkovRank       int    `json:"markov_rank"`
	MarkovType       string `json:"markov_head_type"`
	Confidence       bool   `json:"enable_confidence_head"`
	ConfidenceMarkov bool   `json:"confidence_head_with_markov"`
	Candidates       int    `json:"specdec_candidates"`

	ConvTaps      int `json:"conv_kernel_size"`
	ConvGroup     int `json:"conv_group_size"`
	SelectorRank  int `json:"selector_rank"`
	SelectorWidth int `json:"selector_top_k"`
}

// speculators has the keys of vLLM's trainer.
type speculators struct {
	Algorithm        string          `json:"speculators_model_type"`
	LayerConfig      json.RawMessage `json:"transformer_layer_config"`
	LayerInputs      []int           `json:"aux_hidden_state_layer_ids"`
	TargetHidden     int             `json:"target_hidden_size"`
	SlidingNonCausal bool            `json:"sliding_window_non_causal"`
	Speculation      struct {
		Methods []struct {
			Guesses int `json:"speculative_tokens"`
		} `json:"proposal_methods"`
	} `json:"speculators_config"`
}

// Check fills in defaults and refuses what is senseless or unsupported.
func (c *config) Check() error {
	if err := cmp.Or(c.Adapted.Check(), c.readDialect()); err != nil {
		return err
	}
	// Some trainers copy the target's config, but every drafter rotates its whole head.
	c.RotaryFraction = 0
	if c.RopeParameters != nil {
		c.RopeParameters.RotaryFraction = 0
	}
	if c.RopeScaling != nil {
		c.RopeScaling.RotaryFraction = 0
	}
	if err := c.Config.Check(); err != nil {
		return err
	}
	if err := c.readTaps(); err != nil {
		return err
	}
	c.DraftVocabulary = cmp.Or(c.DraftVocabulary, c.Vocabulary)
	c.TargetHidden = cmp.Or(c.TargetHidden, c.Hidden)
	c.LogitScale = cmp.Or(c.LogitScale, 1)
	return cmp.Or(c.checkBlock(), c.checkExtras(), c.checkSpine())
}

// readTaps leaves the target's depth in TargetLayers, or 0 if the config does not say.
func (c *config) readTaps() error {
	countsTaps := c.TargetDepth != 0 && c.TargetLayers != 0 && c.TargetLayers != c.TargetDepth ||
		c.TargetLayers == len(c.Taps) && len(c.Taps) > 0 && slices.Max(c.Taps) >= c.TargetLayers
	switch {
	case !countsTaps:
		c.TargetLayers = cmp.Or(c.TargetLayers, c.TargetDepth)
	case c.TargetLayers != len(c.Taps): // The trainers that count so have had several rules for their default taps.
		return fmt.Errorf("num_target_layers is %d, which is neither target_num_hidden_layers nor the length of target_layer_ids", c.TargetLayers)
	default:
		c.TargetLayers = c.TargetDepth
	}
	if c.Taps == nil && c.TargetLayers > 0 {
		c.Taps = defaultTaps(c.TargetLayers, c.Layers)
	}
	return nil
}

// unknownKeys lists what dflash_config has besides settings.
func (c *config) unknownKeys() []string {
	var keys map[string]json.RawMessage
	_ = json.Unmarshal(c.Nested, &keys) // It has been decoded once, if it is there.
	for _, field := range reflect.VisibleFields(reflect.TypeFor[settings]()) {
		if !field.Anonymous {
			delete(keys, field.Tag.Get("json"))
		}
	}
	return slices.Sorted(maps.Keys(keys))
}

func (c *config) readDialect() error {
	err := cmp.Or(load.Decode("transformer_layer_config", c.LayerConfig, &c.Config), c.FlattenRope(c.LayerConfig),
		load.Decode("dflash_config", c.Nested, &c.settings))
	if err != nil {
		return err
	}
	dspark := c.named("DSpark") || c.Projector == "dspark" || c.Algorithm == "dspark"
	c.nextToken = dspark || c.domino() && c.ShiftLabels
	switch {
	case !slices.Contains([]string{"", "dflash", "dflash2", "dspark"}, c.Algorithm):
		return fmt.Errorf("speculators_model_type %q is not supported, only dflash, dflash2 and dspark", c.Algorithm)
	case !slices.Contains([]string{"", "dspark", "domino"}, c.Projector):
		return fmt.Errorf("projector_type %q is not supported, only dspark and domino", c.Projector)
	case !slices.Contains([]string{"", "gqa", "mha"}, c.AttentionMode):
		return fmt.Errorf("attention_mode %q is not supported, only gqa and mha", c.AttentionMode)
	case c.named("Qwen35DSpark"):
		return errors.New("Qwen35DSparkModel, with its gated attention, is not supported")
	case c.Algorithm != "":
		c.readSpeculators()
	case !dspark && !c.named("DFlash") && c.Nested == nil:
		return errors.New("this is no block drafter: it has no dflash_config, and no DFlash or DSpark architecture")
	}
	if c.FromAnchor != nil {
		c.nextToken = *c.FromAnchor
	}
	return nil
}

func (c *config) readSpeculators() {
	for i, input := range c.LayerInputs {
		c.Taps = append(c.Taps[:i], input-1)
	}
	if methods := c.Speculation.Methods; c.nextToken && len(methods) > 0 {
		c.nextToken = methods[0].Guesses != c.Block-1 // for configs older than sample_from_anchor
	}
}

func (c *config) named(part string) bool {
	return slices.ContainsFunc(c.Architectures, func(name string) bool { return strings.Contains(name, part) })
}

// defaultTaps spreads one tap for each of the drafter's layers from the target's second layer to its third last.
func defaultTaps(targetLayers, layers int) []int {
	if layers == 1 {
		return []int{targetLayers / 2}
	}
	taps := make([]int, layers)
	for i := range taps {
		taps[i] = int(math.RoundToEven(1 + float64(i)*float64(targetLayers-4)/float64(layers-1)))
	}
	return taps
}

func (c *config) checkBlock() error {
	err := load.CheckSizes(
		load.Size{Key: "block_size", Value: c.Block, Most: 256},
		load.Size{Key: "the length of target_layer_ids", Value: len(c.Taps), Most: 256},
		load.Size{Key: "draft_vocab_size", Value: c.DraftVocabulary, Most: c.Vocabulary})
	switch {
	case err != nil:
		return err
	case c.guesses() < 1:
		return errors.New("block_size 1 leaves no room for a guess")
	case c.Mask == nil || *c.Mask < 0 || int(*c.Mask) >= c.Vocabulary:
		return fmt.Errorf("mask_token_id is missing or outside the vocabulary of %d", c.Vocabulary)
	case slices.Min(c.Taps) < embeddingTap:
		return fmt.Errorf("it reads the target's layer %d, which no model has", slices.Min(c.Taps))
	case c.Span != nil && *c.Span < 0:
		return fmt.Errorf("swa_window_size is %d, but cannot be negative", *c.Span)
	case !*cmp.Or(c.HalfSplitRope, c.NeoxRope, new(true)):
		return errors.New("is_neox_style or rope_is_neox_style false is not supported: use the drafter's GGUF file, which has the usual layout")
	}
	return nil
}

func (c *config) checkExtras() error {
	var sizes []load.Size
	if c.MarkovRank != 0 {
		sizes = append(sizes, load.Size{Key: "markov_rank", Value: c.MarkovRank, Most: 1 << 14})
	}
	if c.Candidates != 0 {
		sizes = append(sizes, load.Size{Key: "specdec_candidates", Value: c.Candidates, Most: min(c.Vocabulary, backend.MaxPairWidth)})
	}
	if c.ConvTaps != 0 {
		sizes = append(sizes, load.Size{Key: "conv_kernel_size", Value: c.ConvTaps, Most: 64},
			load.Size{Key: "conv_group_size", Value: c.ConvGroup, Most: c.Hidden})
	}
	if c.SelectorRank != 0 {
		sizes = append(sizes, load.Size{Key: "selector_rank", Value: c.SelectorRank, Most: 1 << 14},
			load.Size{Key: "selector_top_k", Value: c.SelectorWidth, Most: min(c.DraftVocabulary, 64)})
	}
	if c.domino() {
		sizes = append(sizes, load.Size{Key: "emb_dim", Value: c.Bottleneck, Most: 1 << 14},
			load.Size{Key: "gru_hidden_dim", Value: c.StateSize, Most: 1 << 14})
	}
	heads := []bool{c.MarkovRank != 0, c.SelectorRank != 0, c.domino(), c.Bridge != nil}
	switch err := load.CheckSizes(sizes...); {
	case err != nil:
		return err
	case c.ConvTaps != 0 && c.Hidden%c.ConvGroup != 0:
		return fmt.Errorf("conv_group_size %d does not divide hidden_size %d", c.ConvGroup, c.Hidden)
	case len(slices.DeleteFunc(heads, func(set bool) bool { return !set })) > 1:
		return errors.New("two of markov_rank, selector_rank, Domino's head and DSpine's bridge are both set, which no known drafter does")
	case !slices.Contains([]string{"", "vanilla", "gated", "rnn"}, c.MarkovType):
		return fmt.Errorf("markov_head_type %q is not supported, only vanilla, gated and rnn", c.MarkovType)
	case c.Candidates != 0 && (c.MarkovRank == 0 || cmp.Or(c.MarkovType, "vanilla") != "vanilla" || c.Confidence || c.DraftVocabulary != c.Vocabulary):
		return errors.New("specdec_candidates needs a DSpark with a vanilla head, the whole vocabulary and no confidence head")
	case c.LogitScale < 0 || c.LogitCap < 0:
		return errors.New("output_multiplier and final_logit_softcapping must not be negative")
	}
	return nil
}

// firstGuess is the row of the block that predicts the token after the anchor.
func (c *config) firstGuess() int {
	if c.nextToken {
		return 0
	}
	return 1
}

func (c *config) guesses() int { return c.Block - c.firstGuess() }

// fits refuses a target that the drafter cannot have been trained for.
func (c *config) fits(t target.Info) error {
	switch {
	case c.TargetHidden != t.Hidden:
		return fmt.Errorf("it reads hidden states of size %d, and the target's have %d", c.TargetHidden, t.Hidden)
	case c.TargetLayers != 0 && c.TargetLayers != t.Layers:
		return fmt.Errorf("it was trained on a target of %d layers, and this one has %d", c.TargetLayers, t.Layers)
	case slices.Max(c.Taps) >= t.Layers:
		return fmt.Errorf("it reads layer %d, and the target has layers 0 to %d", slices.Max(c.Taps), t.Layers-1)
	case int(*c.Mask) >= t.Vocabulary:
		return fmt.Errorf("its mask token %d is outside the target's vocabulary of %d", *c.Mask, t.Vocabulary)
	}
	return check.Vocabulary(c.Vocabulary, t.Vocabulary)
}
