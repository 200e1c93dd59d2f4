package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// gemmaNames maps Gemma 4's tensors where they are not named as Llama's.
var gemmaNames = map[string]string{
	"ffn_norm": "pre_feedforward_layernorm", "post_ffw_norm": "post_feedforward_layernorm", "layer_output_scale.weight": "layer_scalar",

	"per_layer_token_embd": "embed_tokens_per_layer", "per_layer_model_proj": "per_layer_model_projection",
	"per_layer_proj_norm": "per_layer_projection_norm", "inp_gate": "per_layer_input_gate",
	"proj": "per_layer_projection", "post_norm": "post_per_layer_input_norm",

	"ffn_gate_inp": "router.proj", "ffn_gate_inp.scale": "router.scale", "ffn_down_exps.scale": "router.per_expert_scale",
	"ffn_gate_exps": "experts.*.gate_proj", "ffn_up_exps": "experts.*.up_proj",
	"ffn_down_exps": "experts.*.down_proj", "ffn_gate_up_exps": "experts.*.gate_up_proj",
	"pre_ffw_norm_2":  "pre_feedforward_layernorm_2",
	"post_ffw_norm_1": "post_feedforward_layernorm_1", "post_ffw_norm_2": "post_feedforward_layernorm_2",

	"nextn.pre_projection": "/pre_projection", "nextn.post_projection": "/post_projection",
	"masked_embd_centroids": "/masked_embedding.centroids", "masked_embd_ordering": "/masked_embedding.token_ordering",
}

func (t *translation) isGemma() bool { return strings.HasPrefix(t.architecture, "gemma4") }

// completeGemma starts from a config whose heads and rotary settings are those of the full layers.
func (t *translation) completeGemma(config object) {
	t.completeTarget(config)
	slides := required[[]bool](t.metadata, t.key("attention.sliding_window_pattern"))
	if len(slides) != t.layers {
		t.fail(damaged("%s has %d entries for %d layers", t.key("attention.sliding_window_pattern"), len(slides), t.layers))
		return
	}
	slidingSize := t.size(t.key("attention.key_length_swa"), 0)
	refuseUnless(t, "attention.value_length_swa", int64(slidingSize))
	refuseUnless(t, "rope.dimension_count_swa", int64(slidingSize))

	kinds, heads, keyHeads := []string(nil), object{}, t.perLayer(t.key("attention.head_count_kv"))
	for layer, sliding := range slides {
		kind, size := "full_attention", t.headSize
		if sliding {
			kind, size = "sliding_attention", slidingSize
		}
		kinds, heads[strconv.Itoa(layer)] = append(kinds, kind), object{"head_dim": size, "num_key_value_heads": keyHeads[layer]}
	}
	widths := t.perLayer(t.key("feed_forward_length"))
	firstFull := fmt.Sprint("blk.", slices.Index(slides, false))
	maps.Copy(config, object{
		"layer_types": kinds, "per_layer_config": heads, "head_dim": slidingSize, "num_key_value_heads": keyHeads[0],
		"sliding_window":              t.size(t.key("attention.sliding_window"), 0),
		"attention_k_eq_v":            t.has(firstFull+".attn_k.weight") && !t.has(firstFull+".attn_v.weight"),
		"num_kv_shared_layers":        valueOr[int64](t.metadata, t.key("attention.shared_kv_layers"), 0),
		"intermediate_size":           widths[0],
		"use_double_wide_mlp":         widths[t.layers-1] != widths[0],
		"final_logit_softcapping":     t.number(t.key("final_logit_softcapping"), 0),
		"hidden_size_per_layer_input": valueOr[int64](t.metadata, t.key("embedding_length_per_layer_input"), 0),
		"vocab_size_per_layer_input":  config["vocab_size"],
		"rope_parameters": object{
			"full_attention":    fullRope(config),
			"sliding_attention": object{"rope_theta": t.number(t.key("rope.freq_base_swa"), 10000)},
		},
	})
	for _, key := range []string{"hidden_act", "rope_theta", "rope_scaling"} {
		delete(config, key)
	}
	if t.has("blk.0.ffn_gate_inp.weight") {
		t.addExpertSizes(config)
		config["enable_moe_block"], config["top_k_experts"] = true, config["num_experts_per_tok"]
	}
}

func (t *translation) completeAssistant(config object) {
	t.completeGemma(config)
	config["backbone_hidden_size"] = t.size(t.key("embedding_length_out"), 0)
}

// fullRope recognises proportional RoPE, which is stored as huge divisors for the pairs that stand still.
func fullRope(config object) object {
	rope := object{"rope_theta": config["rope_theta"]}
	scaling, _ := config["rope_scaling"].(object)
	factors, _ := scaling["factors"].([]float32)
	turning := slices.IndexFunc(factors, func(factor float32) bool { return factor != 1 })
	if turning > 0 && slices.Min(factors[turning:]) >= 1e29 {
		scaling = object{"rope_type": "proportional", "partial_rotary_factor": float64(turning) / float64(len(factors))}
	}
	maps.Copy(rope, scaling)
	return rope
}

// perLayer reads a count that may be one for all layers or a list.
func (t *translation) perLayer(key string) []int64 {
	list, isList := t.values[key].([]int64)
	if isList && len(list) == t.layers {
		return list
	}
	return slices.Repeat([]int64{int64(t.size(key, 0))}, t.layers)
}
