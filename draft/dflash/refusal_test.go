package dflash_test

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

type object = map[string]any

func in(config object, key string) object { return config[key].(object) }

// rewritten returns a copy of a checkpoint with one file changed.
func rewritten(t *testing.T, name, file string, change func([]byte) []byte) string {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	stored, err := os.ReadFile(filepath.Join(dir, file))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, file), change(stored), 0o600))
	return dir
}

func edited(t *testing.T, name string, edit func(object)) string {
	return rewritten(t, name, "config.json", func(stored []byte) []byte {
		var config object
		require.NoError(t, json.Unmarshal(stored, &config))
		edit(config)
		stored, err := json.Marshal(config)
		require.NoError(t, err)
		return stored
	})
}

// overwritten returns a copy of a checkpoint with other bytes at the start of a tensor.
func overwritten(t *testing.T, name, tensor string, values []byte) string {
	return rewritten(t, name, "model.safetensors", func(stored []byte) []byte {
		var header map[string]struct {
			Offsets [2]int `json:"data_offsets"`
		}
		data := 8 + int(binary.LittleEndian.Uint64(stored))
		require.NoError(t, json.Unmarshal(stored[8:data], &header))
		require.Contains(t, header, tensor)
		copy(stored[data+header[tensor].Offsets[0]:], values)
		return stored
	})
}

func TestAnotherTargetIsRefusedWithTheReason(t *testing.T) {
	r := newRig(t, models.F32)
	for _, c := range []struct {
		reason, dialect string
		change          func(*target.Info)
	}{
		{"hidden states of size 64, and the target's have 96", "zlab", func(i *target.Info) { i.Hidden = 96 }},
		{"a target of 3 layers, and this one has 4", "zlab", func(i *target.Info) { i.Layers = 4 }},
		{"it reads layer 1, and the target has layers 0 to 0", "speculators", func(i *target.Info) { i.Layers = 1 }},
		{"tokenizers differ", "zlab", func(i *target.Info) { i.Vocabulary = 1000 }},
		{"mask token 296 is outside", "zlab", func(i *target.Info) { i.Vocabulary = 290 }},
	} {
		_, err := r.load("testdata/"+c.dialect, outside{r.model, r.model, c.change}, dflash.Options{})
		assert.ErrorContains(t, err, c.reason)
		assert.ErrorContains(t, err, "testdata/"+c.dialect+" was made for another target")
	}
}

func TestTheTargetsDepthIsCheckedWhenNumTargetLayersCountsTaps(t *testing.T) {
	r := newRig(t, models.F32)
	_, err := r.load(edited(t, "zlab", func(c object) { c["num_target_layers"], c["target_num_hidden_layers"] = 2, 9 }), r.model, dflash.Options{})
	require.ErrorContains(t, err, "a target of 9 layers, and this one has 3")
	_, err = r.load(edited(t, "zlab", func(c object) {
		c["num_target_layers"], in(c, "dflash_config")["target_layer_ids"] = 2, []int{0, 2} // No model of 2 layers has these.
	}), r.model, dflash.Options{})
	require.NoError(t, err)
}

func TestOnlyADrafterWithItsOwnTablesDoesWithoutAHead(t *testing.T) {
	r := newRig(t, models.F32)
	headless := struct{ target.Target }{r.model}
	_, err := r.load("testdata/zlab", headless, dflash.Options{})
	require.ErrorContains(t, err, "must implement target.Head")
	d, err := r.load("testdata/deepspec-tables", headless, dflash.Options{})
	require.NoError(t, err)
	r.requireExact(d, readReference(t, "deepspec-tables"))
}

func TestPaddedVocabulariesFit(t *testing.T) {
	r := newRig(t, models.F32)
	d, err := r.load(edited(t, "zlab", func(c object) { c["vocab_size"] = 320 }), r.model, dflash.Options{})
	require.NoError(t, err)
	r.requireExact(d, readReference(t, "zlab"))

	for _, size := range []int{297, 320} {
		padded := outside{r.model, r.model, func(i *target.Info) { i.Vocabulary = size }}
		d, err := r.load("testdata/deepspec-tables", padded, dflash.Options{})
		require.NoError(t, err)
		text := r.randomText(d, 10)
		request := text.Request(text.Session(t, d, 9), 9)
		r.spy.recording, r.spy.logits = true, nil
		assert.Len(t, contract.Propose(t, d, request), 5)
		assert.Len(t, r.spy.logits, 5*min(size, vocabulary), "only tokens that both have are guessed")
		if request.Anchor = int32(size - 1); size > vocabulary {
			assert.Empty(t, contract.Propose(t, d, request), "the drafter has no embedding for this anchor")
		}
	}
}

