package quantised

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/weight"
)

func filled(name string, e weight.Encoding, fill byte, shape ...int) weight.Tensor {
	t := weight.Tensor{Name: name, Encoding: e, Shape: shape}
	t.Data = bytes.NewReader(bytes.Repeat([]byte{fill}, t.Rows()*t.RowBytes()))
	return t
}

// counting holds 1, 2, 3 and so on.
func counting(name string, shape ...int) weight.Tensor {
	t := weight.Tensor{Name: name, Shape: shape}
	stored := make([]byte, t.Rows()*t.RowBytes())
	for i := range len(stored) / 4 {
		weight.PutFloats(stored[4*i:], []float32{float32(i + 1)})
	}
	t.Data = bytes.NewReader(stored)
	return t
}

func set(tensors ...weight.Tensor) Tensors {
	all := Tensors{}
	for _, t := range tensors {
		all[t.Name] = t
	}
	return all
}

func TestEachScaleCoversItsOwnWeights(t *testing.T) {
	const one = 0x38 // in E4M3
	for name, c := range map[string]struct {
		weights, scales []int
		want            []float32
	}{
		"a scalar":                 {[]int{2, 2}, nil, []float32{1, 1, 1, 1}},
		"a list of channels":       {[]int{2, 2}, []int{2}, []float32{1, 1, 2, 2}},
		"blocks that are cut":      {[]int{4, 4}, []int{2, 2}, []float32{1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 2, 3, 3, 3, 4}},
		"ModelOpt's blocks":        {[]int{4, 1}, []int{2, 1, 1, 1}, []float32{1, 1, 1, 2}},
		"one for each expert":      {[]int{2, 2, 1}, []int{2}, []float32{1, 1, 2, 2}},
		"one for all experts":      {[]int{2, 2, 1}, []int{1}, []float32{1, 1, 1, 1}},
		"each expert's own blocks": {[]int{2, 4, 1}, []int{2, 2, 1}, []float32{1, 1, 1, 2, 3, 3, 3, 4}},
	} {
		joined, err := (&Config{Block: []int{3, 3}}).Join(set(filled("w", weight.E4M3, one, c.weights...), counting("w_scale_inv", c.scales...)))
		require.NoError(t, err, name)
		got, err := joined["w"].Floats()
		require.NoError(t, err)
		assert.Equal(t, c.want, got, name)
	}
}

func TestOnlyScalesOfActivationsAreLeftOut(t *testing.T) {
	kept, all := []string{"a.k_proj.bias", "a.per_expert_scale", "a.per_layer_input_scale", "a.q_proj.pre_quant_scale"}, Tensors{}
	for _, name := range append([]string{
		"a.k_scale", "a.kv_scale", "a.k_proj.k_scale", "a.v_proj.v_bias", "a.v_zero_point", "a.q_proj.input_global_scale",
		"a.experts.down_proj_input_scale", "a.experts.down_proj_activation_scale",
	}, kept...) {
		all[name] = counting(name, 1)
	}
	joined, err := (&Config{Method: "modelopt"}).Join(all)
	require.NoError(t, err)
	assert.Equal(t, kept, slices.Sorted(maps.Keys(joined)))
}

// Parts of any shapes are refused or can be read. Changing bytes seldom gives a fuzzer a sound file with other shapes.
func TestPartsOfAnyShapesAreRefusedOrRead(t *testing.T) {
	type part struct {
		name     string
		encoding weight.Encoding
	}
	layouts := [][]part{
		{{"m.weight", weight.E4M3}, {"m.weight_scale", weight.F32}},
		{{"m.weight", weight.I8}, {"m.weight_scale", weight.F32}, {"m.weight_zero_point", weight.I8}},
		{{"m.weight", weight.U8}, {"m.weight_scale", weight.E4M3}, {"m.weight_scale_2", weight.F32}},
		{{"m.weight_packed", weight.I32}, {"m.weight_scale", weight.F16}, {"m.weight_shape", weight.I64}, {"m.weight_zero_point", weight.I32}},
		{{"m.qweight", weight.I32}, {"m.scales", weight.F16}, {"m.qzeros", weight.I32}, {"m.g_idx", weight.I32}},
		{{"m.weight_blocks", weight.U8}, {"m.weight_scales", weight.U8}},
		{{"m.weight", weight.U32}, {"m.scales", weight.F16}, {"m.biases", weight.F16}},
	}
	random, read := rand.New(rand.NewPCG(1, 2)), 0
	for range 30000 {
		config := &Config{Method: []string{"awq", "gptq"}[random.IntN(2)], mlxSettings: mlxSettings{float64(random.IntN(10)), 4 << random.IntN(4)}}
		parts := Tensors{}
		for _, p := range layouts[random.IntN(len(layouts))] {
			shape := make([]int, []int{0, 1, 2, 2, 2, 2, 2, 3}[random.IntN(8)])
			for i := range shape {
				shape[i] = []int{1, 1, 2, 3, 4, 8, 8}[random.IntN(7)]
			}
			if random.IntN(8) > 0 {
				parts[p.name] = filled(p.name, p.encoding, 0, shape...)
			}
		}
		joined, _ := config.Join(parts)
		if m, ok := joined["m.weight"]; ok && len(m.Shape) > 1 {
			_, err := m.Floats()
			require.NoError(t, err)
			read++
		}
	}
	assert.Greater(t, read, 300)
}

func BenchmarkUnpack(b *testing.B) {
	const n, groups = 4096, 32
	for method, parts := range map[string]Tensors{
		"fp8":  set(filled("m.weight", weight.E4M3, 1, n, n), counting("m.weight_scale_inv", groups, groups)),
		"awq":  set(filled("m.qweight", weight.I32, 1, n, n/8), filled("m.qzeros", weight.I32, 1, groups, n/8), counting("m.scales", groups, n)),
		"gptq": set(filled("m.qweight", weight.I32, 1, n/8, n), filled("m.qzeros", weight.I32, 1, groups, n/8), counting("m.scales", groups, n)),
	} {
		b.Run(method, func(b *testing.B) {
			b.SetBytes(n * n) // so MB/s is millions of weights a second
			for b.Loop() {
				joined, err := (&Config{Method: method}).Join(parts)
				require.NoError(b, err)
				m := joined["m.weight"]
				rows := make([]byte, 32*m.RowBytes())
				for first := 0; first < n; first += 32 {
					require.NoError(b, m.ReadRows(rows, first))
				}
			}
		})
	}
}
