package checkpoint

// eagleNames maps the tensors that only EAGLE-3 has, or that mean something else there.
var eagleNames = map[string]string{"enc.output_norm": "input_norm", "attn_norm_2": "hidden_norm"}

// completeEagle marks the config as a GGUF file's, since the converter drops some settings and copies others unread.
func (t *translation) completeEagle(config object) {
	tokens, _ := lookup[[]string](t.metadata, tokensKey)
	config["vocab_size"] = t.size(t.key("vocab_size"), len(tokens))
	config["specdec_from_gguf"] = true
	config["target_layer_ids"] = t.targetLayers()
	config["target_hidden_size"] = t.size(t.key("target_hidden_size"), t.hidden)
	for _, name := range []string{"norm_before_residual", "norm_before_fc"} {
		config[name] = valueOr(t.metadata, t.key(name), false)
	}
	if ids, ok := t.stored["d2t"]; ok {
		config["draft_vocab_size"] = ids.Cols()
	}
}
