package quantised_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/internal/weight/weighttest"
)

// A sample is one matrix as its own tool stores and decodes it. tools/reference/quantised.py writes them.
type sample struct {
	Config json.RawMessage
	Shape  []int
	CRC32  uint32
	file   []byte
}

func samples(tb testing.TB) (all map[string]*sample) {
	text, err := os.ReadFile("testdata/expected.json")
	require.NoError(tb, err)
	require.NoError(tb, json.Unmarshal(text, &all))
	for name, s := range all {
		s.file, err = os.ReadFile("testdata/" + name + ".safetensors")
		require.NoError(tb, err)
	}
	return all
}

func (s sample) open() (*checkpoint.Checkpoint, error) {
	return checkpoint.OpenFS(fstest.MapFS{"config.json": {Data: s.Config}, "model.safetensors": {Data: s.file}}, "sample")
}

func (s sample) matrix(tb testing.TB) weight.Tensor {
	c, err := s.open()
	require.NoError(tb, err)
	require.Equal(tb, []string{"layer.weight"}, slices.DeleteFunc(c.Names(), func(name string) bool { return name == "layer.bias" }))
	t, _ := c.Tensor("layer.weight")
	return t
}

// with changes the config, or the header to one of the same length.
func (s sample) with(tb testing.TB, old, replacement string) sample {
	require.Contains(tb, string(s.Config)+string(s.file), old)
	s.Config = bytes.Replace(s.Config, []byte(old), []byte(replacement), 1)
	s.file = bytes.Replace(s.file, []byte(old), []byte(replacement), 1)
	return s
}

func floats(tb testing.TB, t weight.Tensor) []float32 {
	values, err := t.Floats()
	require.NoError(tb, err)
	return values
}

func TestEveryLayoutDecodesToTheBitsOfItsOwnTool(t *testing.T) {
	for name, s := range samples(t) {
		t.Run(name, func(t *testing.T) {
			m := s.matrix(t)
			require.Equal(t, s.Shape, m.Shape)
			require.Equal(t, s.CRC32, weighttest.Checksum(floats(t, m)))
			var pieces []float32
			for first := 0; first < m.Rows(); first += 5 {
				pieces = append(pieces, floats(t, m.Slice(first, min(5, m.Rows()-first)))...)
			}
			assert.Equal(t, s.CRC32, weighttest.Checksum(pieces), "read a few rows at a time")
		})
	}
}

func TestLevelsAreKeptInTheSmallestEncoding(t *testing.T) {
	all := samples(t)
	for e, names := range map[weight.Encoding]string{
		weight.FP8:      "ct-fp8-tensor ct-fp8-channel ct-fp8-block ct-mxfp8 fp8 mlx-mxfp8",
		weight.FP4:      "ct-nvfp4 ct-mxfp4 modelopt mxfp4 mlx-mxfp4 mlx-nvfp4",
		weight.Int8:     "ct-int8 ct-w8 gptq-8",
		weight.Int4:     "ct-w4 gptq auto-round auto-round-gptq",
		weight.Int4Min:  "ct-w4-asymmetric ct-w3 awq gptq-3 mlx-2 mlx-3 mlx-4",
		weight.Int5Min:  "mlx-5",
		weight.Int6Min:  "mlx-6",
		weight.Int8Min:  "mlx-8",
		weight.Expanded: "ct-w4-16 gptq-desc-act",
	} {
		for name := range strings.FieldsSeq(names) {
			assert.Equal(t, e, all[name].matrix(t).Encoding, name)
			delete(all, name)
		}
	}
	assert.Empty(t, slices.Collect(maps.Keys(all)))
}

func TestScatteredGroupsAreAlsoSorted(t *testing.T) {
	m := samples(t)["gptq-desc-act"].matrix(t)
	require.NotNil(t, m.Sorted)
	assert.Equal(t, weight.Int4Min, m.Sorted.Encoding)
	want := floats(t, m)
	for i, value := range floats(t, m.Sorted.Tensor) {
		column := i % m.Cols()
		require.Equal(t, want[i-column+int(m.Sorted.Order[column])], value)
	}
}

func TestGPTQIsSymmetricOnlyIfItsZerosAre(t *testing.T) {
	s := samples(t)["gptq-3"]
	assert.Equal(t, s.CRC32, weighttest.Checksum(floats(t, s.with(t, `"sym": false`, `"sym": true`).matrix(t))))
}

