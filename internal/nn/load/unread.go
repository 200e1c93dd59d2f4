package load

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
)

// harmless matches the keys that cannot change a text model's logits, or that the checkpoint's reader takes.
var harmless = regexp.MustCompile(`^(_.*|.*_token_(id|index)|.*(dropout|pdrop).*|.*_version|(torch_)?dtype|architectures|model_type|` +
	`use_cache|initializer_range|pretraining_tp|output_router_logits|router_aux_loss_coef|(text|vision|audio)_config|vision_.*|` +
	`quantization(_config)?|transformers\.js_config|is_llama_config|mtp_.*|unsloth_.*|` +
	`experts_per_token|initial_context_length)$`) // gpt-oss repeats two settings under these names.

// unreadKeys lists the keys of some JSON objects for which a config has no member. It leaves out those that are null.
func unreadKeys(config any, objects ...[]byte) []string {
	values := map[string]any{}
	for _, object := range objects {
		_ = json.Unmarshal(object, &values) // It has been decoded once, if it is there.
	}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(config).Elem()) {
		delete(values, field.Tag.Get("json"))
	}
	if values["rope_interleaved"] == false { // SmolLM2 says so, and no family here is.
		delete(values, "rope_interleaved")
	}
	maps.DeleteFunc(values, func(key string, value any) bool { return value == nil || harmless.MatchString(key) })
	return slices.Sorted(maps.Keys(values))
}
