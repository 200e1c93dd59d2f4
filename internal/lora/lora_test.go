package lora_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/lora"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

const (
	configFile  = "adapter_config.json"
	weightsFile = "adapter_model.safetensors"
)

func open(t *testing.T, name string, options specdec.Options) *specdec.Model {
	t.Helper()
	options.Threads = 1
	model, err := specdec.OpenModel(t.Context(), name, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

// distance compares the logits after the tokens of tools/reference/lora.py with peft's.
func distance(t *testing.T, model *specdec.Model, adapter string) float64 {
	t.Helper()
	engine, err := specdec.NewEngine(model, nil, specdec.Options{})
	require.NoError(t, err)
	defer engine.Close()
	var got []float32
	keep := func(_ []int32, logits []float32) error {
		got = append(got, logits...)
		return nil
	}
	_, err = engine.Complete(t.Context(), specdec.Request{
		Tokens: []int32{5, 299, 17, 120, 3, 250, 64, 8}, MaxTokens: 1, Sampling: specdec.Sampling{Processor: keep},
	})
	require.NoError(t, err)
	stored := read(t, adapter, "logits.bin")
	want := make([]float32, len(stored)/4)
	weight.F32.Decode(want, stored)
	return fixture.RelativeError(got, want)
}

func read(tb testing.TB, path ...string) []byte {
	tb.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(tb, err)
	return content
}

func write(t *testing.T, dir, name string, content []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
}

// variant copies an adapter with changes to its config.
func variant(t *testing.T, name string, changes map[string]any) string {
	t.Helper()
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	if changes != nil {
		var config map[string]any
		require.NoError(t, json.Unmarshal(read(t, dir, configFile), &config))
		maps.Copy(config, changes)
		text, err := json.Marshal(config)
		require.NoError(t, err)
		write(t, dir, configFile, text)
	}
	return dir
}

// editTensors rewrites an adapter's weights.
func editTensors(t *testing.T, dir string, edit func(lora.Tensors)) {
	t.Helper()
	asModel := t.TempDir()
	write(t, asModel, "config.json", []byte("{}"))
	write(t, asModel, "model.safetensors", read(t, dir, weightsFile))
	c, err := checkpoint.Open(asModel)
	require.NoError(t, err)
	defer c.Close()
	tensors := lora.Tensors{}
	for _, name := range c.Names() {
		tensors["base_model.model."+name], _ = c.Tensor(name) // Opening a model removes this prefix.
	}
	edit(tensors)
	var file bytes.Buffer
	require.NoError(t, checkpoint.WriteSafetensors(&file, tensors))
	write(t, dir, weightsFile, file.Bytes())
}

func TestLogitsAgreeWithPeft(t *testing.T) {
	adapters, err := filepath.Glob("testdata/*/" + configFile)
	require.NoError(t, err)
	require.NotEmpty(t, adapters)
	for _, config := range adapters {
		dir := filepath.Dir(config)
		t.Run(filepath.Base(dir), func(t *testing.T) {
			model := open(t, dir, specdec.Options{Quant: models.F32, Warn: func(message string) { t.Error(message) }})
			assert.Less(t, distance(t, model, dir), 1e-4)
			assert.Less(t, distance(t, open(t, dir, specdec.Options{}), dir), 0.04, "as stored")
			assert.Greater(t, distance(t, open(t, model.Base, specdec.Options{}), dir), 0.04, "the base alone must fail both bounds")
		})
	}
}

func TestAnAdapterIsTheSameModelEitherWay(t *testing.T) {
	const adapter = "testdata/plain"
	base := fixture.Dir("llama")
	asModel, asOption := open(t, adapter, specdec.Options{}), open(t, base, specdec.Options{LoRA: adapter})
	assert.Equal(t, distance(t, asModel, adapter), distance(t, asOption, adapter))
	assert.Equal(t, asModel.Digest, asOption.Digest)
	assert.Equal(t, []string{adapter, adapter, "../fixture/testdata/llama"}, []string{asModel.Name, asModel.LoRA, asModel.Base})
	assert.Equal(t, []string{base, adapter, base}, []string{asOption.Name, asOption.LoRA, asOption.Base})
}

func TestTheDigestFollowsTheAdapter(t *testing.T) {
	oneBit := variant(t, "resized", nil)
	weights := read(t, oneBit, weightsFile)
	weights[len(weights)/5] ^= 1
	write(t, oneBit, weightsFile, weights)
	digests := map[string]bool{}
	adapters := []string{"", "testdata/plain", variant(t, "plain", map[string]any{"lora_alpha": 4}), "testdata/resized", oneBit}
	for _, adapter := range adapters {
		digests[open(t, fixture.Dir("llama"), specdec.Options{LoRA: adapter}).Digest] = true
	}
	assert.Len(t, digests, len(adapters))
}

func TestATiedHeadCostsNoMemoryWhileItStaysTied(t *testing.T) {
	for adapter, tied := range map[string]bool{"kept-tied": true, "tokens": true, "resized": true, "tied-embedding": false} {
		c, err := checkpoint.Open(fixture.Dir("llama"))
		require.NoError(t, err)
		a, err := checkpoint.OpenAdapter(filepath.Join("testdata", adapter))
		require.NoError(t, err)
		require.NoError(t, c.Merge(a, false))
		var tables [2][]float32
		for i, name := range []string{"model.embed_tokens.weight", "lm_head.weight"} {
			table, _ := c.Tensor(name)
			tables[i], err = table.Floats()
			require.NoError(t, err)
		}
		assert.Equal(t, tied, assert.ObjectsAreEqual(tables[0], tables[1]), adapter)
		require.NoError(t, c.Close())
		require.NoError(t, a.Close())
	}
}

func TestNamesAsTrainersSaveThem(t *testing.T) {
	dir := variant(t, "saved-modules", nil)
	editTensors(t, dir, func(tensors lora.Tensors) {
		const table = "base_model.model.model.embed_tokens."
		base, err := checkpoint.Open(fixture.Dir("llama"))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, base.Close()) })
		tensors[table+"original_module.weight"], _ = base.Tensor("model.embed_tokens.weight")
		tensors[table+"modules_to_save.weight"] = tensors[table+"weight"]
		const factor = "base_model.model.model.layers.0.self_attn.o_proj.lora_A."
		tensors["_orig_mod."+factor+"default.weight"] = tensors[factor+"weight"]
		delete(tensors, factor+"weight")
	})
	assert.Less(t, distance(t, open(t, dir, specdec.Options{Quant: models.F32}), dir), 1e-4)
}

