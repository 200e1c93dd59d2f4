package checkpoint

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

const (
	tokensKey       = "tokenizer.ggml.tokens"
	ropeFactorsName = "rope_freqs.weight"
	maxLayers       = 4096
)

type object = map[string]any

// architectures has, for each of GGUF's, the names in config.json and the keys that only it has.
var architectures = map[string]struct {
	modelType, class string
	complete         func(*translation, object)
	tensors          map[string]string // These come before the usual names. A leading slash stands for the checkpoint's root.
}{
	"llama":     {"llama", "LlamaForCausalLM", (*translation).completeLlama, nil},
	"qwen2":     {"qwen2", "Qwen2ForCausalLM", (*translation).completeTarget, nil},
	"qwen3":     {"qwen3", "Qwen3ForCausalLM", (*translation).completeTarget, nil},
	"qwen3moe":  {"qwen3_moe", "Qwen3MoeForCausalLM", (*translation).completeExperts, nil},
	"qwen35":    {"qwen3_5_text", "Qwen3_5ForCausalLM", (*translation).completeHybrid, nil},
	"qwen35moe": {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", (*translation).completeHybridExperts, nil},
	"gemma4":    {"gemma4_text", "Gemma4ForCausalLM", (*translation).completeGemma, gemmaNames},
	"gpt-oss":   {"gpt_oss", "GptOssForCausalLM", (*translation).completeGPTOSS, gptOSSNames},

	"gemma4-assistant": {"gemma4_assistant", "Gemma4AssistantForCausalLM", (*translation).completeAssistant, gemmaNames},
	"dflash":           {"qwen3", "DFlashDraftModel", (*translation).completeDrafter, nil},
	"eagle3":           {"llama", "Eagle3DraftModel", (*translation).completeEagle, nil},
}

// A translation turns a GGUF model back into the checkpoint that it was converted from.
type translation struct {
	*metadata
	architecture string
	stored       tensorSet // under GGUF's names

	layers, hidden, heads, headSize int
	rotary                          int // channels of a head
	extraLayers                     int // of the multi-token head, which follow the others
	delta                           deltaNet
}

func newTranslation(m *metadata) (*translation, error) {
	t := &translation{metadata: m, architecture: required[string](m, "general.architecture"), stored: tensorSet{}}
	if kind := valueOr(m, "general.type", "model"); kind != "model" {
		m.fail(fmt.Errorf("general.type is %.40q; name the file of the model itself", kind))
	}
	if _, ok := architectures[t.architecture]; !ok {
		m.fail(fmt.Errorf("general.architecture %.40q is not supported in GGUF, only %s are; try the model's safetensors release",
			t.architecture, strings.Join(slices.Sorted(maps.Keys(architectures)), ", ")))
	}
	t.layers = m.size(t.key("block_count"), 0)
	if t.layers > maxLayers {
		m.fail(damaged("%s is %d", t.key("block_count"), t.layers))
	}
	t.hidden = m.size(t.key("embedding_length"), 0)
	t.heads = m.size(t.key("attention.head_count"), 0)
	t.headSize = m.size(t.key("attention.key_length"), t.hidden/t.heads)
	t.rotary = t.headSize
	if strings.HasPrefix(t.architecture, "qwen35") {
		t.rotary = m.size(t.key("rope.dimension_count"), t.headSize)
		extra := valueOr[int64](m, t.key("nextn_predict_layers"), 0)
		if extra < 0 || extra >= int64(t.layers) {
			m.fail(damaged("%s is %d, of %d layers", t.key("nextn_predict_layers"), extra, t.layers))
		}
		t.layers, t.extraLayers = t.layers-int(extra), int(extra)
	}
	return t, m.err
}

func (t *translation) key(name string) string { return t.architecture + "." + name }

func (t *translation) has(tensor string) bool {
	_, ok := t.stored[tensor]
	return ok
}

// refuseUnless refuses a feature that config.json could not express, since ignoring it would give wrong text.
func refuseUnless[T comparable](t *translation, name string, supported T) {
	if value := valueOr(t.metadata, t.key(name), supported); value != supported {
		t.fail(fmt.Errorf("%s is %v, but only %v is supported", t.key(name), value, supported))
	}
}

// config synthesises config.json.
func (t *translation) config() ([]byte, error) {
	architecture := architectures[t.architecture]
	const epsilon = "attention.layer_norm_rms_epsilon"
	config := object{
		"model_type":              architecture.modelType,
		"architectures":           []string{architecture.class},
		"hidden_act":              "silu",
		"num_hidden_layers":       t.layers,
		"hidden_size":             t.hidden,
		"num_attention_heads":     t.heads,
		"head_dim":                t.headSize,
		"max_position_embeddings": t.size(t.key("context_length"), 0),
		"rms_norm_eps":            t.number(t.key(epsilon), required[float64](t.metadata, t.key(epsilon))),
		"rope_theta":              t.number(t.key("rope.freq_base"), 10000),
		"rope_scaling":            t.ropeScaling(),
		"attention_bias":          t.has("blk.0.attn_output.bias"),
	}
	if !t.isGemma() { // Its layers differ in these.
		config["num_key_value_heads"] = t.size(t.key("attention.head_count_kv"), t.heads)
		if _, ok := t.values[t.key("feed_forward_length")]; ok || t.architecture != "qwen35moe" { // That one has no dense layers.
			config["intermediate_size"] = t.size(t.key("feed_forward_length"), 0)
		}
	}
	refuseUnless(t, "attention.value_length", int64(t.headSize))
	refuseUnless(t, "rope.dimension_count", int64(t.rotary))
	refuseUnless(t, "rope.scaling.attn_factor", 1.0)
	architecture.complete(t, config)
	if t.err != nil {
		return nil, t.err
	}
	return json.Marshal(config)
}

func (t *translation) completeTarget(config object) {
	embedding, ok := t.stored["token_embd.weight"]
	if !ok {
		t.fail(damaged("tensor token_embd.weight is missing"))
	}
	refuseUnless(t, "attention.causal", true)
	config["vocab_size"] = embedding.Rows()
	config["tie_word_embeddings"] = !t.has("output.weight")
	for _, role := range []string{"bos", "eos"} {
		if id := t.tokenID(role); id >= 0 {
			config[role+"_token_id"] = id
		}
	}
}

func (t *translation) completeLlama(config object) {
	t.completeTarget(config)
	refuseUnless[int64](t, "expert_count", 0)
	config["mlp_bias"] = t.has("blk.0.ffn_down.bias")
}

func (t *translation) completeExperts(config object) {
	t.completeTarget(config)
	t.addExpertSizes(config)
}

func (t *translation) addExpertSizes(config object) {
	used := t.size(t.key("expert_used_count"), 0)
	dense, _ := config["intermediate_size"].(int)
	config["num_experts"] = t.size(t.key("expert_count"), 0)
	config["num_experts_per_tok"] = used
	config["moe_intermediate_size"] = t.size(t.key("expert_feed_forward_length"), dense/used)
	config["norm_topk_prob"] = valueOr(t.metadata, t.key("expert_weights_norm"), true) // as llama.cpp assumes
}

// ropeScaling is nil for plain RoPE.
func (t *translation) ropeScaling() object {
	kind := valueOr(t.metadata, t.key("rope.scaling.type"), "linear")
	factor := t.number(t.key("rope.scaling.factor"), t.number(t.key("rope.scale_linear"), 0))
	plain := kind == "none" || factor == 0 || factor == 1
	switch {
	case kind != "none" && kind != "linear" && kind != "yarn":
		t.fail(fmt.Errorf("%s is %.40q, but only none, linear and yarn are supported", t.key("rope.scaling.type"), kind))
	case t.has(ropeFactorsName) && !plain:
		t.fail(fmt.Errorf("%s scaling on top of tensor %s is not supported", kind, ropeFactorsName))
	case t.has(ropeFactorsName):
		return object{"rope_type": "factors", "factors": t.ropeFactors()}
	case !plain && kind == "linear":
		return object{"rope_type": kind, "factor": factor}
	case !plain:
		return t.yarn(factor)
	}
	return nil
}

func (t *translation) yarn(factor float64) object {
	original := t.size(t.key("rope.scaling.original_context_length"), t.size(t.key("context_length"), 0))
	scaling := object{"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": original}
	for _, name := range []string{"beta_fast", "beta_slow"} {
		if beta := t.number(t.key("rope.scaling.yarn_"+name), 0); beta > 0 {
			scaling[name] = beta
		}
	}
	// The converter stores two fields here: attention_factor, and attn_factor, a correction below 1 that transformers ignores.
	if attention := t.number(t.key("rope.scaling.yarn_attn_factor"), 0); attention >= 1 {
		scaling["attention_factor"] = attention
	}
	return scaling
}

// ropeFactors is the divisor of each frequency, which is how Llama 3's scaling is stored.
func (t *translation) ropeFactors() []float32 {
	tensor := t.stored[ropeFactorsName]
	if n := tensor.Rows() * tensor.Cols(); n != t.headSize/2 || n > maxHeaderItems {
		t.fail(damaged("tensor %s has %d values for heads of size %d", ropeFactorsName, n, t.headSize))
		return nil
	}
	factors, err := tensor.Floats()
	t.fail(err)
	for _, factor := range factors {
		if !(factor > 0 && factor <= math.MaxFloat32) {
			t.fail(damaged("tensor %s holds %v", ropeFactorsName, factor))
		}
	}
	return factors
}
