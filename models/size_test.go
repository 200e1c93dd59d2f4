package models_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
)

// weighing adds up the weights of a device's matrices, without their padding.
type weighing struct {
	backend.Backend
	bytes int
}

func (d *weighing) Pack(w backend.Weights) (backend.Matrix, error) {
	for _, part := range w.Parts {
		d.bytes += d.Backend.(backend.Packer).Policy().Choose(w).Bytes(part.Rows() * part.Cols())
	}
	return d.Backend.Pack(w)
}

func TestSizeIsKnownBeforeLoading(t *testing.T) {
	device, err := cpu.New(oneThread)
	require.NoError(t, err)
	defer device.Close()
	paths := []string{fixture.Dir("llama"), fixture.Dir("qwen35-vl"), fixture.Dir("qwen3moe-fused"), "../internal/checkpoint/testdata/qwen2.gguf"}
	for _, path := range paths {
		opened, err := models.Open(path, models.Options{Device: device})
		require.NoError(t, err)
		defer opened.Close()
		source := load.SourceOf(opened)
		for _, format := range []backend.Format{backend.Stored, backend.F32, backend.Q8, backend.Q4} {
			loading, scale := source, &weighing{Backend: source.Device}
			loading.Device, loading.Format = scale, format
			model, err := family.Load(opaque.New[models.Source](loading))
			require.NoError(t, err)
			require.NoError(t, model.Close())
			assert.InEpsilon(t, scale.bytes, source.WeightBytes(format), 0.04, "%s in format %d", path, format)
		}
		name, bytes, fits := source.FormatWithin(source.WeightBytes(backend.BF16) - 1)
		assert.Equal(t, []any{"q8", source.WeightBytes(backend.Q8), true}, []any{name, bytes, fits})
		_, _, fits = source.FormatWithin(1000)
		assert.False(t, fits)
	}
}