func TestLyingConfigsAreRefused(t *testing.T) {
	r := newRig(t, models.F32)
	for _, c := range []struct {
		dialect, section, key string
		value                 any
		reason                string
	}{
		{"zlab", "", "num_hidden_layers", 1000, "layer_types has 2 entries"},
		{"zlab", "", "intermediate_size", 1 << 20, "gate_proj.weight has shape [32 64]"},
		{"zlab", "", "attention_bias", true, "q_proj.bias is missing"},
		{"zlab", "", "block_size", nil, "block_size is missing"},
		{"zlab", "", "block_size", 1, "no room for a guess"},
		{"zlab", "", "block_size", 1 << 40, "block_size"},
		{"zlab", "", "rope_is_neox_style", false, "rope_is_neox_style"},
		{"zlab", "", "is_neox_style", false, "is_neox_style"},
		{"zlab", "", "target_num_hidden_layers", 9, "neither target_num_hidden_layers nor"},
		{"zlab", "dflash_config", "use_swa", true, "neither swa_window_size nor sliding_window"},
		{"zlab", "dflash_config", "swa_window_size", -1, "cannot be negative"},
		{"zlab", "dflash_config", "causal", "yes", "causal holds an unexpected string"},
		{"zlab", "dflash_config", "attention_mode", "mla", `attention_mode "mla"`},
		{"zlab", "", "dflash_config", "yes", "dflash_config"},
		{"zlab", "", "architectures", []string{"Qwen35DSparkModel"}, "gated attention"},
		{"zlab", "", "layer_types", []string{"sliding_attention", "full_attention"}, "sliding_window is not set"},
		{"zlab", "dflash_config", "mask_token_id", nil, "mask_token_id is missing"},
		{"zlab", "dflash_config", "mask_token_id", "x", "mask_token_id holds an unexpected string"},
		{"zlab", "dflash_config", "target_layer_ids", []int{0}, "fc.weight has shape [64 128]"},
		{"zlab", "dflash_config", "target_layer_ids", []int{}, "target_layer_ids"},
		{"zlab", "dflash_config", "target_layer_ids", []int{-2, 0}, "layer -2"},
		{"zlab", "dflash_config", "projector_type", "tetris", `projector_type "tetris"`},
		{"zlab", "dflash_config", "projector_type", "domino", "emb_dim is missing"},
		{"specforge-domino", "dflash_config", "markov_rank", 8, "both set"},
		{"dspine", "dflash_config", "selected_prefix_terminal", true, "only with selected_prefix_terminal false"},
		{"dspine", "dflash_config", "selected_prefix_feature_layers", []int{1}, "only with its last layer"},
		{"dspine", "dflash_config", "selected_prefix_code_bridge", nil, "selected_prefix_bridge.codebook is unused"},
		{"zlab", "dflash_config", "output_multiplier", -1, "must not be negative"},
		{"zlab-window", "", "attention_bias", false, "bias is unused"},
		{"zlab-dflash2", "dflash_config", "conv_kernel_size", 0, "attention_conv.base_kernel is unused"},
		{"zlab-dflash2", "dflash_config", "conv_group_size", 0, "conv_group_size"},
		{"zlab-dflash2", "dflash_config", "conv_group_size", 7, "does not divide"},
		{"zlab-dflash2", "dflash_config", "selector_top_k", 1000, "selector_top_k"},
		{"zlab-dflash2", "dflash_config", "markov_rank", 8, "both set"},
		{"deepspec", "", "enable_confidence_head", true, "proj.weight is missing"},
		{"deepspec-dspark", "", "markov_rank", 0, "confidence_head.proj.weight has shape"},
		{"deepspec-dspark", "", "markov_head_type", "lstm", `markov_head_type "lstm"`},
		{"speculators", "", "speculators_model_type", "eagle3", `"eagle3" is not supported`},
		{"speculators", "", "draft_vocab_size", 99, "d2t has shape [100]"},
	} {
		_, err := r.load(edited(t, c.dialect, func(config object) {
			if c.section != "" {
				config = in(config, c.section)
			}
			config[c.key] = c.value
		}), r.model, dflash.Options{})
		assert.ErrorContains(t, err, c.reason, "%s = %v", c.key, c.value)
	}
}