func TestAnAdapterBringsItsTemplateAndEndTokens(t *testing.T) {
	base := fixture.Copy(t, "llama")
	write(t, base, "chat_template.jinja", []byte("the base's"))
	dir := variant(t, "plain", nil)
	write(t, dir, "tokenizer_config.json", []byte(`{"chat_template": "the adapter's {{ eos_token }}", "eos_token": "<|im_start|>"}`))
	write(t, dir, "generation_config.json", []byte(`{"eos_token_id": 7}`))
	model := open(t, base, specdec.Options{LoRA: dir})
	text, err := model.Tokenizer.Render([]specdec.Message{{Role: "user", Content: "a"}}, nil)
	require.NoError(t, err)
	assert.Equal(t, "the adapter's <|im_start|>", text)
	assert.ElementsMatch(t, []int32{299, 298, 7}, model.Target.Info().EndTokens)
}

func TestAnAdapterBringsItsTokensToATokenizerAlone(t *testing.T) {
	dir := variant(t, "resized", map[string]any{"base_model_name_or_path": fixture.Dir("llama")})
	write(t, dir, "tokenizer_config.json", []byte(`{"added_tokens_decoder": {"300": {"content": "<ponder>"}}}`))
	for name, options := range map[string]specdec.Options{dir: {}, fixture.Dir("llama"): {LoRA: dir}} {
		tokenizer, err := specdec.OpenTokenizer(t.Context(), name, options)
		require.NoError(t, err)
		assert.Equal(t, []int32{300}, tokenizer.Encode("<ponder>"))
	}
}

func TestWarnings(t *testing.T) {
	var warnings []string
	options := specdec.Options{Warn: func(message string) { warnings = append(warnings, message) }}
	both := fixture.Copy(t, "llama")
	require.NoError(t, os.CopyFS(both, os.DirFS("testdata/plain")))
	assert.Equal(t, open(t, fixture.Dir("llama"), options).Digest, open(t, both, options).Digest)
	options.LoRA = both
	assert.Less(t, distance(t, open(t, both, options), both), 0.04)
	options.LoRA = variant(t, "plain", map[string]any{"use_novelty": true, "novelty_config": nil})
	open(t, both, options)
	require.Len(t, warnings, 2)
	assert.Contains(t, warnings[0], "has a LoRA adapter beside its full weights")
	assert.Contains(t, warnings[1], `ignored: "use_novelty"`)
}

