package checkpoint

// gptOSSNames maps gpt-oss's tensors where they are not named as Llama's. Its experts stay in stacks.
var gptOSSNames = map[string]string{
	"attn_sinks.weight": "self_attn.sinks", "ffn_gate_inp": "mlp.router",
	"ffn_gate_exps": "mlp.experts.gate_proj", "ffn_up_exps": "mlp.experts.up_proj", "ffn_down_exps": "mlp.experts.down_proj",
}

func (t *translation) completeGPTOSS(config object) {
	t.completeTarget(config)
	config["num_local_experts"], config["num_experts_per_tok"] = t.size(t.key("expert_count"), 0), t.size(t.key("expert_used_count"), 0)
	config["intermediate_size"] = t.size(t.key("expert_feed_forward_length"), 0)
	config["sliding_window"] = t.size(t.key("attention.sliding_window"), 0)
	if scaling, _ := config["rope_scaling"].(object); scaling != nil {
		scaling["truncate"] = false // GGUF has no key for this, nor for the activation's constants.
	} else {
		config["rope_scaling"] = object{"rope_type": "default"}
	}
}
