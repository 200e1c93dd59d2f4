package stepwise_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/draft/stepwise"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// A teacher is a target whose logits are a drafter's own, as if that drafter had been trained on it to perfection.
type teacher struct {
	family.Model
	logits [][]float32 // by position
}

func (m teacher) Forward(ctx context.Context, pass target.Pass) (target.Output, error) {
	out, err := m.Model.Forward(ctx, pass)
	out.Logits = slices.Concat(m.logits[pass.Rows[0].Position:][:len(pass.Rows)]...)
	return out, err
}

// newTeacher takes each position's logits from a draft of some depth.
func (r *rig) newTeacher(d draft.Drafter, depth int) teacher {
	m, text := teacher{Model: r.model}, r.text(d)
	for position := range r.Tokens {
		logits := make([]float32, r.model.Info().Vocabulary)
		if anchor := position + 1 - depth; anchor > 0 {
			guessed := append(slices.Clone(r.Tokens[anchor:position+1]), 0)
			require.NoError(r, text.Session(r, d, anchor).(draft.Scorer).Score(r.Context(), guessed, func(row []float32) { copy(logits, row) }))
		}
		m.logits = append(m.logits, logits)
	}
	return m
}

func TestATrialFindsTheMeaningThatADrafterWasTrainedWith(t *testing.T) {
	const ids = "eagle_aux_hidden_state_layer_ids"
	for _, c := range []struct {
		dialect string
		depth   int
		edit    func(object)
		note    string
	}{
		{"specforge", 1, func(object) {}, "layers 1,0,2 rather"},
		{"safeailab", 1, func(c object) { c[ids] = []int{2, 1, 0} }, "layers 1,0,-1 rather"},
		{"speculators", 1, func(c object) { delete(c, "norm_before_residual") }, "taking it as true rather"},
		{"specforge-3.1", 2, func(c object) { c["architectures"] = []string{"Eagle3LlamaForCausalLM"} }, "norming only the head's input"},
	} {
		r := newRig(t, c.dialect, models.F32)
		d, err := r.load(r.edited(c.edit), r.newTeacher(r.drafter(), c.depth), stepwise.Options{Sample: r.Tokens})
		require.NoError(t, err)
		require.Len(t, d.Notes(), 1)
		assert.Regexp(t, `^[^:]*: [^,]*`+c.note+`.*guessed better in a trial`, d.Notes()[0])
		assert.Less(t, r.worstError(d), 1e-4, c.dialect)
	}
}

func TestATrialOverrulesTheUsualNumbering(t *testing.T) {
	r := newRig(t, "specforge", models.F32)
	inputs, err := r.load(r.dir(), r.model, stepwise.Options{Layers: []int{0, -1, 1}})
	require.NoError(t, err)
	d, err := r.load(r.dir(), r.newTeacher(inputs, 1), stepwise.Options{Sample: r.Tokens})
	require.NoError(t, err)
	assert.Equal(t, []int{0, 1}, d.Info().Layers)
}

func TestATrialFindsTheNormThatGGUFDrops(t *testing.T) {
	r := newRig(t, "speculators", models.F32)
	trained, err := r.load(r.edited(func(c object) { c["norm_output"] = true }), r.model, stepwise.Options{})
	require.NoError(t, err)
	d, err := r.load(filepath.Join(r.dir(), "model.gguf"), r.newTeacher(trained, 2), stepwise.Options{Sample: r.Tokens})
	require.NoError(t, err)
	assert.Regexp(t, `record norm_output: taking it as true rather.*guessed better`, strings.Join(d.Notes(), "\n"))
}

func TestATrialRenumbersTheLayersOfAGGUFFile(t *testing.T) {
	r := newRig(t, "speculators", models.F32)
	content, err := os.ReadFile(filepath.Join(r.dir(), "model.gguf"))
	require.NoError(t, err)
	const key, arrayHeader = "eagle3.target_layers", 16
	ids := content[bytes.Index(content, []byte(key))+len(key)+arrayHeader:]
	for i, output := range []uint32{1, 0, 2} { // as a flat config may count them
		binary.LittleEndian.PutUint32(ids[4*i:], output)
	}
	path := filepath.Join(t.TempDir(), "model.gguf")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	trained, err := r.load(r.dir(), r.model, stepwise.Options{Layers: []int{1, 0, 2}})
	require.NoError(t, err)
	d, err := r.load(path, r.newTeacher(trained, 1), stepwise.Options{Sample: r.Tokens})
	require.NoError(t, err)
	assert.Equal(t, []int{1, 0, 2}, d.Info().Layers)
}

func FuzzConfigs(f *testing.F) {
	for i, name := range dialects(f) {
		config, err := os.ReadFile(filepath.Join("testdata", name, "config.json"))
		require.NoError(f, err)
		f.Add(uint8(i), config)
	}
	f.Fuzz(func(t *testing.T, dialect uint8, config []byte) {
		names := dialects(t)
		r := newRig(t, names[int(dialect)%len(names)], models.F32)
		weights, err := os.ReadFile(filepath.Join(r.dir(), "model.safetensors"))
		require.NoError(t, err)
		source, err := models.OpenFS(fstest.MapFS{"config.json": {Data: config}, "model.safetensors": {Data: weights}}, "fuzzed", r.options)
		if err != nil {
			return
		}
		defer source.Close()
		if d, err := r.loadFrom(source, r.model, stepwise.Options{}); err == nil {
			text := r.text(d)
			require.NotEmpty(t, contract.Propose(t, d, text.Request(text.Session(t, d, 9), 9)))
		}
	})
}
