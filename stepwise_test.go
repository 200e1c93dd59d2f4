package specdec_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/draft/stepwise"
	"github.com/specdec/specdec/internal/checkpoint"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
)

const eagleDrafter, mtpHead = "draft/stepwise/testdata/specforge", "draft/stepwise/testdata/mtp"

func openPath(t *testing.T, path string) *specdec.Model {
	model, err := specdec.OpenModel(t.Context(), path, specdec.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func copyFile(t *testing.T, to, from string) {
	content, err := os.ReadFile(from)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(to, content, 0o600))
}

// withHead is the hybrid checkpoint with the head among its tensors, as Qwen's releases have it.
func withHead(t *testing.T) string {
	dir, tensors := fixture.Copy(t, "qwen35"), map[string]weight.Tensor{}
	for _, path := range []string{mtpHead, fixture.Dir("qwen35")} {
		files, err := checkpoint.Open(path)
		require.NoError(t, err)
		defer files.Close()
		for _, name := range files.Names() {
			tensors[name], _ = files.Tensor(name)
		}
	}
	var joined bytes.Buffer
	require.NoError(t, checkpoint.WriteSafetensors(&joined, tensors))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), joined.Bytes(), 0o600))
	return dir
}

func TestStepwiseDraftersChangeNoAnswerAndGuessAlikeAfterAReusedPrefix(t *testing.T) {
	for _, c := range []struct {
		model, draft string
		rollback     cache.Policy
	}{
		{"qwen3", eagleDrafter, ""}, {"qwen35", mtpHead, cache.Replay}, {"qwen35moe", mtpHead + "-moe", cache.Reset},
	} {
		model := openFixture(t, c.model, specdec.Options{Rollback: c.rollback, Quant: models.F32})
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: c.draft})
		require.NoError(t, err)
		warm, fresh, accepted := newEngine(t, model, drafter, specdec.Options{}), newEngine(t, model, drafter, cold), 0
		prefix := randomTokens(1, 64)
		complete(t, warm, specdec.Request{Tokens: prefix, MaxTokens: 2, Speculation: specdec.Speculation{Block: 2}})
		for i, speculation := range []specdec.Speculation{{Tree: 60}, {Block: 4}, {Tree: 12, Block: 3}} {
			// At a high temperature the shared noise makes even random weights right.
			request := specdec.Request{
				Tokens: slices.Concat(prefix, randomTokens(uint64(2+i), 1+i)), MaxTokens: 24, IgnoreEnd: true,
				Sampling: specdec.Sampling{Temperature: 8, Seed: uint64(i)}, Speculation: speculation,
			}
			got, want := complete(t, warm, request), complete(t, fresh, request)
			require.GreaterOrEqual(t, got.Stats.ReusedTokens, 63) // A hybrid goes on from before the last token of the earlier prompt.
			require.Equal(t, alone(t, model, request), answer(got))
			require.Equal(t, want.Stats.AcceptedByRound, got.Stats.AcceptedByRound)
			accepted += got.Stats.Accepted
		}
		assert.Positive(t, accepted, c.model)
	}
}

func TestMTPComesFromTheModelsOwnFileOrFromBesideIt(t *testing.T) {
	var said []string
	open := func(model *specdec.Model, draft string) (string, error) {
		said = nil
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: draft, Warn: func(message string) { said = append(said, message) }})
		if err != nil {
			return "", err
		}
		request := specdec.Request{Tokens: []int32{1, 2, 3}, MaxTokens: 8, IgnoreEnd: true, Speculation: specdec.Speculation{Block: 4}}
		got := complete(t, newEngine(t, model, drafter, cold), request)
		require.Equal(t, alone(t, model, request), answer(got))
		return drafter.Info().Name, nil
	}
	for _, path := range []string{withHead(t), "internal/checkpoint/testdata/qwen35.gguf", "internal/checkpoint/testdata/qwen35moe.gguf"} {
		for _, draft := range []string{specdec.DraftMTP, specdec.DraftAuto} {
			name, err := open(openPath(t, path), draft)
			require.NoError(t, err)
			assert.Equal(t, "mtp", name)
		}
		assert.Equal(t, []string{"drafting with the model's own mtp head"}, said)
	}

	for _, name := range []string{"qwen35", "llama"} {
		_, err := open(openFixture(t, name, specdec.Options{}), specdec.DraftMTP)
		assert.ErrorIs(t, err, stepwise.ErrNoMTP)
	}
	_, err := open(openFixture(t, "qwen35", specdec.Options{}), mtpHead+"/model.gguf")
	assert.NoError(t, err)

	dir := t.TempDir()
	copyFile(t, filepath.Join(dir, "model.gguf"), "internal/checkpoint/testdata/llama.gguf")
	copyFile(t, filepath.Join(dir, "mtp-a.gguf"), mtpHead+"/model.gguf")
	_, err = open(openPath(t, filepath.Join(dir, "model.gguf")), specdec.DraftMTP)
	assert.ErrorContains(t, err, "mtp-a.gguf was made for another target")
	copyFile(t, filepath.Join(dir, "mtp-b.gguf"), mtpHead+"/model.gguf")
	_, err = open(openPath(t, filepath.Join(dir, "model.gguf")), specdec.DraftMTP)
	assert.ErrorContains(t, err, "several lie beside it")
}

func TestAnAmbiguousEagleConfigIsExplainedAndCanBeOverridden(t *testing.T) {
	model := openFixture(t, "qwen3", specdec.Options{})
	var said []string
	options := specdec.Options{Draft: eagleDrafter, Warn: func(message string) { said = append(said, message) }}
	drafter, err := model.OpenDrafter(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 0, 2}, drafter.Info().Layers)
	require.Len(t, said, 1)
	assert.Contains(t, said[0], "a trial could not tell them apart; --draft-layers")

	options.DraftLayers, said = []int{2, 1, 0}, nil
	drafter, err = model.OpenDrafter(t.Context(), options)
	require.NoError(t, err)
	assert.Equal(t, options.DraftLayers, drafter.Info().Layers)
	assert.Empty(t, said)

	options.Draft = blockDrafter
	_, err = model.OpenDrafter(t.Context(), options)
	assert.ErrorContains(t, err, "no EAGLE-3 drafter")
	_, err = specdec.OpenModel(t.Context(), eagleDrafter, specdec.Options{})
	assert.ErrorContains(t, err, "this is a drafter")
}

// tools/reference/trained.py trains the model and its head, and counts with speculators' own layer.
func TestATrainedHeadIsAcceptedAsInPyTorchRoundByRound(t *testing.T) {
	var expected []struct {
		Prompt, Answer []int32
		Accepted       []int
	}
	stored, err := os.ReadFile(filepath.Join(fixture.Dir("qwen35-trained"), "expected.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(stored, &expected))
	model := openFixture(t, "qwen35-trained", specdec.Options{Quant: models.F32})
	drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: specdec.DraftMTP})
	require.NoError(t, err)
	engine, seen := newEngine(t, model, drafter, cold), map[int]bool{}
	for _, want := range expected {
		got := complete(t, engine, specdec.Request{Tokens: want.Prompt, MaxTokens: len(want.Answer), Speculation: specdec.Speculation{Block: 4}})
		assert.Equal(t, want.Answer, got.Tokens)
		assert.Equal(t, want.Accepted, got.Stats.AcceptedByRound)
		for _, count := range want.Accepted {
			seen[count] = true
		}
	}
	assert.Len(t, seen, 4, "some rounds must end at each depth")
}
