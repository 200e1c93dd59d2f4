package checkpoint_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func openSource(t *testing.T, path string, quant models.Quant) load.Source {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, device.Close()) })
	source, err := models.Open(path, models.Options{Device: device, Quant: quant})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, source.Close()) })
	return load.SourceOf(source)
}

func firstLayer(t *testing.T, source load.Source, tokens []int32) []float32 {
	captures, _ := forward(t, source, tokens)
	return captures
}

func lastLogits(t *testing.T, source load.Source, tokens []int32) []float32 {
	_, logits := forward(t, source, tokens)
	return logits
}

func forward(t *testing.T, source load.Source, tokens []int32) (captures, logits []float32) {
	model, err := family.Load(opaque.New[models.Source](source))
	require.NoError(t, err)
	defer model.Close()
	sequence, err := model.NewSequence()
	require.NoError(t, err)
	defer sequence.Close()
	pass := target.Pass{Layers: []int{0}, Logits: []int{len(tokens) - 1}}
	for i, token := range tokens {
		pass.Rows = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: i, Parent: i - 1})
	}
	out, err := model.Forward(t.Context(), pass)
	require.NoError(t, err)
	return out.Captures.AppendTo(nil), slices.Clone(out.Logits)
}

// unrounded gives a GGUF file's tensors the numbers that they had before they were quantised.
type unrounded struct {
	load.Tensors
	original load.Tensors
}

func (u unrounded) Tensor(name string) (weight.Tensor, bool) { return u.original.Tensor(name) }

func TestConfigFromGGUFComputesWhatTransformersDoes(t *testing.T) {
	for _, sample := range checkpoint.Samples() {
		source := openSource(t, sample.Path, models.F32)
		source.Tensors = unrounded{source.Tensors, openSource(t, fixture.Dir(sample.Fixture), models.F32).Tensors}
		want := fixture.Expected(t, sample.Fixture)
		assert.Less(t, fixture.RelativeError(firstLayer(t, source, want.Tokens), want.Layers[0]), 1e-4, sample.Fixture)
	}
}

func TestGGUFAsStoredIsNearItsDecodedWeights(t *testing.T) {
	for _, sample := range checkpoint.Samples() {
		tokens := fixture.Expected(t, sample.Fixture).Tokens
		stored := firstLayer(t, openSource(t, sample.Path, models.Stored), tokens)
		decoded := firstLayer(t, openSource(t, sample.Path, models.F32), tokens)
		var byToken []float64
		for i, hidden := 0, len(stored)/len(tokens); i < len(stored); i += hidden {
			byToken = append(byToken, fixture.RelativeError(stored[i:i+hidden], decoded[i:i+hidden]))
		}
		if slices.Sort(byToken); sample.Fixture == "qwen3moe" {
			byToken = byToken[:len(byToken)-2] // at a near tie, any rounding can choose another expert
		}
		assert.Less(t, byToken[len(byToken)/2], 0.03, sample.Fixture)
		assert.Less(t, byToken[len(byToken)-1], 0.07, sample.Fixture)
	}
}
