package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"maps"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
)

// A Sample is a fixture, cut to its first layer, as llama.cpp's tools store it. tools/reference/gguf_samples.py writes them.
type Sample struct {
	Fixture, Path string
	Tolerance     float64 // of a weight, relative to the largest
}

func Samples() []Sample {
	return []Sample{
		{"llama", "testdata/llama.gguf", 1.0 / 200},
		{"llama3", "testdata/llama3-00001-of-00002.gguf", 1.0 / 7},
		{"llama-odd", "testdata/llama-odd.gguf", 1.0 / 2000},
		{"qwen2", "testdata/qwen2.gguf", 1.0 / 14},
		{"qwen3-yarn", "testdata/qwen3-yarn.gguf", 1.0 / 15},
		{"qwen3moe", "testdata/qwen3moe.gguf", 1.0 / 30},
	}
}

func TestGGUFGivesBackTheCheckpointItWasMadeFrom(t *testing.T) {
	for _, sample := range Samples() {
		t.Run(sample.Fixture, func(t *testing.T) {
			converted, original := open(t, sample.Path), open(t, fixture.Dir(sample.Fixture))
			maps.DeleteFunc(original.tensors, func(name string, _ weight.Tensor) bool {
				return strings.Contains(name, ".layers.") && !strings.Contains(name, ".layers.0.")
			})
			require.Equal(t, original.Names(), converted.Names())
			for name, tensor := range original.tensors {
				require.Equal(t, tensor.Shape, converted.tensors[name].Shape, name)
				assert.Less(t, fixture.RelativeError(floats(t, converted, name), floats(t, original, name)), sample.Tolerance, name)
			}
			assert.Subset(t, converted.EndTokens, original.EndTokens)
		})
	}
}

func TestGGUFKeepsTheTokenizerAndChatTemplate(t *testing.T) {
	const text = "<|im_start|>the  user's cafe\u0301 in 2021 2022222,\n\n 世界 🙂\x00<|im_end|> "
	for _, sample := range Samples() {
		got, gotChat, err := open(t, sample.Path).Tokenizer()
		require.NoError(t, err)
		want, wantChat, err := open(t, fixture.Dir(sample.Fixture)).Tokenizer()
		require.NoError(t, err)
		ids := want.Encode(text, true)
		assert.Equal(t, ids, got.Encode(text, true), sample.Fixture)
		assert.Equal(t, want.Decode(ids, true), got.Decode(ids, true), sample.Fixture)
		assert.Contains(t, gotChat.Template, "add_generation_prompt")
		assert.Equal(t, wantChat, gotChat, sample.Fixture)
	}
}

type drafterSample struct {
	Config  map[string]any
	Tensors map[string]struct {
		Type  string
		Shape []int
		CRC32 uint32
	}
}

func openDrafter(t *testing.T) (c *Checkpoint, want drafterSample) {
	require.NoError(t, json.Unmarshal(read(t, "testdata", "dflash.json"), &want))
	return open(t, filepath.Join("testdata", "dflash.gguf")), want
}

func TestEveryTypeDecodesToTheBitsOfTheGGUFPackage(t *testing.T) {
	c, want := openDrafter(t)
	require.Len(t, c.Names(), len(want.Tensors))
	types := map[string]bool{"I64": true} // no weight's
	for name, tensor := range want.Tensors {
		values, err := binary.Append(nil, binary.LittleEndian, floats(t, c, name))
		require.NoError(t, err)
		assert.Equal(t, tensor.CRC32, crc32.ChecksumIEEE(values), "%s in %s", name, tensor.Type)
		assert.Equal(t, tensor.Shape, c.tensors[name].Shape)
		types[tensor.Type] = true
	}
	for _, encoding := range ggufEncodings {
		assert.True(t, types[encoding.String()] || encoding.BlockSize() > 1, "%v is in neither this sample nor types.gguf", encoding)
	}
}

func TestGGUFGivesBackADraftersConfig(t *testing.T) {
	c, want := openDrafter(t)
	var got map[string]any
	require.NoError(t, json.Unmarshal(c.Config, &got))
	for key, value := range want.Config {
		assert.Equal(t, value, got[key], key)
	}
}

func TestReorderedRowsReadAlikeInAnyPieces(t *testing.T) {
	tensor, _ := open(t, "testdata/llama.gguf").Tensor("model.layers.0.self_attn.q_proj.weight")
	whole := make([]byte, tensor.Rows()*tensor.RowBytes())
	require.NoError(t, tensor.ReadRows(whole, 0))
	for offset := 0; offset < len(whole); offset += 37 {
		piece := make([]byte, 301)
		n, err := tensor.Data.ReadAt(piece, int64(offset))
		require.Equal(t, whole[offset:min(offset+len(piece), len(whole))], piece[:n])
		require.Equal(t, n < len(piece), err != nil)
	}
}

func TestReadingKeepsNoCopyOfTheWeights(t *testing.T) {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	for _, path := range []string{fixture.Dir("llama-odd"), "testdata/llama-odd.gguf"} {
		c := open(t, path)
		stored := 0
		for name, tensor := range c.tensors {
			floats(t, c, name)
			stored += tensor.Rows() * tensor.RowBytes()
		}
		held := heap()
		c.tensors, c.stored = nil, nil
		assert.Less(t, held-heap(), stored/4, path)
	}
}
