package specdec_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/target"
)

func TestTheTokenizersEndTokenEndsAnAnswerToo(t *testing.T) {
	dir := fixture.WithConfig(t, "qwen35", map[string]any{"eos_token_id": 297})
	require.NoError(t, os.Remove(filepath.Join(dir, "generation_config.json")))
	model, err := specdec.OpenModel(t.Context(), dir, specdec.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	request := specdec.Request{Prompt: "a", MaxTokens: 5, Sampling: specdec.Sampling{LogitBias: map[int32]float32{endToken: 100}}}
	require.Equal(t, []int32{endToken}, complete(t, newEngine(t, model, nil, cold), request).Tokens)
}

func oneThreadDevice(t *testing.T) *target.Device {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	return device
}

func TestModelsOnOneDeviceTakeTurns(t *testing.T) {
	options := specdec.Options{Device: oneThreadDevice(t), Draft: specdec.DraftNone}
	request := specdec.Request{Prompt: "a", MaxTokens: 200, IgnoreEnd: true}
	alone := map[string]*specdec.Result{}
	for _, name := range []string{"llama", "qwen3", "qwen35"} {
		alone[name] = complete(t, newEngine(t, openFixture(t, name, specdec.Options{}), nil, cold), request)
	}
	var group sync.WaitGroup
	defer group.Wait()
	for name, want := range alone {
		group.Go(func() {
			engine, err := specdec.Open(t.Context(), fixture.Dir(name), options)
			if !assert.NoError(t, err) {
				return
			}
			defer engine.Close()
			if got, err := engine.Complete(t.Context(), request); assert.NoError(t, err) {
				assert.Equal(t, want.Tokens, got.Tokens)
			}
		})
	}
}

type packWatcher struct {
	backend.Backend
	onPack func()
}

func (w packWatcher) Pack(weights backend.Weights) (backend.Matrix, error) {
	w.onPack()
	return w.Backend.Pack(weights)
}

func TestCancellingEndsALoad(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	packed := 0
	watcher := packWatcher{backend.Of(oneThreadDevice(t)), func() { packed++; cancel() }}
	_, err := specdec.OpenModel(ctx, fixture.Dir("qwen3"), specdec.Options{Device: opaque.New[target.Device](backend.NewHandle(watcher))})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 1, packed)
}

func TestAClosedModelFailsItsUsers(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen35"} {
		model := openFixture(t, name, specdec.Options{})
		options := specdec.Options{Draft: fixture.Dir(name)}
		drafter, err := model.OpenDrafter(t.Context(), options)
		require.NoError(t, err)
		engine, request := newEngine(t, model, drafter, options), specdec.Request{Prompt: "a", MaxTokens: 9}
		complete(t, engine, request)
		require.NoError(t, model.Close())

		_, err = engine.Complete(t.Context(), request)
		require.ErrorIs(t, err, specdec.ErrClosed)
		_, err = model.OpenDrafter(t.Context(), options)
		require.ErrorContains(t, err, "the model is closed")
	}
}

func TestAnyOpenedModelCaptures(t *testing.T) {
	for _, name := range []string{"llama", "qwen3", "qwen3moe", "qwen35"} {
		model, tokens := openFixture(t, name, specdec.Options{}), []int32{5, 6, 7, 8}
		request := specdec.Request{Tokens: tokens, PromptOnly: true, Layers: []int{1, 0}}
		want := complete(t, newEngine(t, model, nil, cold), request).Captures

		history := model.NewCache()
		var got []float32
		for part := range slices.Chunk(tokens, 3) {
			_, states, err := model.CallCapturing(part, history, request.Layers)
			require.NoError(t, err)
			got = states.AppendTo(got)
		}
		history.Close()
		require.Equal(t, want.AppendTo(nil), got, name)
	}
	own := &specdec.Model{Target: toy.NewTarget(5)}
	_, _, err := own.CallCapturing([]int32{1}, own.NewCache(), nil)
	require.ErrorContains(t, err, "Request.Layers")
}

func TestAutoLooksInTheCatalogFirst(t *testing.T) {
	model := openFixture(t, "qwen3", specdec.Options{})
	for found, want := range map[bool]string{true: "mine", false: "recycle"} {
		catalog := func(context.Context, *specdec.Model, func(string, int64, int64)) (string, fs.FS, error) {
			return "mine", map[bool]fs.FS{true: os.DirFS(blockDrafter)}[found], nil
		}
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Catalog: catalog})
		require.NoError(t, err)
		require.Equal(t, want, drafter.Info().Name)
	}
}

func TestAHybridDraftsForItselfUnderReset(t *testing.T) {
	options := specdec.Options{Rollback: cache.Reset, Draft: fixture.Dir("qwen35")}
	model := openFixture(t, "qwen35", options)
	drafter, err := model.OpenDrafter(t.Context(), options)
	require.NoError(t, err)
	for _, speculation := range []specdec.Speculation{{}, {Block: 6}, {Tree: 9}} {
		request := specdec.Request{Prompt: "a", MaxTokens: 60, IgnoreEnd: true, Speculation: speculation}
		got := complete(t, newEngine(t, model, drafter, options), request)
		require.Equal(t, answer(complete(t, newEngine(t, model, nil, cold), request)), answer(got))
		require.True(t, got.Stats.Accepted > 0 || speculation == specdec.Speculation{})
	}
}
