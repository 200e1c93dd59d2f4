package dflash_test

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

// The drafter is saved as a compiled model whose projections are INT8, with a scale for each 32 weights.
func TestQuantisedSafetensorsStayNearTheReference(t *testing.T) {
	original, err := checkpoint.Open("testdata/zlab")
	require.NoError(t, err)
	defer original.Close()
	tensors := map[string]weight.Tensor{}
	for _, name := range original.Names() {
		tensor, _ := original.Tensor(name)
		if strings.HasSuffix(name, "_proj.weight") || name == "fc.weight" {
			values, err := tensor.Floats()
			require.NoError(t, err)
			levels, scales := make([]byte, len(values)), make([]float32, len(values)/weight.BlockValues)
			weight.SearchingQuantizer(8).Quantize(levels, scales, values)
			for i := range levels {
				levels[i] -= 128
			}
			stored := make([]byte, 4*len(scales))
			weight.PutFloats(stored, scales)
			tensor.Encoding, tensor.Data = weight.I8, bytes.NewReader(levels)
			tensors["_orig_mod."+name+"_scale"] = weight.Tensor{Shape: []int{tensor.Rows(), len(scales) / tensor.Rows()}, Data: bytes.NewReader(stored)}
		}
		tensors["_orig_mod."+name] = tensor
	}
	var file bytes.Buffer
	require.NoError(t, checkpoint.WriteSafetensors(&file, tensors))
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file.Bytes(), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), original.Config, 0o644))

	r, want := newRig(t, models.Stored), readReference(t, "zlab")
	d, err := r.load(dir, r.model, want.Options)
	require.NoError(t, err)
	first := reference{Tokens: want.Tokens, Blocks: want.Blocks[:1]}
	want.Blocks = want.Blocks[1:] // The first has too little text to turn the shortlist off.
	assert.Less(t, r.compare(d, want, func(int, []draft.Node) {}), 0.15)

	// The shortlist of such a drafter is an 8-bit copy of the head's first rows.
	r.compare(d, first, func(int, []draft.Node) {})
	logits := make([]float32, commonTokens)
	_, err = binary.Decode(first.Blocks[0].Logits, binary.LittleEndian, logits)
	require.NoError(t, err)
	require.Less(t, len(r.spy.logits), len(first.Blocks[0].Logits)/4)
	assert.Less(t, fixture.RelativeError(r.spy.logits[:commonTokens], logits), 0.15)
}
