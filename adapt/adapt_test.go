package adapt

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/ridge"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func open(t *testing.T, dir string, device *target.Device) *specdec.Model {
	model, err := specdec.OpenModel(t.Context(), dir, specdec.Options{Threads: 1, Device: device})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

// small also keeps the index of adapted drafters out of the user's own cache.
func small(t *testing.T) Options {
	for _, variable := range []string{"XDG_CACHE_HOME", "HOME", "LocalAppData"} {
		t.Setenv(variable, t.TempDir())
	}
	return Options{Out: filepath.Join(t.TempDir(), "out"), From: "../draft/dflash/testdata/zlab", Donor: fixture.Dir("qwen3"), Tokens: 500, Threads: 1}
}

func read(t *testing.T, dir, name string) []byte {
	content, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return content
}

func generate(t *testing.T, model *specdec.Model, name string) (tokens []int32, drafted int, notes []string) {
	options := specdec.Options{Draft: name, Warn: func(note string) { notes = append(notes, note) }}
	drafter, err := model.OpenDrafter(t.Context(), options)
	require.NoError(t, err)
	engine, err := specdec.NewEngine(model, drafter, specdec.Options{})
	require.NoError(t, err)
	defer engine.Close()
	result, err := engine.Complete(t.Context(), specdec.Request{Prompt: "a", MaxTokens: 30, IgnoreEnd: true, Speculation: specdec.Speculation{Tree: 6}})
	require.NoError(t, err)
	return result.Tokens, result.Stats.Drafted, notes
}

func TestAnAdaptedDrafterLoadsAndAutoFindsIt(t *testing.T) {
	for name, device := range map[string]*target.Device{"llama-odd": nil, "qwen35": gputest.New(t).Device()} {
		model, o := open(t, fixture.Dir(name), device), small(t)
		report, err := Run(t.Context(), model, o)
		require.NoError(t, err)
		assert.GreaterOrEqual(t, report.Tokens, o.Tokens)
		files, err := filepath.Glob(filepath.Join(o.Out, "[a-z]*"))
		require.NoError(t, err)
		assert.Len(t, files, 2)

		// A random drafter loses to lookup, so the run has not told auto of it.
		plain, _, _ := generate(t, model, specdec.DraftNone)
		require.Less(t, report.Acceptance, report.LookupAcceptance)
		_, _, notes := generate(t, model, specdec.DraftAuto)
		assert.Contains(t, notes[0], "recycled logits")
		record, err := adapted.Read(o.Out)
		require.NoError(t, err)
		record.Acceptance = 99
		require.NoError(t, (&run{Options: o, model: model}).remember(record))
		record.Tokens--
		require.ErrorContains(t, adapted.Remember(record, t.TempDir()), "fitted on more tokens")

		_, _, notes = generate(t, open(t, fixture.WithConfig(t, name, map[string]any{"rms_norm_eps": 0.5}), nil), o.Out)
		assert.Contains(t, notes[0], "differ from this model's")
		tokens, drafted, notes := generate(t, model, specdec.DraftAuto)
		assert.Equal(t, plain, tokens)
		assert.Positive(t, drafted)
		assert.Equal(t, []string{"drafting with " + o.Out + ", which was adapted to this model"}, notes)

		again, err := Run(t.Context(), model, o)
		require.NoError(t, err)
		assert.Equal(t, report, again)

		require.NoError(t, os.RemoveAll(o.Out))
		tokens, _, notes = generate(t, model, specdec.DraftAuto)
		assert.Equal(t, plain, tokens)
		require.Len(t, notes, 1)
		assert.Contains(t, notes[0], "no longer holds the drafter")
	}
}

func TestGemmaAndGPTOSSTakeAnAdaptedDrafter(t *testing.T) {
	for _, name := range []string{"gemma4-unified", "gptoss"} {
		dir := fixture.Copy(t, name)
		for _, file := range []string{"tokenizer.json", "tokenizer_config.json"} { // The donor's vocabulary.
			require.NoError(t, os.WriteFile(filepath.Join(dir, file), read(t, fixture.Dir("qwen3"), file), 0o600))
		}
		model, o := open(t, dir, nil), small(t)
		_, err := Run(t.Context(), model, o)
		require.NoError(t, err)
		plain, _, _ := generate(t, model, specdec.DraftNone)
		tokens, drafted, _ := generate(t, model, o.Out)
		assert.Equal(t, plain, tokens)
		assert.Positive(t, drafted)
	}
}

