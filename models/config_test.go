package models_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

type tensors map[string]weight.Tensor

func (s tensors) Tensor(name string) (weight.Tensor, bool) { t, ok := s[name]; return t, ok }
func (s tensors) Names() []string                          { return slices.Sorted(maps.Keys(s)) }
func (s tensors) Close() error                             { return nil }

// A variant is a fixture whose config and tensors a test may change.
type variant struct {
	source  load.Source
	config  map[string]any
	tensors tensors
}

func variantOf(t *testing.T, name string) *variant {
	device, err := cpu.New(oneThread)
	require.NoError(t, err)
	source, err := models.Open(fixture.Dir(name), models.Options{Device: device, Quant: models.F32})
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = source.Close(), device.Close() })
	v := &variant{source: load.SourceOf(source), tensors: tensors{}}
	require.NoError(t, json.Unmarshal(v.source.Config, &v.config))
	for _, name := range v.source.Tensors.Names() {
		v.tensors[name], _ = v.source.Tensors.Tensor(name)
	}
	return v
}

func (v *variant) load() (_ family.Model, err error) {
	source := v.source
	source.Tensors = v.tensors
	if source.Config, err = json.Marshal(v.config); err != nil {
		return nil, err
	}
	return family.Load(opaque.New[models.Source](source))
}

func (v *variant) logits(t *testing.T, tokens []int32) []float32 {
	model, err := v.load()
	require.NoError(t, err)
	defer model.Close()
	return logitsOf(t, model, tokens)
}

const embedding, head = "model.embed_tokens.weight", "lm_head.weight"

func TestWhatTransformersReadsAlikeGivesItsLogits(t *testing.T) {
	for name, change := range map[string]func(*variant){
		"qwen35moe": func(v *variant) { v.config["norm_topk_prob"] = false },
		"qwen35-vl": func(v *variant) { v.config["text_config"].(map[string]any)["tie_word_embeddings"] = false },
		"mistral":   func(v *variant) { v.tensors[head] = v.tensors[embedding]; delete(v.tensors, embedding) },
	} {
		v, want := variantOf(t, name), fixture.Expected(t, name)
		change(v)
		require.Less(t, fixture.RelativeError(v.logits(t, want.Tokens), want.Logits), 1e-4, name)
	}
}

func TestMistralSlidesOnlyTheLayersThatItLists(t *testing.T) {
	v, want := variantOf(t, "mistral"), fixture.Expected(t, "mistral")
	v.config["layer_types"] = slices.Repeat([]string{"sliding_attention"}, 3)
	require.Less(t, fixture.RelativeError(v.logits(t, want.Tokens), want.Logits), 1e-4)

	v.config["layer_types"] = slices.Repeat([]string{"full_attention"}, 3)
	full := v.logits(t, want.Tokens)
	v.config["layer_types"], v.config["sliding_window"] = nil, nil
	require.True(t, slices.Equal(v.logits(t, want.Tokens), full))
}

func TestAnAbsentWindowIsTheDefaultButANullOneIsNone(t *testing.T) {
	v := variantOf(t, "mistral")
	slides := func() bool {
		model, err := v.load()
		require.NoError(t, err)
		parts, _ := nn.PartsOf(model)
		return !parts.Rewinds
	}
	v.config["sliding_window"] = nil
	require.False(t, slides())
	delete(v.config, "sliding_window")
	require.True(t, slides())
}

func TestATiedHeadThatDiffersInOneRowIsUsed(t *testing.T) {
	const token = 100
	v := variantOf(t, "mistral")
	own := v.tensors[embedding]
	rows := make([]byte, own.Rows()*own.RowBytes())
	require.NoError(t, own.ReadRows(rows, 0))
	clear(rows[token*own.RowBytes():][:own.RowBytes()])
	own.Data = bytes.NewReader(rows)
	v.tensors[head] = own
	require.Zero(t, v.logits(t, []int32{1})[token])
}

func TestEveryMissingTensorIsNamed(t *testing.T) {
	for _, name := range []string{"qwen2", "qwen3moe", "qwen35moe"} {
		v := variantOf(t, name)
		for _, missing := range v.tensors.Names() {
			kept := v.tensors[missing]
			delete(v.tensors, missing)
			_, err := v.load()
			require.ErrorContains(t, err, "is missing", missing)
			v.tensors[missing] = kept
		}
	}
}

func TestAnOddValueOfAnyKeyIsRefusedOrRuns(t *testing.T) {
	for _, name := range []string{"llama3", "mistral", "qwen3-yarn", "qwen3moe-fused", "qwen35moe"} {
		v := variantOf(t, name)
		for key, kept := range v.config {
			for _, v.config[key] = range []any{nil, -1, 0, 1, 1<<63 - 1, []any{}, map[string]any{}} {
				model, err := v.load()
				if err != nil {
					continue
				}
				sequence, err := model.NewSequence()
				require.NoError(t, err)
				rows := []target.Row{{Sequence: sequence, Parent: target.NoParent}}
				_, err = model.Forward(t.Context(), target.Pass{Rows: rows, Logits: []int{0}})
				require.NoError(t, err, "%s: %s is %v", name, key, v.config[key])
				sequence.Close()
				require.NoError(t, model.Close())
			}
			v.config[key] = kept
		}
	}
}
