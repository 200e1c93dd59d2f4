package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func openWith(t *testing.T, name string, options specdec.Options) *specdec.Model {
	model, err := specdec.OpenModel(t.Context(), name, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func logitsOf(t *testing.T, model target.Target, tokens ...int32) []float32 {
	sequence, err := model.NewSequence()
	require.NoError(t, err)
	defer sequence.Close()
	var pass target.Pass
	for i, token := range tokens {
		pass.Rows = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: i, Parent: i - 1})
		pass.Logits = append(pass.Logits, i)
	}
	out, err := model.Forward(t.Context(), pass)
	require.NoError(t, err)
	return out.Logits
}

func TestQuantisedFilesGiveTheLogitsOfTheirWeightsInFloat32(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		device := r.open(t).handle()
		for _, name := range []string{"llama", "llama3-00001-of-00002", "qwen2", "qwen3-yarn", "qwen3moe"} {
			file := "../internal/checkpoint/testdata/" + name + ".gguf"
			want := logitsOf(t, openWith(t, file, specdec.Options{Quant: models.F32, Threads: 1}).Target, 1, 17, 80, 5)
			got := logitsOf(t, openWith(t, file, specdec.Options{Device: device}).Target, 1, 17, 80, 5)
			assert.Less(t, fixture.RelativeError(got, want), 0.03, name)
		}
	})
}

func TestAQuantisedDrafterChangesNoToken(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		device := r.open(t).handle()
		for _, quant := range []models.Quant{models.Q8, models.FP8, models.Q4} {
			options := specdec.Options{Device: device, Quant: quant, Draft: "../draft/dflash/testdata/zlab"}
			model, text := openWith(t, fixture.Dir("qwen3"), options), request(1, 6, specdec.Sampling{})
			want := answers(t, newDecoder(t, model, nil, specdec.Options{}), 0, text)[0]
			drafter, err := model.OpenDrafter(t.Context(), options)
			require.NoError(t, err)
			text.Speculation.Tree = 8
			got := answers(t, newDecoder(t, model, drafter, specdec.Options{}), 0, text)[0]
			require.NotEmpty(t, got.drafted)
			assert.Equal(t, want.tokens, got.tokens, quant)
		}
	})
}

func TestAQuantisedCacheIsSmallerAndCloseAndChangesNoSpeculatedToken(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		d, text := r.open(t), request(1, 8, specdec.Sampling{})
		d.quantisesKV = true
		fine, model := openModel(t, r.open(t), fixture.Dir("qwen3")), openModel(t, d, fixture.Dir("qwen3"))
		assert.Less(t, model.Target.Info().Footprints[0].PageBytes, fine.Target.Info().Footprints[0].PageBytes)
		loss := fixture.RelativeError(logitsOf(t, model.Target, 1, 17, 80, 5), logitsOf(t, fine.Target, 1, 17, 80, 5))
		assert.Positive(t, loss)
		assert.Less(t, loss, 0.02)

		want := answers(t, newDecoder(t, model, nil, specdec.Options{}), 0, text)[0]
		text.Speculation.Tree = 8
		drafter := &rigged{text: slices.Concat(text.Tokens, want.tokens), random: rand.New(rand.NewPCG(1, 1))}
		var err error
		drafter.Drafter, err = model.OpenDrafter(t.Context(), specdec.Options{Draft: "../draft/dflash/testdata/zlab"})
		require.NoError(t, err)
		got := answers(t, newDecoder(t, model, drafter, specdec.Options{}), 0, text)[0]
		assert.Greater(t, slices.Max(got.accepted), 1, "slots were moved")
		assert.Equal(t, want.tokens, got.tokens)
	})
}
