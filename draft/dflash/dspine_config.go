package dflash

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/nn/load"
)

// spineSettings are the keys of DSpine. Its trainer has many variants, of which its servers run one.
type spineSettings struct {
	Bridge *struct {
		CodeSize int `json:"code_size"`
		Rank     int `json:"rank"`
	} `json:"selected_prefix_code_bridge"`
	WritingLayers []int `json:"selected_prefix_feature_layers"` // from 1
	Refinement    struct {
		Kind  string `json:"kind"`
		Width int    `json:"head_topk"`
	} `json:"selected_prefix_last_write_refine"`
	SecondPass struct {
		Mode  string `json:"mode"`
		Width int    `json:"head_topk"`
	} `json:"code_bridge_second_pass"`

	Terminal      *bool            `json:"selected_prefix_terminal"`
	Writes        bool             `json:"selected_prefix_feature_writes"`
	WriteMode     string           `json:"selected_prefix_feature_write_mode"`
	DecodeMode    string           `json:"selected_prefix_decode_mode"`
	NextTokenRows bool             `json:"selected_prefix_feature_next_token_rows"`
	Reliability   *json.RawMessage `json:"selected_prefix_feature_reliability"`
}

func (c *config) refinedWidth() int { return cmp.Or(c.Refinement.Width, c.SecondPass.Width) }

func (c *config) checkSpine() error {
	if c.Bridge == nil {
		if c.named("DSpine") {
			return errors.New("selected_prefix_code_bridge is missing")
		}
		return nil
	}
	for _, rule := range []struct {
		holds   bool
		setting string
	}{
		{c.Terminal != nil && !*c.Terminal, "selected_prefix_terminal false"},
		{c.Writes, "selected_prefix_feature_writes true"},
		{c.WriteMode == "independent", "selected_prefix_feature_write_mode independent"},
		{cmp.Or(c.DecodeMode, "serial") == "serial", "selected_prefix_decode_mode serial"},
		{cmp.Or(c.Refinement.Kind, "exact_sender") == "exact_sender", "a refinement of the kind exact_sender"},
		{cmp.Or(c.SecondPass.Mode, "serial_table") == "serial_table", "a second pass in the mode serial_table"},
		{cmp.Or(c.SecondPass.Width, c.refinedWidth()) == c.refinedWidth(), "one value of head_topk"},
		{!c.NextTokenRows && !c.nextToken, "rows that guess the token in their own place"},
		{c.Reliability == nil, "no selected_prefix_feature_reliability"},
		{slices.Contains(c.WritingLayers, c.Layers), "its last layer in selected_prefix_feature_layers"},
		{c.DraftVocabulary == c.Vocabulary && c.LogitScale == 1 && c.LogitCap == 0, "the whole vocabulary and unscaled logits"},
	} {
		if !rule.holds {
			return fmt.Errorf("DSpine is supported only with %s", rule.setting)
		}
	}
	return load.CheckSizes(load.Size{Key: "code_size", Value: c.Bridge.CodeSize, Most: 1 << 14},
		load.Size{Key: "rank", Value: c.Bridge.Rank, Most: 1 << 12}, load.Size{Key: "head_topk", Value: c.refinedWidth(), Most: min(c.Vocabulary, 64)})
}