func TestWhatCannotBeMergedIsRefusedByName(t *testing.T) {
	const module = "base_model.model.model.layers.0.self_attn.q_proj."
	for want, test := range map[string]struct {
		adapter, base string
		config        map[string]any
		edit          func(lora.Tensors)
	}{
		`peft_type is "IA3"`:                   {config: map[string]any{"peft_type": "IA3"}},
		`init_lora_weights is "pissa_niter_4"`: {config: map[string]any{"init_lora_weights": "pissa_niter_4"}},
		"alora_invocation_tokens is set":       {config: map[string]any{"alora_invocation_tokens": []int{1}}},
		"layer_replication is set":             {config: map[string]any{"layer_replication": [][]int{{0, 2}}}},
		"lora_alpha holds an unexpected":       {config: map[string]any{"lora_alpha": "many"}},
		`the pattern "(?!q)"`:                  {config: map[string]any{"alpha_pattern": map[string]int{"(?!q)": 1}}},
		"rank is 2, but r and rank_pattern":    {config: map[string]any{"r": 4}},
		"no lora_magnitude_vector":             {config: map[string]any{"use_dora": true}},
		"does not name its base":               {config: map[string]any{"base_model_name_or_path": nil}},
		`its base: model "/no/such/base"`:      {config: map[string]any{"base_model_name_or_path": "/no/such/base"}},
		"is an adapter too":                    {config: map[string]any{"base_model_name_or_path": "testdata/plain"}},
		"lora_magnitude_vector is not":         {adapter: "dora", config: map[string]any{"use_dora": false}},
		"outside the model's 300 tokens":       {adapter: "tokens", config: map[string]any{"trainable_token_indices": []int{1, 300}}},
		"only one can be merged":               {base: "testdata/tokens"},
		"has shape [64 96] where the model":    {base: fixture.Dir("llama-odd")},
		"gpt-oss's experts is not supported": {base: fixture.Dir("gptoss"), edit: func(all lora.Tensors) {
			a := all[module+"lora_A.weight"]
			clear(all)
			all["base_model.model.model.layers.0.mlp.experts.lora_A.weight"] = a
		}},
		"no tensor score.weight": {edit: func(all lora.Tensors) {
			all["base_model.model.score.weight"] = all[module+"lora_A.weight"]
		}},
		"lora_A.weight is not supported, or lacks": {edit: func(all lora.Tensors) { delete(all, module+"lora_B.weight") }},
		"it has no tensors":                        {edit: func(all lora.Tensors) { clear(all) }},
		"values that are not finite": {edit: func(all lora.Tensors) {
			a := all[module+"lora_A.weight"]
			values := make([]float32, a.Rows()*a.Cols())
			values[3] = float32(math.NaN())
			a.Data = bytes.NewReader(weight.AppendBF16(nil, values))
			all[module+"lora_A.weight"] = a
		}},
	} {
		t.Run(want, func(t *testing.T) {
			name, options := variant(t, cmp.Or(test.adapter, "plain"), test.config), specdec.Options{Threads: 1}
			if test.edit != nil {
				editTensors(t, name, test.edit)
			}
			if test.base != "" {
				name, options.LoRA = test.base, name
			}
			_, err := specdec.OpenModel(t.Context(), name, options)
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "\n")
		})
	}
}

// FuzzMerge takes a config and one more name for a tensor of the adapter.
func FuzzMerge(f *testing.F) {
	for _, name := range []string{"model.embed_tokens.token_adapter.trainable_tokens_delta", "m.experts.lora_A.weight", "lm_head.weight"} {
		f.Add(read(f, "testdata/tokens", configFile), name, uint8(2), uint8(4))
	}
	zeros := func(shape ...int) weight.Tensor {
		return weight.Tensor{Encoding: weight.F32, Shape: shape, Data: bytes.NewReader(make([]byte, 4<<16))}
	}
	f.Fuzz(func(t *testing.T, text []byte, name string, rows, cols uint8) {
		config, err := lora.ParseConfig(text)
		if err != nil {
			return
		}
		model := lora.Model{Tied: true, Tensors: lora.Tensors{
			"model.embed_tokens.weight": zeros(20, 4), "m.experts.down_proj": zeros(2, 4, 3), "m.experts.gate_up_proj": zeros(2, 6, 4),
		}}
		merged, _, err := config.Merge(model, lora.Tensors{
			"m.experts.lora_A.weight": zeros(4, 3), "m.experts.lora_B.weight": zeros(4, 4), name: zeros(int(rows)+1, int(cols)+1),
		})
		for _, tensor := range merged {
			require.NoError(t, err)
			_, err = tensor.Floats()
			require.NoError(t, err)
		}
	})
}