// The donor's contexts are a linear map of its own states, so the fit must predict them on a text that it has not seen.
func TestTheFitIsExactForTheDonorItself(t *testing.T) {
	model, o := open(t, fixture.Dir("qwen3"), nil), small(t)
	o.Tokens = 3000
	o, err := o.withDefaults()
	require.NoError(t, err)
	d, err := openDonor(t.Context(), model, o)
	require.NoError(t, err)
	defer d.close()
	r, err := newRun(t.Context(), model, d, &folder{path: t.TempDir()}, o)
	require.NoError(t, err)
	defer r.close()
	require.NoError(t, r.collect(t.Context()))
	require.NoError(t, addStates(t.Context(), model, r.state.Taps, r.state.HeldOut))
	candidates, err := r.fit(t.Context(), r.state.HeldOut)
	require.NoError(t, err)
	require.Len(t, candidates, 3)
	x, want := r.rows(nil, nil, r.state.HeldOut[0], 0)
	got, err := r.apply(candidates[0], x)
	require.NoError(t, err)
	for row := range len(got) / r.channels {
		got, want := got[row*r.channels:][:r.channels], want[row*(r.channels+1):][:r.channels]
		assert.Greater(t, dot(got, want)/float64(r.channels)/rms(got), 0.99)
	}
}

func TestAnInterruptedRunEndsWithTheSameBytes(t *testing.T) {
	model, whole, broken := open(t, fixture.Dir("llama-odd"), nil), small(t), small(t)
	whole.Tokens, broken.Tokens = 9000, 9000
	_, err := Run(t.Context(), model, whole)
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	broken.Progress = func(done, _ int) {
		if done > 6000 {
			cancel()
		}
	}
	_, err = Run(ctx, model, broken)
	require.ErrorIs(t, err, context.Canceled)

	other := broken
	other.Prompts = [][]specdec.Message{{{Role: "user", Content: "Hello"}}}
	_, err = Run(t.Context(), model, other)
	require.ErrorContains(t, err, "another set of prompts")

	broken.Progress = func(done, _ int) { assert.Positive(t, done, "it goes on from the saved waves") }
	_, err = Run(t.Context(), model, broken)
	require.NoError(t, err)
	assert.Equal(t, read(t, whole.Out, weightsFile), read(t, broken.Out, weightsFile))
}

func TestWhatCannotWorkIsRefusedWithItsCause(t *testing.T) {
	model := open(t, fixture.Dir("llama-odd"), nil)
	write := func(o *Options, name, content string) {
		require.NoError(t, os.MkdirAll(o.Out, 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(o.Out, name), []byte(content), 0o600))
	}
	for cause, spoil := range map[string]func(*Options){
		"no drafter is known for a vocabulary of 300": func(o *Options) { o.From, o.Donor = "", "" },
		"name the model that it was trained for":      func(o *Options) { o.Donor = "" },
		"has 49152 tokens, and the model 300":         func(o *Options) { o.From = "../cmd/specdec/bundled" },
		"is no block drafter":                         func(o *Options) { o.From = fixture.Dir("llama") },
		"made for another target":                     func(o *Options) { o.Donor = fixture.Dir("llama-odd") },
		"must be from 100":                            func(o *Options) { o.Tokens = -1 },
		"already holds config.json":                   func(o *Options) { write(o, configFile, "{}") },
		"is damaged":                                  func(o *Options) { write(o, stateFile, "{") },
		"use a newer specdec":                         func(o *Options) { write(o, stateFile, `{"version":2}`+"\n") },
		"another run": func(o *Options) {
			out, err := claim(o.Out)
			require.NoError(t, err)
			t.Cleanup(out.release)
		},
		"vocabularies differ": func(o *Options) {
			o.Donor = fixture.Copy(t, "qwen3")
			swapped := strings.NewReplacer(`"X":`, `"Y":`, `"Y":`, `"X":`).Replace(string(read(t, o.Donor, "tokenizer.json")))
			require.NoError(t, os.WriteFile(filepath.Join(o.Donor, "tokenizer.json"), []byte(swapped), 0o600))
		},
	} {
		o := small(t)
		spoil(&o)
		_, err := Run(t.Context(), model, o)
		assert.ErrorContains(t, err, cause)
	}
}

