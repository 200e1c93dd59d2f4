package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/fixture"
)

func overTinySuite(ctx context.Context, command string, arguments ...string) outcome {
	common := []string{command, "--model", fixture.Dir("qwen3"), "--device", "cpu", "--threads", "1", "--limit", "3", "--max-tokens", "12"}
	return execute(ctx, "", append(common, arguments...)...)
}

func TestEvalReportsARunForEachDrafterAndSetting(t *testing.T) {
	for _, mode := range [][]string{{}, {"--replay"}} {
		out := t.TempDir()
		o := overTinySuite(t.Context(), "eval",
			append(mode, "--draft", "ngram", "--draft", "none", "--block", "2,4", "--tree", "0,8", "--out", out, "--json")...)
		require.Zero(t, o.code, o.stderr)
		assert.Contains(t, o.stderr, "3 of 3 prompts")
		var report struct{ Runs []map[string]any }
		require.NoError(t, json.Unmarshal([]byte(o.stdout), &report))
		require.Len(t, report.Runs, 5)
		run := report.Runs[2]
		assert.Equal(t, []any{"ngram", 2.0, 8.0, 3.0}, []any{run["draft"], run["block"], run["tree"], run["prompts"]})
		assert.Equal(t, 1.0, report.Runs[4]["acceptance_length"])
		assert.Equal(t, len(mode) == 0, run["speedup"] != nil)
		for _, name := range []string{"report.json", "report.csv", "report.html", "answers.jsonl"} {
			assert.FileExists(t, filepath.Join(out, name))
		}
	}
}

func TestEvalSaysHowRecyclingBegan(t *testing.T) {
	warmUp := filepath.Join(t.TempDir(), "other.txt")
	require.NoError(t, os.WriteFile(warmUp, []byte("one\ntwo\nthree\nfour\n"), 0o600))
	for want, arguments := range map[string][]string{"cold": {}, "warm, with its memory of 4 prompts of other": {"--warm-up", warmUp}} {
		o := overTinySuite(t.Context(), "eval", append(arguments, "--draft", "recycle", "--tree", "8")...)
		require.Zero(t, o.code, o.stderr)
		assert.Contains(t, strings.Join(strings.Fields(o.stdout), " "), "recycle began each prompt "+want)
	}
}

func TestShardsMergeAndPassTheGate(t *testing.T) {
	evaluate := func(arguments ...string) string {
		out := t.TempDir()
		o := overTinySuite(t.Context(), "eval", append(arguments, "--replay", "--draft", fixture.Dir("qwen3"), "--out", out)...)
		require.Zero(t, o.code, o.stderr)
		return out
	}
	whole, first, merged := evaluate(), evaluate("--shard", "1/2"), t.TempDir()
	assert.Equal(t, exitFailed, execute(t.Context(), "", "merge", first, "--out", merged).code)
	assert.Zero(t, execute(t.Context(), "", "merge", evaluate("--shard", "2/2"), first, "--out", merged).code)
	assert.Zero(t, execute(t.Context(), "", "compare", whole, merged, "--max-drop", "0%").code)

	for want, other := range map[string]string{"DROPPED": evaluate("--block", "1"), "tokens changed": evaluate("--temperature", "2")} {
		o := execute(t.Context(), "", "compare", whole, other)
		assert.Equal(t, exitMismatch, o.code)
		assert.Contains(t, o.stdout, want)
	}
	assert.Equal(t, exitUsage, execute(t.Context(), "", "compare", whole, merged, "--max-drop", "2").code)
}

func TestEvalRefusesToResumeWithAnotherWindow(t *testing.T) {
	arguments := []string{"--replay", "--draft", "../../draft/dflash/testdata/zlab", "--out", t.TempDir()}
	require.Zero(t, overTinySuite(t.Context(), "eval", arguments...).code)
	o := overTinySuite(t.Context(), "eval", append(arguments, "--draft-window", "8")...)
	assert.Equal(t, exitFailed, o.code)
	assert.Contains(t, o.stderr, "the weights or options of")
}

func TestAutoResumesWithTheDrafterThatBeganAFolder(t *testing.T) {
	for _, resuming := range [][]string{nil, {"--draft", "auto", "--draft", "ngram"}} {
		common := []string{"--replay", "--json", "--out", t.TempDir()}
		first := overTinySuite(t.Context(), "eval", append(common, "--draft", "ngram")...)
		require.Zero(t, first.code, first.stderr)
		again := overTinySuite(t.Context(), "eval", append(common, resuming...)...)
		require.Zero(t, again.code, again.stderr)
		assert.Equal(t, first.stdout, again.stdout)
	}
}

func TestSuiteCommandsExitCodes(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	for _, arguments := range []string{
		"eval --block 0", "eval --tree 9999", "eval --shard 0/2 --out", "eval --shard 1/2", "eval --replay --controller",
		"eval --protocol other", "eval --samples 0", "eval --raw --thinking", "eval --stop=", "eval --warm-up=",
		"capture --out", "capture --layers 1,x --out", "capture --layers 3 --out", "capture --layers 1 --positions answer --out",
	} {
		words := strings.Fields(arguments)
		if strings.HasSuffix(arguments, "--out") {
			words = append(words, out)
		}
		o := overTinySuite(t.Context(), words[0], words[1:]...)
		assert.Equal(t, exitUsage, o.code, "%s: %s", arguments, o.stderr)
	}
	assert.NoDirExists(t, out)
	assert.Equal(t, exitFailed, overTinySuite(t.Context(), "eval", "--suite", out).code)

	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	assert.Equal(t, exitInterrupted, overTinySuite(interrupted, "eval").code)
}

func TestCaptureStatesItsSizeFirstAndTakesAllLayers(t *testing.T) {
	suite, out := filepath.Join(t.TempDir(), "prompts.txt"), t.TempDir()
	require.NoError(t, os.WriteFile(suite, []byte("the fox\nthe dog\n"), 0o666))
	o := overTinySuite(t.Context(), "capture", "--suite", suite, "--layers", "all", "--positions", "last", "--out", out)
	require.Zero(t, o.code, o.stderr)
	assert.True(t, strings.HasPrefix(o.stderr, "specdec: capturing 1.6 kB in 2 files"), o.stderr)
	files, err := filepath.Glob(filepath.Join(out, "*.safetensors"))
	require.NoError(t, err)
	require.Len(t, files, 2)
	_, states, err := capture.ReadFile(files[0])
	require.NoError(t, err)
	assert.Equal(t, []int{0, 1, 2}, states.Layers())
}

func TestEvalSaysWhatGreedyDecodingIgnores(t *testing.T) {
	o := overTinySuite(t.Context(), "eval", "--replay", "--seed", "7", "--samples", "2")
	assert.Contains(t, o.stderr, "--seed have no effect")
	assert.Contains(t, o.stdout, "2 samples are all the same text")
}
