package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
)

func TestAdaptWritesADrafterThatGenerateLoads(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	out, suite := filepath.Join(t.TempDir(), "drafter"), filepath.Join(t.TempDir(), "prompts.txt")
	require.NoError(t, os.WriteFile(suite, []byte("Name a colour.\nName a river.\n"), 0o600))
	model := []string{"--model", fixture.Dir("llama-odd"), "--device", "cpu", "--threads", "1"}
	command := slices.Concat([]string{"adapt", "--from", "../../draft/dflash/testdata/zlab", "--tokens", "200", "--suite", suite, "--out", out}, model)

	refused := execute(t.Context(), "", command...)
	require.Equal(t, exitUsage, refused.code)
	require.Contains(t, refused.stderr, "with --donor")

	adapted := execute(t.Context(), "", append(command, "--donor", fixture.Dir("qwen3"))...)
	require.Zero(t, adapted.code, adapted.stderr)
	require.Contains(t, adapted.stderr, "200 of 200 tokens")
	require.Regexp(t, `gives \d\.\d\d tokens a round, and lookup gives \d\.\d\d`, adapted.stdout)

	generate := func(draft string) answerJSON {
		return answerOf(t, execute(t.Context(), "", slices.Concat([]string{"generate", "--json", "--max-tokens", "20", "--block", "4", "--draft", draft, "Hi"}, model)...))
	}
	got := generate(out)
	require.Equal(t, generate("none").Tokens, got.Tokens)
	require.Positive(t, got.Stats.Drafted)
}
