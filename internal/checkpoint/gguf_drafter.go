package checkpoint

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// completeDrafter writes z-lab's config for DFlash, DFlash2 and DSpark, which share one GGUF architecture.
// GGUF does not keep num_target_layers.
func (t *translation) completeDrafter(config object) {
	refuseUnless[int64](t, "hyper_connection.count", 0)
	own := object{
		"target_layer_ids": t.targetLayers(),
		"mask_token_id":    required[int64](t.metadata, "tokenizer.ggml.mask_token_id"),
	}
	config["dflash_config"] = own
	config["block_size"] = t.size(t.key("block_size"), 16)
	config["sample_from_anchor"] = valueOr(t.metadata, t.key("sample_from_anchor"), t.has("markov_w1.weight"))
	tokens, _ := lookup[[]string](t.metadata, tokensKey)
	config["vocab_size"] = t.size(t.key("vocab_size"), len(tokens))
	if causal, ok := lookup[bool](t.metadata, t.key("attention.causal")); ok {
		config["is_causal"] = causal
	}
	if ids, ok := t.stored["d2t"]; ok {
		config["draft_vocab_size"] = ids.Cols()
	}
	t.addWindow(config)

	if markov, ok := t.stored["markov_w1.weight"]; ok {
		config["architectures"] = []string{"DSparkDraftModel"}
		confidence, hasConfidence := t.stored["conf_proj.weight"]
		own["markov_rank"] = markov.Cols()
		own["markov_head_type"] = "vanilla"
		own["enable_confidence_head"] = hasConfidence
		own["confidence_head_with_markov"] = confidence.Cols() > t.hidden
	}
	if t.has("selector_hidden.weight") {
		config["architectures"] = []string{"DFlash2DraftModel"}
	}
	for _, name := range []string{"conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k"} {
		if n := valueOr[int64](t.metadata, t.key(name), 0); n != 0 {
			own[name] = n
		}
	}
	for stored, name := range map[string]string{
		"embedding_scale": "input_embedding_scale", "logit_scale": "output_multiplier", "final_logit_softcapping": "final_logit_softcapping",
	} {
		if x := t.number(t.key(stored), 0); x != 0 {
			own[name] = x
		}
	}
	for key := range t.values { // The drafter warns of what it finds here and does not know.
		if name, ok := strings.CutPrefix(key, t.key("")); ok && !drafterKeys.MatchString(name) {
			own[key] = nil
		}
	}
}

// drafterKeys matches the keys that the config is made of, and those that repeat what the tensors show.
var drafterKeys = regexp.MustCompile(`^(block_(count|size)|(context|embedding|feed_forward)_length|vocab_size|target_(layers|hidden_size)|` +
	`attention\.(head_count(_kv)?|(key|value)_length|layer_norm_rms_epsilon|causal|sliding_window(_pattern)?)|` +
	`rope\.(freq_base|dimension_count|scale_linear|scaling\..*)|sample_from_anchor|has_confidence_head|hyper_connection\.count|` +
	`conv_(kernel|group)_size|selector_(rank|top_k)|(embedding|logit)_scale|final_logit_softcapping)$`)

// targetLayers renumbers the taps: GGUF counts a layer's input, z-lab its output.
func (t *translation) targetLayers() []int64 {
	layers := slices.Clone(required[[]int64](t.metadata, t.key("target_layers")))
	for i := range layers {
		layers[i]--
	}
	return layers
}

func (t *translation) addWindow(config object) {
	kinds := slices.Repeat([]string{"full_attention"}, t.layers)
	config["layer_types"] = kinds
	window := valueOr[int64](t.metadata, t.key("attention.sliding_window"), 0)
	if window <= 0 {
		return
	}
	key := t.key("attention.sliding_window_pattern")
	pattern := valueOr(t.metadata, key, slices.Repeat([]bool{true}, t.layers))
	if len(pattern) != t.layers {
		t.fail(damaged("%s has %d entries for %d layers", key, len(pattern), t.layers))
		return
	}
	for layer, slides := range pattern {
		if slides {
			kinds[layer] = "sliding_attention"
		}
	}
	config["use_sliding_window"], config["sliding_window"] = true, window
}

// idsToOffsets turns GGUF's d2t, the target's id of each draft token, into what must be added to the draft's id.
func idsToOffsets(t weight.Tensor) (weight.Tensor, error) {
	if t.Encoding != weight.I64 || len(t.Shape) != 1 || t.Cols() > maxHeaderItems {
		return t, fmt.Errorf("tensor d2t is %v %v, but must be an I64 for each draft token", t.Encoding, t.Shape)
	}
	ids := make([]byte, t.RowBytes())
	if err := t.ReadRows(ids, 0); err != nil {
		return t, err
	}
	for i := range t.Cols() {
		binary.LittleEndian.PutUint64(ids[8*i:], binary.LittleEndian.Uint64(ids[8*i:])-uint64(i))
	}
	t.Data = bytes.NewReader(ids)
	return t, nil
}
