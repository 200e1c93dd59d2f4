package models_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func TestAWrongConfigIsRefusedWithItsCause(t *testing.T) {
	type object = map[string]any
	for _, c := range []struct {
		name    string
		changes object
		want    string
	}{
		{"llama", object{"model_type": "gpt2"}, `model_type "gpt2" is not supported`},
		{"qwen3", object{"dflash_config": object{}}, "this is a drafter"},
		{"llama", object{"num_hidden_layers": 4}, "tensor model.layers.3.input_layernorm.weight is missing"},
		{"llama", object{"num_hidden_layers": 2}, "model.layers.2."},
		{"llama", object{"intermediate_size": 97}, "has shape [96 64], but config.json implies [97 64]"},
		{"llama", object{"vocab_size": 1 << 24}, "has shape [300 64]"},
		{"llama", object{"hidden_size": 1 << 40}, "hidden_size"},
		{"llama", object{"hidden_size": "wide"}, "hidden_size is string"},
		{"llama", object{"num_attention_heads": 0}, "num_attention_heads"},
		{"llama", object{"num_key_value_heads": 3}, "no multiple of num_key_value_heads"},
		{"llama", object{"hidden_act": "gelu"}, `"gelu" is not supported`},
		{"llama", object{"rope_scaling": object{"rope_type": "spiral"}}, "spiral"},
		{"llama", object{"quantization_config": object{"quant_method": "bitsandbytes"}}, "quantization_config"},
		{"qwen3moe", object{"num_experts_per_tok": 5}, "num_experts_per_tok"},
		{"qwen35", object{"layer_types": []string{"linear_attention", "mamba", "linear_attention", "full_attention"}}, "mamba"},
		{"gemma4-moe", object{"hidden_activation": "relu"}, `"relu" is not supported`},
		{"gemma4-moe", object{"use_bidirectional_attention": "all"}, "cannot continue"},
		{"gemma4-moe", object{"num_kv_shared_layers": 3}, "num_kv_shared_layers"},
		{"gemma4-moe", object{"num_kv_shared_layers": 2}, "layer"},
		{"gemma4-moe", object{"top_k_experts": 99}, "top_k_experts"},
		{"gemma4-moe", object{"per_layer_config": object{"1": object{"intermediate_size": 8}}}, "intermediate_size"},
		{"gemma4-moe", object{"hidden_size_per_layer_input": 4}, "vocab_size_per_layer_input"},
		{"gemma4-moe", object{"rope_scaling": object{"rope_type": "yarn", "factor": 4}}, "rope_scaling lacks sliding_attention"},
		{"gemma4-moe", object{"rope_scaling": object{"sliding_attention": object{"rope_type": "dynamic"}}}, `"dynamic" is not supported`},
		{"gptoss", object{"swiglu_limit": 0}, "swiglu_limit"},
		{"gptoss-mxfp4", object{"num_local_experts": 5}, "has shape"},
		{"qwen3", object{"states": object{"kv": "ring"}}, `unknown state kind "ring"`},
		{"qwen3", object{"states": object{"kv": "sliding_cache"}}, "no window"},
		{"qwen3", object{"states": object{"keys": "fixed"}}, `states names "keys"`},
		{"qwen35", object{"states": object{"conv_cache": "kv_cache"}}, "recurrent state cannot truncate"},
	} {
		_, err := tryLoad(t, fixture.WithConfig(t, c.name, c.changes), oneThread, models.Options{})
		require.ErrorContains(t, err, c.want, "%v", c.changes)
		require.NotContains(t, err.Error(), "\n")
	}
}

func TestAWrongOptionIsRefusedBeforeAnyFileIsRead(t *testing.T) {
	for want, options := range map[string]models.Options{
		"unknown weight format":   {Quant: "q3"},
		"unknown rollback policy": {Rollback: "undo"},
		"the buckets are [4 0]":   {Buckets: []int{4, 0}},
		"from 1 to 65536 rows":    {Buckets: []int{1 << 30}},
	} {
		_, err := tryLoad(t, "absent", oneThread, options)
		require.ErrorContains(t, err, want)
	}
}

func TestAWrongPassIsRefusedAndChangesNothing(t *testing.T) {
	model := loadModel(t, fixture.Dir("qwen35"), oneThread, models.Options{Buckets: []int{2}})
	s, err := model.NewSequence()
	require.NoError(t, err)
	first := target.Row{Sequence: s, Token: 7, Parent: target.NoParent}
	second := target.Row{Sequence: s, Position: 1}
	for want, pass := range map[string]target.Pass{
		"no rows":                      {},
		"not from this model":          {Rows: []target.Row{{Parent: target.NoParent}}},
		"token -1 is outside":          {Rows: []target.Row{{Sequence: s, Token: -1, Parent: target.NoParent}}},
		"its position is 3":            {Rows: []target.Row{{Sequence: s, Position: 3, Parent: target.NoParent}}},
		"parent 1 is no earlier row":   {Rows: []target.Row{first, {Sequence: s, Position: 1, Parent: 1}}},
		"start with one that is no":    {Rows: []target.Row{{Sequence: s, Parent: target.NoParent, Guess: true}}},
		"logits are wanted for row 1":  {Rows: []target.Row{first}, Logits: []int{1}},
		"layer -1 is out of range":     {Rows: []target.Row{first}, Layers: []int{-1}},
		"no graph holds 3 rows with a": {Rows: []target.Row{first, second, {Sequence: s, Position: 2, Parent: 1}}},
	} {
		_, err := model.Forward(t.Context(), pass)
		require.ErrorContains(t, err, want)
	}
	require.ErrorContains(t, s.Commit([]int{0}), "no pass to commit")

	want := logitsOf(t, model, []int32{7})
	out, err := model.Forward(t.Context(), target.Pass{Rows: []target.Row{first}, Logits: []int{0}})
	require.NoError(t, err)
	require.Equal(t, want, out.Logits)
	_, err = model.Forward(t.Context(), target.Pass{Rows: []target.Row{first}})
	require.ErrorContains(t, err, "was not committed")
}
