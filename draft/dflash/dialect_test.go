package dflash_test

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// compare drafts the reference's blocks from our own target's captures, so that it also checks which layers
// are read. It returns the worst error in logits, and shows each chain to visit.
func (r *rig) compare(d draft.Drafter, want reference, visit func(block int, chain []draft.Node)) (worst float64) {
	_, states, err := r.model.CallCapturing(want.Tokens, nil, d.Info().Layers)
	require.NoError(r, err)
	text := contract.Text{Tokens: want.Tokens, States: states}
	session, committed := text.Session(r, d, 0), 0
	for i, block := range want.Blocks {
		text.Commit(r, session, committed, block.Anchor)
		committed, r.spy.recording, r.spy.logits = block.Anchor, true, nil
		visit(i, contract.Propose(r, d, text.Request(session, block.Anchor)))

		logits := make([]float32, len(block.Logits)/4)
		_, err := binary.Decode(block.Logits, binary.LittleEndian, logits)
		require.NoError(r, err)
		worst = max(worst, fixture.RelativeError(r.spy.logits, logits))
	}
	return worst
}

func (r *rig) requireExact(d draft.Drafter, want reference) {
	worst := r.compare(d, want, func(block int, chain []draft.Node) {
		require.Len(r, chain, len(want.Blocks[block].Guesses))
		for i, node := range chain {
			assert.Equal(r, want.Blocks[block].Guesses[i], node.Token)
			assert.InEpsilon(r, want.Blocks[block].Chances[i], node.Chance, 1e-3)
		}
	})
	r.Logf("relative error %.1e", worst)
	assert.Less(r, worst, 1e-4)
	assert.Equal(r, 1+len(want.Blocks[0].Guesses), d.Info().Block)
}

func TestDialectsAgreeWithTheirOwnImplementations(t *testing.T) {
	for _, name := range dialects(t) {
		t.Run(name, func(t *testing.T) {
			r, want := newRig(t, models.F32), readReference(t, name)
			for _, target := range []target.Target{r.model, outside{Target: r.model, Head: r.model}} {
				d, err := r.load(filepath.Join("testdata", name), target, want.Options)
				require.NoError(t, err)
				r.requireExact(d, want)
				assert.Empty(t, d.UnknownKeys())
			}
		})
	}
}

func TestGGUFFilesFromLlamaCpp(t *testing.T) {
	for _, name := range []string{"specforge", "deepspec-dspark"} {
		r := newRig(t, models.F32)
		d := r.drafter(name+"/model.gguf", dflash.Options{})
		r.requireExact(d, readReference(t, name))
		assert.Empty(t, d.UnknownKeys())
	}
}

func TestRoundedFormatsStayNearTheReference(t *testing.T) {
	for quant, tolerance := range map[models.Quant]float64{models.BF16: 0.03, models.Q8: 0.15} {
		for _, name := range []string{"zlab", "zlab-dflash2", "speculators", "deepspec"} {
			r, want := newRig(t, quant), readReference(t, name)
			want.Blocks = want.Blocks[1:] // the first has too little text to turn the shortlist off
			var over target.Target = r.model
			if name == "zlab-dflash2" { // So has its window, but an outside head has no shortlist.
				over = outside{Target: r.model, Head: r.model}
			}
			d, err := r.load(filepath.Join("testdata", name), over, want.Options)
			require.NoError(t, err)
			assert.Less(t, r.compare(d, want, func(int, []draft.Node) {}), tolerance, "%s %s", name, quant)
		}
	}
}

func TestLoadsFromAFileSystem(t *testing.T) {
	r := newRig(t, models.F32)
	source, err := models.OpenFS(os.DirFS("testdata/zlab"), "embedded", r.options)
	require.NoError(t, err)
	d, err := dflash.New(source, r.model, dflash.Options{})
	require.NoError(t, err)
	require.NoError(t, source.Close())
	r.requireExact(d, readReference(t, "zlab"))
	assert.Equal(t, "embedded", d.Info().Name)
}

// Published configs spell the same drafter in many ways.
func TestOtherSpellings(t *testing.T) {
	for _, c := range []struct {
		name, dialect string
		edit          func(config object)
	}{
		{"rope_theta at the top", "zlab", func(c object) { c["rope_parameters"], c["rope_theta"] = nil, 300 }},
		{"no num_target_layers", "zlab", func(c object) { delete(c, "num_target_layers") }},
		{"num_target_layers counts the taps", "zlab", func(c object) { c["num_target_layers"], c["target_num_hidden_layers"] = 2, 3 }},
		{"both give the depth", "zlab", func(c object) { c["target_num_hidden_layers"] = 3 }},
		{"causal for is_causal", "zlab-dflash2", func(c object) { c["is_causal"], in(c, "dflash_config")["causal"] = nil, false }},
		{"causal_head for is_causal", "zlab-dflash2", func(c object) { c["is_causal"], in(c, "dflash_config")["causal_head"] = nil, false }},
		{"is_causal wins", "zlab-dflash2", func(c object) { in(c, "dflash_config")["causal"] = true }},
		{"use_swa is bidirectional", "zlab-dflash2", func(c object) { useSWA(c, nil) }},
		{"use_swa over full layers", "zlab-dflash2", func(c object) { useSWA(c, []string{"full_attention", "full_attention"}) }},
		{"use_swa with causal", "specforge", func(c object) { useSWA(c, nil)["causal"] = true }},
		{"use_swa with causal_head", "specforge", func(c object) { useSWA(c, nil)["causal_head"] = true }},
		{"use_swa with sliding_window", "zlab-dflash2", func(c object) {
			delete(useSWA(c, nil), "swa_window_size")
			c["sliding_window"] = 12
		}},
		{"use_swa leaves mixed layers as they are", "zlab-sliding", func(c object) { useSWA(c, c["layer_types"]) }},
		{"swa_window_size alone slides nothing", "zlab", func(c object) { in(c, "dflash_config")["swa_window_size"] = 12 }},
		{"a target's partial rotation", "deepspec", func(c object) {
			c["partial_rotary_factor"], in(c, "rope_parameters")["partial_rotary_factor"] = 0.25, 0.25
		}},
		{"no sample_from_anchor", "speculators-dspark", func(c object) { delete(c, "sample_from_anchor") }},
		{"rotary settings by kind of layer", "speculators", func(c object) {
			layers := in(c, "transformer_layer_config")
			layers["rope_parameters"] = object{"sliding_attention": layers["rope_parameters"], "full_attention": object{"rope_theta": 9}}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, models.F32)
			d, err := r.load(edited(t, c.dialect, c.edit), r.model, dflash.Options{})
			require.NoError(t, err)
			r.requireExact(d, readReference(t, c.dialect))
			assert.Empty(t, d.UnknownKeys())
		})
	}
}

