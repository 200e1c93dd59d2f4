package stepwise_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/draft/stepwise"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func TestDialectsAgreeWithTheirOwnImplementations(t *testing.T) {
	for _, name := range dialects(t) {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, name, models.F32)
			converted, _ := filepath.Glob(filepath.Join(r.dir(), "*.gguf"))
			for _, path := range append(converted, r.dir()) {
				for _, target := range []target.Target{r.model, outside{Model: r.model}} {
					d, err := r.load(path, target, stepwise.Options{})
					require.NoError(t, err)
					worst := r.worstError(d)
					t.Logf("%s: relative error %.1e", path, worst)
					assert.Less(t, worst, 1e-4, path)
				}
			}
		})
	}
}

func TestRoundedFormatsStayNearTheReference(t *testing.T) {
	for quant, tolerance := range map[models.Quant]float64{models.BF16: 0.05, models.Q8: 0.2} {
		for _, name := range []string{"safeailab", "deepspec", "mtp"} {
			r := newRig(t, name, quant)
			assert.Less(t, r.worstError(r.drafter()), tolerance, "%s %s", name, quant)
		}
	}
}

func TestATreeOf60IsSafeAILabsOwn(t *testing.T) {
	r := newRig(t, "safeailab", models.F32)
	d := r.drafter()
	text, deepest := r.text(d), 0
	for _, block := range r.Blocks {
		request := text.Request(text.Session(t, d, block.Anchor), block.Anchor)
		request.Guesses, request.Depth, request.Branch = 59, 59, true
		assert.ElementsMatch(t, block.Tree, paths(contract.Propose(t, d, request)))
		for _, path := range block.Tree {
			deepest = max(deepest, len(path))
		}
	}
	assert.Equal(t, 8, deepest)
}

func TestOtherSpellingsAndTheirNotes(t *testing.T) {
	const ids = "eagle_aux_hidden_state_layer_ids"
	for _, c := range []struct {
		name, dialect string
		edit          func(object)
		layers        []int
		note          string
	}{
		{"as it is", "specforge", func(object) {}, nil, "layers 1,0,2 rather than reading the target's layers 0,-1,1, which is usual"},
		{"inputs, of which one is no layer", "specforge", func(c object) { c["eagle_config"] = object{ids: []int{2, 1, 3}} }, nil, ""},
		{"ids at the top", "safeailab", func(c object) { c[ids] = []int{2, 1, 0} }, nil, "layers 1,0,-1 rather than"},
		{"overridden", "specforge", func(c object) { c["eagle_config"] = object{ids: []int{1, 1, 1}} }, []int{1, 0, 2}, ""},
		{"no ids", "safeailab", func(c object) { c["eagle_config"] = object{"use_aux_hidden_state": true} }, nil, ""},
		{"the target's layer types", "safeailab", func(c object) { c["layer_types"] = []string{"sliding_attention", "x"} }, nil, ""},
		{"another class's norm_output", "safeailab", func(c object) { c["norm_output"] = false }, nil, "norming the head's input, as vLLM does rather"},
		{"no norm_before_residual", "speculators-3.1", func(c object) { delete(c, "norm_before_residual") }, nil, "taking it as false rather"},
		{"the target's count of layers", "safeailab", func(c object) { c["num_hidden_layers"] = 80 }, nil, ""},
		{"the head's norm alone", "specforge-3.1", func(c object) { c["architectures"], c["specdec_norm_output"] = nil, "head" }, nil, ""},
		{"no final norm", "specforge-raw", func(c object) { c["architectures"], c["specdec_norm_output"] = nil, "none" }, nil, ""},
		{"a normed state", "speculators-3.1", func(c object) { c["norm_output"], c["specdec_norm_output"] = false, "both" }, nil, ""},
		{"the way to override", "specforge-3.1", func(object) {}, nil, `"specdec_norm_output": "head" or "both"`},
		{"a multimodal model", "mtp", func(c object) {
			text := object{}
			for key, value := range c {
				text[key] = value
				delete(c, key)
			}
			c["model_type"], c["text_config"] = "qwen3_5", text
		}, nil, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, c.dialect, models.F32)
			d, err := r.load(r.edited(c.edit), r.model, stepwise.Options{Layers: c.layers})
			require.NoError(t, err)
			assert.Less(t, r.worstError(d), 1e-4)
			if c.note == "" {
				assert.Empty(t, d.Notes())
			} else {
				require.Len(t, d.Notes(), 1)
				assert.Contains(t, d.Notes()[0], c.note)
			}
		})
	}
}