func TestARunThatEndsEarlyLeavesNothingInTheWay(t *testing.T) {
	model, o := open(t, fixture.Dir("llama-odd"), nil), small(t)
	o.Prompts = [][]specdec.Message{{}}
	_, err := Run(t.Context(), model, o)
	require.ErrorContains(t, err, "prompt 1")

	ctx, cancel := context.WithCancel(t.Context())
	o.Prompts, o.Note = nil, func(note string) {
		if strings.HasPrefix(note, "measuring") {
			cancel()
		}
	}
	_, err = Run(ctx, model, o)
	require.ErrorIs(t, err, context.Canceled)
	assert.NoFileExists(t, filepath.Join(o.Out, configFile), "a map that was not measured must not load")

	other, err := specdec.OpenModel(t.Context(), fixture.Dir("llama-odd"), specdec.Options{Threads: 1, ChatTemplate: "{{ messages[0].content }}"})
	require.NoError(t, err)
	defer other.Close()
	_, err = Run(t.Context(), other, o)
	require.ErrorContains(t, err, "another chat template")
}

func TestATokenThatTheDonorLacksFailsNoRequest(t *testing.T) {
	dir, o := fixture.WithConfig(t, "qwen3", map[string]any{"vocab_size": 360}), small(t)
	files, err := checkpoint.Open(fixture.Dir("qwen3"))
	require.NoError(t, err)
	defer files.Close()
	tensors := map[string]weight.Tensor{}
	for _, name := range files.Names() {
		tensors[name], _ = files.Tensor(name)
	}
	const table = "model.embed_tokens.weight"
	values, err := tensors[table].Floats()
	require.NoError(t, err)
	tensors[table] = ridge.Tensor(append(values, values[:60*64]...), 64)
	var stored bytes.Buffer
	require.NoError(t, checkpoint.WriteSafetensors(&stored, tensors))
	require.NoError(t, os.WriteFile(filepath.Join(dir, weightsFile), stored.Bytes(), 0o600))

	_, err = Run(t.Context(), open(t, dir, nil), o)
	require.NoError(t, err)
	engine, err := specdec.Open(t.Context(), dir, specdec.Options{Threads: 1, Quant: models.Q8, Draft: o.Out})
	require.NoError(t, err)
	defer engine.Close()
	result, err := engine.Complete(t.Context(), specdec.Request{Tokens: []int32{1, 359, 2}, MaxTokens: 6, IgnoreEnd: true, Speculation: specdec.Speculation{Block: 4}})
	require.NoError(t, err)
	assert.Positive(t, result.Stats.Drafted)
}

func TestLongPromptsAreSkippedAndCounted(t *testing.T) {
	o := small(t)
	o.Prompts = [][]specdec.Message{{{Role: "user", Content: strings.Repeat("long ", 1000)}}}
	var notes []string
	o.Note = func(note string) { notes = append(notes, note) }
	_, err := Run(t.Context(), open(t, fixture.Dir("llama-odd"), nil), o)
	require.NoError(t, err)
	assert.Contains(t, strings.Join(notes, "\n"), "prompts were skipped")
}

func TestBuiltInPromptsAreWholeAndVaried(t *testing.T) {
	w, seen := newPromptWriter(), map[string]bool{}
	for number := range 2000 {
		prompt := w.prompt(number)
		require.NotContains(t, prompt, "{")
		require.NotContains(t, prompt, "|")
		seen[prompt] = true
	}
	assert.Greater(t, len(seen), 1700)
}
