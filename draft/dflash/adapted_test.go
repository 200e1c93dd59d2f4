package dflash_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/ridge"
	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/models"
)

const padding = 32

// widen follows each state with some channels of one value.
func widen(values []float32, value float32) (wide []float32) {
	for state := range slices.Chunk(values, hidden) {
		wide = slices.Concat(wide, state, slices.Repeat([]float32{value}, padding))
	}
	return wide
}

// The wider target has the donor's states and then channels that the map ignores, so the drafts must not change.
func TestEveryDialectDraftsForAWiderTargetWithItsDonorsTables(t *testing.T) {
	donor, err := checkpoint.Open(fixture.Dir("qwen3"))
	require.NoError(t, err)
	defer donor.Close()
	compared := 0
	for _, name := range dialects(t) {
		r := newRig(t, models.F32)
		original := r.drafter(name, dflash.Options{})
		files, err := checkpoint.Open(filepath.Join("testdata", name))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, files.Close()) })
		old, _ := files.Tensor(adapted.MapName)
		weights, err := old.Floats()
		require.NoError(t, err)
		m := adapted.Map{Record: adapted.Record{Version: 1}, TargetLayers: 9, TargetHidden: hidden + padding}
		for _, layer := range original.Info().Layers {
			m.Taps = append(m.Taps, 3*layer+1)
		}
		if old.Cols() != len(m.Taps)*hidden {
			continue // It reads the embedding too.
		}
		m.Weights = ridge.Tensor(widen(weights, 0), len(m.Taps)*m.TargetHidden)

		var stored bytes.Buffer
		require.NoError(t, m.WriteWeights(&stored, files, donor))
		config, err := m.Config(files)
		require.NoError(t, err)
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), stored.Bytes(), 0o600))
		wider := toy.NewTarget(vocabulary) // It has no head to lend.
		wider.Shape.Layers, wider.Shape.Hidden = m.TargetLayers, m.TargetHidden
		moved, err := r.load(dir, wider, dflash.Options{})
		require.NoError(t, err, name)
		require.Equal(t, m.Taps, moved.Info().Layers, name)

		text := r.randomText(original, 70)
		wideText := contract.Text{Tokens: text.Tokens}
		wideText.States, err = capture.New(m.Taps, m.TargetHidden, widen(text.States.AppendTo(nil), 5))
		require.NoError(t, err)
		want := contract.Propose(t, original, text.Request(text.Session(t, original, 69), 69))
		got := contract.Propose(t, moved, wideText.Request(wideText.Session(t, moved, 69), 69))
		require.Len(t, got, len(want), name)
		for i := range want {
			require.Equal(t, want[i].Token, got[i].Token, name)
			require.InEpsilon(t, want[i].Chance, got[i].Chance, 1e-3, name)
		}
		compared++
	}
	require.Greater(t, compared, 5)
}
