package lora

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

// A Config is an adapter_config.json.
type Config struct {
	Base     string `json:"base_model_name_or_path"`
	Revision string `json:"revision"` // of the base

	Method         string   `json:"peft_type"`
	Rank           int      `json:"r"`
	Alpha          float64  `json:"lora_alpha"`
	Ranks          patterns `json:"rank_pattern"`
	Alphas         patterns `json:"alpha_pattern"`
	RankStabilized bool     `json:"use_rslora"`
	DoRA           bool     `json:"use_dora"`
	Init           any      `json:"init_lora_weights"`

	SavedModules []string        `json:"modules_to_save"`
	KeepsTying   bool            `json:"ensure_weight_tying"`
	Tokens       json.RawMessage `json:"trainable_token_indices"`

	// Unknown lists the keys that are set but mean nothing to this package.
	Unknown []string `json:"-"`
}

// knownKeys are those above, those that matter only in training, and those whose effect shows in the tensors.
const knownKeys = `base_model_name_or_path revision peft_type r lora_alpha rank_pattern alpha_pattern use_rslora use_dora
	init_lora_weights modules_to_save ensure_weight_tying trainable_token_indices
	auto_mapping peft_version task_type inference_mode lora_dropout runtime_config megatron_core qalora_group_size eva_config velora_config
	target_modules target_parameters exclude_modules layers_to_transform layers_pattern bias lora_bias fan_in_fan_out`

// unmergeableKeys switch on variants that are not a sum with the base's weights.
const unmergeableKeys = "alora_invocation_tokens arrow_config kasa_config layer_replication use_bdlora use_qalora"

// ParseConfig reads a config, and refuses a variant that cannot be merged.
func ParseConfig(text []byte) (*Config, error) {
	c := &Config{Rank: 8, Alpha: 8} // peft's defaults
	var all map[string]any
	if err := errors.Join(json.Unmarshal(text, &all), json.Unmarshal(text, c)); err != nil {
		return nil, err
	}
	if c.Method != "LORA" {
		return nil, fmt.Errorf("peft_type is %.40q, and only LORA is supported; %s", c.Method, mergeElsewhere)
	}
	for _, key := range slices.Sorted(maps.Keys(all)) {
		switch {
		case !isSet(all[key]):
		case slices.Contains(strings.Fields(unmergeableKeys), key):
			return nil, fmt.Errorf("%s is set, and that variant of LoRA is not supported", key)
		case !slices.Contains(strings.Fields(knownKeys), key):
			c.Unknown = append(c.Unknown, key)
		}
	}
	if init, named := c.Init.(string); named && !slices.Contains([]string{"gaussian", "eva", "orthogonal", "mica", "nora"}, strings.ToLower(init)) {
		return nil, fmt.Errorf("init_lora_weights is %.40q, which changes the base's weights before training; "+
			"convert the adapter to plain LoRA, or %s", init, mergeElsewhere)
	}
	return c, nil
}

func isSet(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) > 0
	case []any:
		return len(value) > 0
	}
	return value != nil && value != false
}

// scale is what the product of a module's factors is multiplied by.
func (c *Config) scale(module string, rank int) (float32, error) {
	if configured := c.Ranks.of(module, float64(c.Rank)); configured != float64(rank) {
		return 0, fmt.Errorf("its rank is %d, but r and rank_pattern give %g", rank, configured)
	}
	divisor := float64(rank)
	if c.RankStabilized {
		divisor = math.Sqrt(divisor)
	}
	return float32(c.Alphas.of(module, c.Alpha) / divisor), nil
}

// saves reports whether a module was trained as a copy of its own.
func (c *Config) saves(module string) bool {
	return slices.ContainsFunc(c.SavedModules, func(suffix string) bool { return strings.HasSuffix(module, suffix) })
}

// tokens lists the rows of a module that were trained.
func (c *Config) tokens(module string) []int {
	var rows []int
	if json.Unmarshal(c.Tokens, &rows) == nil {
		return rows
	}
	var byModule map[string][]int
	_ = json.Unmarshal(c.Tokens, &byModule) // The caller finds too few rows.
	for _, suffix := range slices.Sorted(maps.Keys(byModule)) {
		if strings.HasSuffix(module, suffix) {
			return byModule[suffix]
		}
	}
	return nil
}

// patterns give some modules a value of their own. They keep the file's order, because the first match wins.
type patterns []pattern

type pattern struct {
	modules *regexp.Regexp
	value   float64
}

func (p *patterns) UnmarshalJSON(text []byte) error {
	var values map[string]float64
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if key, ok := token.(string); ok {
			modules, err := regexp.Compile(`^(.*\.)?(` + key + `)$`)
			if err != nil {
				return fmt.Errorf("the pattern %.80q is not supported; spell out the modules that it matches", key)
			}
			*p = append(*p, pattern{modules, values[key]})
		}
	}
	return nil
}

func (p patterns) of(module string, otherwise float64) float64 {
	for _, candidate := range p {
		if candidate.modules.MatchString(module) {
			return candidate.value
		}
	}
	return otherwise
}