func TestOtherBadInputsAreRefused(t *testing.T) {
	r := newRig(t, models.F32)
	masked := edited(t, "zlab", func(object) {})
	require.NoError(t, os.WriteFile(filepath.Join(masked, "mask_embedding.pt"), nil, 0o600))
	for reason, path := range map[string]string{
		"no block drafter":              fixture.Dir("qwen3"),
		"mask_embedding.pt":             masked,
		"cut off":                       rewritten(t, "zlab", "model.safetensors", func(b []byte) []byte { return b[:len(b)-9] }),
		"invalid JSON":                  rewritten(t, "zlab", "config.json", func(b []byte) []byte { return b[:99] }),
		"d2t maps draft token 0 to 300": overwritten(t, "speculators", "d2t", binary.LittleEndian.AppendUint64(nil, 300)),
		"d2t maps draft token 0 to -1":  overwritten(t, "speculators", "d2t", binary.LittleEndian.AppendUint64(nil, math.MaxUint64)),
	} {
		_, err := r.load(path, r.model, dflash.Options{})
		assert.ErrorContains(t, err, reason)
	}
	for _, options := range []dflash.Options{{Window: -1}, {Window: 9, Sink: -1}, {Window: 9, Sink: 65}} {
		_, err := r.load("testdata/zlab", r.model, options)
		assert.ErrorContains(t, err, "a drafter's")
	}
}

func TestWeightsOfNaNGiveHarmlessGuesses(t *testing.T) {
	r := newRig(t, models.F32)
	for _, name := range []string{"zlab", "zlab-dflash2", "speculators-dspark"} {
		d, err := r.load(overwritten(t, name, "norm.weight", []byte{0xff, 0xff}), r.model, dflash.Options{})
		require.NoError(t, err)
		text := r.randomText(d, 10)
		request := text.Request(text.Session(t, d, 9), 9)
		request.Noise.Temperature = 1
		for _, node := range contract.Propose(t, d, request) {
			assert.True(t, node.Token >= 0 && node.Token < vocabulary && node.Chance == 0, "%v", node)
		}
	}
}

func TestWrongCommitsChangeNothing(t *testing.T) {
	r := newRig(t, models.F32)
	d := r.drafter("zlab", dflash.Options{})
	text := r.randomText(d, 4)
	s := text.Session(t, d, 3)
	assert.ErrorContains(t, s.Commit([]int32{1}, capture.States{}), "need captures")
	assert.ErrorContains(t, s.Commit([]int32{1}, text.States), "came with 4")
	assert.ErrorContains(t, s.Commit(text.Tokens, contract.RandomText(t, 1, 4, []int{0, 2}, hidden).States), "layers [0 2]")
	assert.ErrorContains(t, s.Commit(text.Tokens, contract.RandomText(t, 1, 4, []int{0, 1}, 32).States), "size 32")
	assert.ErrorContains(t, s.Commit([]int32{1, 2, 3, vocabulary}, text.States), "outside the vocabulary")
	request := text.Request(s, 3)
	assert.Equal(t, contract.Propose(t, d, text.Request(text.Session(t, d, 3), 3)), contract.Propose(t, d, request))

	negative := request
	negative.Anchor = -1
	assert.ErrorContains(t, d.Propose(t.Context(), []draft.Request{negative}), "anchor -1")
	require.NoError(t, d.Close())
	assert.ErrorContains(t, d.Propose(t.Context(), []draft.Request{request}), "closed")
	assert.ErrorContains(t, s.Commit(text.Tokens, text.States), "closed")
}

// FuzzConfig pairs any config with each dialect's weights. Whatever loads must also draft.
func FuzzConfig(f *testing.F) {
	var weights [][]byte
	for i, name := range dialects(f) {
		config, err := os.ReadFile(filepath.Join("testdata", name, "config.json"))
		require.NoError(f, err)
		stored, err := os.ReadFile(filepath.Join("testdata", name, "model.safetensors"))
		require.NoError(f, err)
		weights = append(weights, stored)
		f.Add(config, uint8(i))
	}
	r := newRig(f, models.F32)
	f.Fuzz(func(t *testing.T, config []byte, dialect uint8) {
		files := fstest.MapFS{"config.json": {Data: config}, "model.safetensors": {Data: weights[int(dialect)%len(weights)]}}
		source, err := models.OpenFS(files, "fuzz", r.options)
		if err != nil {
			return
		}
		defer source.Close()
		d, err := dflash.New(source, r.model, dflash.Options{Window: 4, Sink: 2})
		if err != nil {
			return
		}
		defer d.Close()
		text := contract.RandomText(t, 1, 10, d.Info().Layers, hidden)
		contract.Propose(t, d, text.Request(text.Session(t, d, 9), 9))
	})
}