func TestTensorsMayStandUnderModel(t *testing.T) {
	for _, name := range []string{"speculators-3.1", "deepspec"} {
		r := newRig(t, name, models.F32)
		files, err := checkpoint.Open(r.dir())
		require.NoError(t, err)
		defer files.Close()
		tensors := map[string]weight.Tensor{}
		for _, name := range files.Names() {
			moved := name
			if !slices.Contains([]string{"lm_head.weight", "d2t"}, name) {
				moved = "model." + name
			}
			if name != "t2d" {
				tensors[moved], _ = files.Tensor(name)
			}
		}
		var saved bytes.Buffer
		require.NoError(t, checkpoint.WriteSafetensors(&saved, tensors))
		dir := r.edited(func(object) {})
		require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), saved.Bytes(), 0o600))
		d, err := r.load(dir, r.model, stepwise.Options{})
		require.NoError(t, err)
		assert.Less(t, r.worstError(d), 1e-4, name)
	}
}

func TestWhatDoesNotFitIsRefusedWithTheReason(t *testing.T) {
	for _, c := range []struct {
		dialect, cause string
		set            object
		change         func(*target.Info)
		options        stepwise.Options
	}{
		{dialect: "safeailab", cause: "states of size 64, and the target's have 128", change: func(i *target.Info) { i.Hidden = 128 }},
		{dialect: "safeailab", cause: "tokenizers differ", change: func(i *target.Info) { i.Vocabulary = 5000 }},
		{dialect: "safeailab", cause: "target has layers 0 to 1", change: func(i *target.Info) { i.Layers = 2 }},
		{dialect: "deepspec", cause: "target of 3 layers", change: func(i *target.Info) { i.Layers = 4 }},
		{dialect: "mtp", cause: "follows 4 layers", change: func(i *target.Info) { i.Layers = 5 }},
		{dialect: "safeailab", cause: "no EAGLE-3 drafter", set: object{"draft_vocab_size": nil}},
		{dialect: "safeailab", cause: "draft_vocab_size", set: object{"draft_vocab_size": 301}},
		{dialect: "safeailab", cause: "d2t has shape", set: object{"draft_vocab_size": 41}},
		{dialect: "safeailab", cause: "input_norm.weight is missing", set: object{"norm_before_fc": true}},
		{dialect: "safeailab", cause: "use_aux_hidden_state", set: object{"eagle_config": object{"use_aux_hidden_state": false}}},
		{dialect: "safeailab", cause: "eagle_config holds an unexpected number", set: object{"eagle_config": 3}},
		{dialect: "safeailab", cause: "must be head, both or none", set: object{"specdec_norm_output": "true"}},
		{dialect: "safeailab", cause: "logit_scale is 0.5", set: object{"logit_scale": 0.5}},
		{dialect: "speculators", cause: "exclude each other", set: object{"fc_norm": true}},
		{dialect: "speculators", cause: "input_norm.weight is unused", set: object{"norm_before_fc": false}},
		{dialect: "speculators", cause: `"peagle", not eagle3`, set: object{"speculators_model_type": "peagle"}},
		{dialect: "deepspec", cause: "from 1 to 64", set: object{"target_layer_ids": []int{}}},
		{dialect: "mtp", cause: "only 1 is supported", set: object{"mtp_num_hidden_layers": 2}},
		{dialect: "safeailab", cause: "but 2 are given", options: stepwise.Options{Layers: []int{0, 1}}},
		{dialect: "safeailab", cause: "layers 0,1,3, and the target has", options: stepwise.Options{Layers: []int{0, 1, 3}}},
		{dialect: "mtp", cause: "cannot be set", options: stepwise.Options{Layers: []int{0}}},
		{dialect: "mtp", cause: "from 2 to 32", options: stepwise.Options{Block: 1}},
	} {
		r := newRig(t, c.dialect, models.F32)
		_, err := r.load(r.edited(func(config object) {
			for key, value := range c.set {
				config[key] = value
			}
		}), outside{r.model, c.change}, c.options)
		assert.ErrorContains(t, err, c.cause)
	}
}

func TestACheckpointWithoutTheHeadSaysSo(t *testing.T) {
	r := newRig(t, "mtp", models.F32)
	for _, name := range []string{"qwen35", "qwen35-vl", "qwen3"} {
		_, err := r.load(fixture.Dir(name), r.model, stepwise.Options{})
		assert.ErrorIs(t, err, stepwise.ErrNoMTP)
	}
}
