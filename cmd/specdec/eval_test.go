package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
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

func TestAutoResumesWithTheDrafterThatBeganAFolderOfVersion1(t *testing.T) {
	for _, resuming := range [][]string{nil, {"--draft", "auto", "--draft", "ngram"}} {
		common := []string{"--replay", "--json", "--out", t.TempDir()}
		first := overTinySuite(t.Context(), "eval", append(common, "--draft", "ngram")...)
		require.Zero(t, first.code, first.stderr)
		path := filepath.Join(common[3], "results", "setup.json")
		setup, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, []byte(strings.Replace(string(setup), `"version": 2`, `"version": 1`, 1)), 0o600))
		again := overTinySuite(t.Context(), "eval", append(common, resuming...)...)
		require.Zero(t, again.code, again.stderr)
		assert.Equal(t, first.stdout, again.stdout)
	}
}

func TestAutoCanJoinAnEvaluation(t *testing.T) {
	common := []string{"--replay", "--json", "--out", t.TempDir(), "--draft", "ngram"}
	require.Len(t, runsOf(t, overTinySuite(t.Context(), "eval", common...)), 1)
	assert.Len(t, runsOf(t, overTinySuite(t.Context(), "eval", append(common, "--draft", "auto")...)), 2)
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

func runsOf(t *testing.T, o outcome) []map[string]any {
	require.Zero(t, o.code, o.stderr)
	var report struct{ Runs []map[string]any }
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &report))
	return report.Runs
}

func TestRepeatedFlagsSweepOrSaySo(t *testing.T) {
	o := overTinySuite(t.Context(), "eval", "--json", "--draft", "ngram", "--temperature", "0,0.6", "--temperature", "1",
		"--rule", "argmax", "--rule", "rejection", "--seed", "1", "--seed", "2", "--system", "It's me")
	runs := runsOf(t, o)
	require.Len(t, runs, 6)
	assert.Equal(t, []any{0.6, "rejection"}, []any{runs[3]["temperature"], runs[3]["rule"]})
	assert.Contains(t, o.stderr, "--seed is given 2 times")
	assert.Contains(t, o.stderr, "the limit of 3 leaves out")
	assert.Contains(t, o.stdout, `--seed 2 --system 'It'\\''s me'"`)
}

func TestADraftBlockIsTheDraftersOwnBlockSize(t *testing.T) {
	const drafter = "../../draft/dflash/testdata/zlab"
	edited := t.TempDir()
	require.NoError(t, os.CopyFS(edited, os.DirFS(drafter)))
	config, err := os.ReadFile(filepath.Join(edited, "config.json"))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(edited, "config.json"), regexp.MustCompile(`"block_size": *\d+`).ReplaceAll(config, []byte(`"block_size": 11`)), 0o666))

	common := []string{"--replay", "--json", "--trace", "--temperature", "5"}
	want := runsOf(t, overTinySuite(t.Context(), "eval", append(common, "--draft", edited)...))[0]
	runs := runsOf(t, overTinySuite(t.Context(), "eval", append(common, "--draft", drafter, "--draft", "ngram", "--draft-block", "3,11")...))
	require.Len(t, runs, 3)
	assert.Equal(t, []any{3.0, 3.0, 11.0, "ngram"}, []any{runs[0]["block"], runs[0]["draft_block"], runs[1]["block"], runs[2]["draft"]})
	assert.Equal(t, want["failures"], runs[1]["failures"])
	assert.Equal(t, exitUsage, overTinySuite(t.Context(), "eval", "--draft", "ngram", "--draft-block", "4").code)
}

func TestARecordOrCaptureRemembersItsJob(t *testing.T) {
	suite, record, captured := filepath.Join(t.TempDir(), "own.txt"), t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(suite, []byte("one\ntwo\nthree\nfour\n"), 0o600))
	job := []string{"--suite", suite, "--temperature", "2", "--seed", "4", "--system", "Hi"}
	want := runsOf(t, overTinySuite(t.Context(), "eval", append(job, "--json", "--draft", "ngram", "--record", record)...))
	require.Zero(t, overTinySuite(t.Context(), "capture", append(job, "--layers", "1", "--answers", "generated", "--dtype", "bf16", "--out", captured)...).code)
	require.NoError(t, os.Rename(suite, suite+".gz"))
	again := func(arguments ...string) []map[string]any {
		return runsOf(t, execute(t.Context(), "", append([]string{"eval", "--model", fixture.Dir("qwen3"), "--device", "cpu", "--json", "--draft", "ngram"}, arguments...)...))
	}
	assert.Equal(t, 1.0, again("--record", record, "--limit", "1")[0]["prompts"])
	assert.Equal(t, want, again("--record", record))
	assert.Equal(t, want, again("--record", record, "--thinking=false"), "the system message is still remembered")
	assert.Equal(t, want, again("--record", captured))
	assert.Equal(t, want, again("--record", captured, "--suite", suite+".gz"))
}

func TestPromptsPrintsWhatIsRead(t *testing.T) {
	suite := filepath.Join(t.TempDir(), "s.csv")
	require.NoError(t, os.WriteFile(suite, []byte("a,b\nx,y\n"), 0o600))
	o := execute(t.Context(), "", "prompts", "--suite", suite, "--prompt-template", `{a}\n{b} \\neq`)
	assert.JSONEq(t, `{"suite":"s","id":"1","turns":["x\ny \\neq"]}`, o.stdout, o.stderr)
}