func TestSecondVersionOfGPTQStoresZerosAsTheyAre(t *testing.T) {
	s := samples(t)["auto-round"]
	s.Config = []byte(`{"quantization_config": {"quant_method": "gptq", "checkpoint_format": "gptq_v2", "sym": false}}`)
	assert.Equal(t, s.CRC32, weighttest.Checksum(floats(t, s.matrix(t))))
}

// Qwen3.5-27B-GPTQ-Int4 has zeros of 8 and names the first version.
func TestSymmetricZerosOverruleTheVersionOfGPTQ(t *testing.T) {
	for name, version := range map[string]string{"auto-round": "gptq", "gptq": "gptq_v2"} {
		s := samples(t)[name]
		s.Config = []byte(`{"quantization_config": {"quant_method": "gptq", "checkpoint_format": "` + version + `", "sym": true}}`)
		assert.Equal(t, s.CRC32, weighttest.Checksum(floats(t, s.matrix(t))), name)
		assert.Equal(t, weight.Int4, s.matrix(t).Encoding)
	}
}

func TestWhatCannotBeDecodedIsRefusedByName(t *testing.T) {
	all := samples(t)
	for cause, s := range map[string]sample{
		`quant_method "bitsandbytes"`:   all["awq"].with(t, `"awq"`, `"bitsandbytes"`),
		`the layout "gemv" of awq`:      all["awq"].with(t, `"gemm"`, `"GEMV"`),
		`the layout "marlin" of gptq`:   all["gptq"].with(t, `"sym"`, `"checkpoint_format": "marlin", "sym"`),
		`the layout "marlin-24"`:        all["ct-w4"].with(t, `"pack-quantized"`, `"marlin-24"`),
		"rotates activations":           all["ct-w4"].with(t, `"transform_config": {}`, `"transform_config": {"config_groups": {"r": {"apply": [{"location": "input"}]}}}`),
		"quant_method is awq or gptq":   all["gptq"].with(t, "quantization_config", "nothing"),
		"parts that do not fit":         all["gptq"].with(t, `"gptq"`, `"awq"`),
		"lacks layer.qzeros":            all["awq"].with(t, "qzeros", "qzeroX"),
		"is F8_E4M3, but has no scales": all["fp8"].with(t, "scale_inv", "scale_inX"),
		"such as layer.weight_scale":    all["ct-fp8-block"].with(t, "[128, 128]", "[64, 64]"),
		"bits and group_size of MLX":    all["mlx-4"].with(t, `"quantization"`, `"nothing"`),
		"numbers of 8 bits":             all["mlx-4"].with(t, `"bits": 4`, `"bits": 8`),
		`"auto_round mx_fp" of auto`:    all["auto-round"].with(t, `"int"`, `"mx_fp"`),
		"config rotates activations":    all["gptq"].with(t, `"sym"`, `"rotation": "hadamard", "sym"`),
		"adds an adapter":               all["gptq"].with(t, `"sym"`, `"rotation": null, "adapter": {"name": "lora"}, "sym"`),
		`quant_algo "NVFP4_AWQ"`:        all["modelopt"].with(t, `"NVFP4"`, `"NVFP4_AWQ"`),
		"lacks layer.weight_scale_2":    all["modelopt"].with(t, "scale_2", "scale_X"),
		"lacks layer.weight_global":     all["ct-nvfp4"].with(t, "weight_global", "weight_globaX"),
		"lacks layer.weight_zero_point": all["ct-w4-asymmetric"].with(t, "weight_zero_point", "input_zero_pointX"),
		"other bits than config_groups": all["ct-w8"].with(t, `"num_bits": 8`, `"num_bits": 7`),
		"layer.weight_scale_inv in I32": all["fp8"].with(t, `"F32"`, `"I32"`),
		"layer.weight in F8_E5M2":       all["fp8"].with(t, "F8_E4M3", "F8_E5M2"),
	} {
		_, err := s.open()
		assert.ErrorContains(t, err, cause)
	}
}

func FuzzJoin(f *testing.F) {
	for _, s := range samples(f) {
		f.Add([]byte(s.Config), s.file)
	}
	f.Fuzz(func(t *testing.T, config, file []byte) {
		c, err := sample{Config: config, file: file}.open()
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		for _, name := range c.Names() {
			m, _ := c.Tensor(name)
			require.LessOrEqual(t, m.Rows()*m.Cols(), 8*len(file))
			if _, err := m.Floats(); err != nil {
				require.ErrorContains(t, err, "is not symmetric")
			}
		}
	})
}