// useSWA moves a window of 12 into dflash_config, which it returns, and leaves a wrong one behind.
func useSWA(c object, layerTypes any) object {
	c["layer_types"], c["use_sliding_window"], c["sliding_window"], c["is_causal"] = layerTypes, false, 7, nil
	own := in(c, "dflash_config")
	own["use_swa"], own["swa_window_size"] = true, 12
	return own
}

func TestUnknownKeysAreListed(t *testing.T) {
	r := newRig(t, models.F32)
	d, err := r.load(edited(t, "zlab", func(c object) {
		c["use_cache"], in(c, "dflash_config")["value_scale"], in(c, "dflash_config")["novelty"] = true, 2, nil
	}), r.model, dflash.Options{})
	require.NoError(t, err)
	assert.Equal(t, []string{"novelty", "value_scale"}, d.UnknownKeys())
}

func TestOldSpeculatorsConfigTellsItsSlotsByItsGuesses(t *testing.T) {
	r := newRig(t, models.F32)
	d, err := r.load(edited(t, "speculators-dspark", func(c object) {
		delete(c, "sample_from_anchor")
		in(c, "speculators_config")["proposal_methods"] = []object{{"speculative_tokens": 4}}
	}), r.model, dflash.Options{})
	require.NoError(t, err)
	assert.Equal(t, 5, d.Info().Block)
}

func TestDefaultTapsAreThoseOfPublishedDrafters(t *testing.T) {
	assert.Equal(t, []int{1, 9, 17, 25, 33}, dflash.DefaultTaps(36, 5))
	assert.Equal(t, []int{1, 8, 15, 22, 29}, dflash.DefaultTaps(32, 5))
	assert.Equal(t, []int{1, 2, 4}, dflash.DefaultTaps(7, 3), "Python rounds 2.5 to 2")
	assert.Equal(t, []int{14}, dflash.DefaultTaps(29, 1))
}

func TestPublished(t *testing.T) {
	for model, want := range map[string]string{
		"Qwen/Qwen3-4B":                       "z-lab/Qwen3-4B-DFlash-b16",
		"qwen/qwen3-8b@refs/pr/1":             "z-lab/Qwen3-8B-DFlash-b16",
		`C:\models\Qwen3.5-4B\`:               "z-lab/Qwen3.5-4B-DFlash",
		"/home/a@b/Qwen3-8B-Q4_K_M.gguf":      "z-lab/Qwen3-8B-DFlash-b16",
		"Meta-Llama-3.1-8B-Instruct.f16":      "z-lab/LLaMA3.1-8B-Instruct-DFlash-UltraChat",
		"meta-llama/Llama-3.1-8B-Instruct":    "z-lab/LLaMA3.1-8B-Instruct-DFlash-UltraChat",
		"Qwen/Qwen3-4B-Instruct-2507":         "",
		"bartowski/Qwen_Qwen3-8B-GGUF":        "z-lab/Qwen3-8B-DFlash-b16",
		"Qwen_Qwen3-8B-Q4_K_M.gguf":           "z-lab/Qwen3-8B-DFlash-b16",
		"Qwen_Qwen3-8B-IQ4_XS.gguf":           "z-lab/Qwen3-8B-DFlash-b16",
		"Qwen/Qwen3.6-27B":                    "z-lab/Qwen3.6-27B-DFlash",
		"bartowski/abliterated_Qwen3-8B-GGUF": "",
		"Qwen/Qwen3-4B-Base":                  "",
		"z-lab/Qwen3-4B-DFlash-b16":           "",
		"":                                    "",
	} {
		name, ok := dflash.Published(model)
		assert.Equal(t, want, name, model)
		assert.Equal(t, want != "", ok, model)
	}
}

// z-lab's drafters for Gemma 4 name no scale, and were trained on that model's scaled embeddings.
func TestADrafterWithoutAScaleTakesItsTargets(t *testing.T) {
	r := newRig(t, models.F32)
	folder := edited(t, "zlab-sliding", func(c object) { delete(in(c, "dflash_config"), "input_embedding_scale") })
	d, err := r.load(folder, outside{r.model, r.model, func(info *target.Info) { info.EmbeddingScale = 2 }}, dflash.Options{})
	require.NoError(t, err)
	r.requireExact(d, readReference(t, "zlab-sliding"))
}
