package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

// tools/reference/quantised.py writes the models.
func TestQuantisedFoldersComputeWhatTheirToolsDo(t *testing.T) {
	for _, name := range []string{"gptq-llama", "mlx-qwen35moe"} {
		var want struct {
			Tokens []int32
			Logits []float32
		}
		dir := filepath.Join("..", "quantised", "testdata", name)
		text, err := os.ReadFile(filepath.Join(dir, "expected.json"))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &want))
		assert.Less(t, fixture.RelativeError(lastLogits(t, openSource(t, dir, models.F32), want.Tokens), want.Logits), 1e-4, name)
		assert.Less(t, fixture.RelativeError(lastLogits(t, openSource(t, dir, models.Stored), want.Tokens), want.Logits), 0.05, name)
	}
}

// rewritten copies a folder with its tensors changed.
func rewritten(t *testing.T, from string, change func(weight.Tensor) []weight.Tensor) string {
	source, dir, tensors := openSource(t, from, models.F32), t.TempDir(), map[string]weight.Tensor{}
	for _, name := range source.Tensors.Names() {
		old, _ := source.Tensors.Tensor(name)
		for _, changed := range change(old) {
			tensors[changed.Name] = changed
		}
	}
	var file bytes.Buffer
	require.NoError(t, checkpoint.WriteSafetensors(&file, tensors))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file.Bytes(), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), source.Config, 0o644))
	return dir
}

func TestNamesLoseWhatWrappersAdded(t *testing.T) {
	before := func(prefix string) func(string) string { return func(name string) string { return prefix + name } }
	for _, from := range []string{fixture.Dir("llama"), fixture.Dir("qwen3moe"), fixture.Dir("qwen35-vl"), "../../draft/dflash/testdata/zlab"} {
		want := openSource(t, from, models.F32).Tensors.(*checkpoint.Checkpoint)
		wantDigest, err := want.Digest()
		require.NoError(t, err)
		for _, wrap := range []func(string) string{
			before("_orig_mod."), before("module."), before("module._orig_mod."), before("_forward_module.student."), before("draft_model."),
			func(name string) string {
				if strings.Contains(from, "dflash") {
					return name // Its names would be those of a target.
				}
				return "base_model.model." + strings.Replace(name, "_proj.", "_proj.base_layer.", 1)
			},
			strings.NewReplacer(".language_model.", ".language_model.language_model.language_model.", ".visual.", ".language_model.visual.").Replace,
			strings.NewReplacer(".mlp.", "._fsdp_wrapped_module._checkpoint_wrapped_module.mlp.", "layers.0.", "layers.0._orig_mod.").Replace,
		} {
			dir := rewritten(t, from, func(tensor weight.Tensor) []weight.Tensor {
				tensor.Name = wrap(tensor.Name)
				return []weight.Tensor{tensor}
			})
			got := openSource(t, dir, models.F32).Tensors.(*checkpoint.Checkpoint)
			require.Equal(t, want.Names(), got.Names(), wrap("x"))
			got.EndTokens = want.EndTokens
			digest, err := got.Digest()
			require.NoError(t, err)
			assert.Equal(t, wantDigest, digest)
		}
	}
}

func TestAnUnusedBiasIsRefusedUnlessItIsZero(t *testing.T) {
	dir := rewritten(t, "../quantised/testdata/gptq-llama", func(tensor weight.Tensor) []weight.Tensor {
		if strings.HasSuffix(tensor.Name, "up_proj.bias") {
			tensor = tensor.Mapped(weight.F32, func(float32) float32 { return 0.01 })
		}
		return []weight.Tensor{tensor}
	})
	_, err := family.Load(opaque.New[models.Source](openSource(t, dir, models.Stored)))
	assert.ErrorContains(t, err, "up_proj.bias is unused")
}
