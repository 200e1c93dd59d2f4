package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

// A hybrid describes the model that tools/reference/gguf_hybrids.py gave to llama.cpp's converter.
type hybrid struct {
	load.Tensors
	Config map[string]any
	Shapes map[string][]int
	Tokens []int32
	Logits []float32 // from transformers, after the last token
}

// Tensor has the original's numbers.
func (h hybrid) Tensor(name string) (weight.Tensor, bool) {
	shape, ok := h.Shapes[name]
	t := weight.Tensor{Name: name, Shape: shape}
	values := make([]float32, t.Rows()*t.Cols())
	for i := range values {
		values[i] = float32(crc32.ChecksumIEEE(fmt.Appendf(nil, "%d %s", i*i, name))%1021)/2048 - 0.25
	}
	stored := make([]byte, 4*len(values))
	weight.PutFloats(stored, values)
	t.Data = bytes.NewReader(stored)
	return t, ok
}

func forEachHybrid(t *testing.T, check func(t *testing.T, path string, original hybrid)) {
	for _, name := range []string{"qwen35", "qwen35moe"} {
		t.Run(name, func(t *testing.T) {
			var original hybrid
			text, err := os.ReadFile("testdata/" + name + ".json")
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(text, &original))
			check(t, "testdata/"+name+".gguf", original)
		})
	}
}

func TestHybridGGUFGivesBackItsTensorsAndMultiTokenHead(t *testing.T) {
	forEachHybrid(t, func(t *testing.T, path string, original hybrid) {
		converted := openSource(t, path, models.F32).Tensors
		require.Equal(t, slices.Sorted(maps.Keys(original.Shapes)), converted.Names())
		for _, name := range converted.Names() {
			got, _ := converted.Tensor(name)
			want, _ := original.Tensor(name)
			require.Equal(t, want.Shape, got.Shape, name)
			gotValues, err := got.Floats()
			require.NoError(t, err)
			wantValues, _ := want.Floats()
			tolerance := 1.0 / 7
			if got.Encoding == weight.F32 {
				tolerance = 1e-6
			}
			assert.Less(t, fixture.RelativeError(gotValues, wantValues), tolerance, name)
		}
	})
}

func TestConfigFromHybridGGUFComputesWhatTransformersDoes(t *testing.T) {
	forEachHybrid(t, func(t *testing.T, path string, original hybrid) {
		source := openSource(t, path, models.F32)
		var config map[string]any
		require.NoError(t, json.Unmarshal(source.Config, &config))
		assert.Subset(t, config, original.Config)
		original.Tensors = source.Tensors
		source.Tensors = original
		assert.Less(t, fixture.RelativeError(lastLogits(t, source, original.Tokens), original.Logits), 1e-4)
	})
}

func TestHybridGGUFAsStoredIsNearItsDecodedWeights(t *testing.T) {
	forEachHybrid(t, func(t *testing.T, path string, original hybrid) {
		stored := lastLogits(t, openSource(t, path, models.Stored), original.Tokens)
		assert.Less(t, fixture.RelativeError(stored, lastLogits(t, openSource(t, path, models.F32), original.Tokens)), 0.05)
	})
}

func TestReorderedColumnsKeepTheirLevels(t *testing.T) {
	out, _ := openSource(t, "testdata/qwen35.gguf", models.Stored).Tensors.Tensor("model.layers.0.linear_attn.out_proj.weight")
	assert.Equal(t, weight.Q4K.Unpacked(), out.Encoding)
}
