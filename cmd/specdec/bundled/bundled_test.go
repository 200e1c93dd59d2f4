package bundled_test

import (
	"io/fs"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cmd/specdec/bundled"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/hub"
	"github.com/specdec/specdec/internal/known"
	"github.com/specdec/specdec/internal/toy"
)

// A model that has only a known target's name and shape needs no download of that target.
func lookalike(t *testing.T, of known.Target) *specdec.Model {
	shape := toy.NewTarget(known.SmolLM2Tokens)
	shape.Shape.Hidden, shape.Shape.Layers = of.Hidden, of.Layers
	model := &specdec.Model{Target: shape, Name: path.Base(of.Name) + "-Q8_0.gguf"}
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func auto(t *testing.T, model *specdec.Model) (info draft.Info, note string) {
	drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Catalog: bundled.Find, Warn: func(m string) { note += m }})
	require.NoError(t, err)
	return drafter.Info(), note
}

func TestEachMapLoadsForItsTarget(t *testing.T) {
	if testing.Short() {
		t.Skip("downloads a real model")
	}
	if _, err := hub.Resolve(t.Context(), bundled.Model, nil); err != nil {
		t.Skip("the donor is neither cached nor within reach: ", err)
	}
	for i, taps := range [][]int{{1, 9, 16, 24, 30}, {1, 6, 12, 17, 22}} {
		target := known.BundledTargets()[1+i]
		info, note := auto(t, lookalike(t, target))
		assert.Equal(t, taps, info.Layers)
		assert.Equal(t, "drafting with "+path.Base(target.Name)+"-DSpark-adapted", note)
	}
}

// A map that was fitted for another drafter would load, and only lower the acceptance.
func TestEachMapWasFittedForThisDrafter(t *testing.T) {
	for _, target := range known.BundledTargets()[1:] {
		packed, err := fs.ReadFile(bundled.Files(), "maps/"+path.Base(target.Name)+".map")
		require.NoError(t, err)
		m, err := adapted.Unpack(packed)
		require.NoError(t, err)
		assert.Equal(t, []string{known.BundledDrafter, bundled.Model, target.Name}, []string{m.Drafter, m.Donor, m.Target})
	}
}

func TestADonorOutOfReachCostsOnlySpeed(t *testing.T) {
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "1")
	model := lookalike(t, known.BundledTargets()[2])
	model.Name = "my-SmolLM2-1.7B-Instruct-tune"
	info, note := auto(t, model)
	assert.Equal(t, specdec.DraftRecycle, info.Name)
	assert.Contains(t, note, bundled.Model)
	assert.Contains(t, note, "specdec adapt --model")
	assert.NotContains(t, note, "\n")
}
