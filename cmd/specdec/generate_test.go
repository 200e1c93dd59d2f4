package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
)

type outcome struct {
	code           int
	stdout, stderr string
}

func execute(ctx context.Context, stdin string, arguments ...string) outcome {
	var stdout, stderr strings.Builder
	code := run(ctx, arguments, &console{stdin: strings.NewReader(stdin), stdout: &stdout, stderr: &stderr})
	return outcome{code, stdout.String(), stderr.String()}
}

func generateTiny(ctx context.Context, stdin string, arguments ...string) outcome {
	common := []string{"generate", "--model", fixture.Dir("qwen3"), "--device", "cpu", "--threads", "1", "--max-tokens", "40"}
	return execute(ctx, stdin, append(common, arguments...)...)
}

func answerOf(t *testing.T, o outcome) (answer answerJSON) {
	t.Helper()
	require.Zero(t, o.code, o.stderr)
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &answer))
	return answer
}

func TestGenerateStreamsTheTextThatJSONHolds(t *testing.T) {
	plain := answerOf(t, generateTiny(t.Context(), "", "--json", "--draft", "none", "--temperature", "0.4", "the fox"))
	require.Len(t, plain.Tokens, 40)
	require.Equal(t, make([]int, 39), plain.Stats.AcceptedByRound)

	streamed := generateTiny(t.Context(), "\ufeffthe fox\r\n", "--temperature", "0.4")
	require.Equal(t, plain.Text+"\n", streamed.stdout)
	require.Contains(t, streamed.stderr, "drafting by n-gram lookup")
	require.Contains(t, streamed.stderr, "40 tokens")

	other := answerOf(t, generateTiny(t.Context(), "", "--json", "--temperature", "0.4", "--seed", "1", "the fox"))
	require.NotEqual(t, plain.Tokens, other.Tokens)
}

func TestATemplateFileMayBeUTF16AndHasALimit(t *testing.T) {
	withTemplate := func(source string) outcome {
		path := filepath.Join(t.TempDir(), "template.jinja")
		require.NoError(t, os.WriteFile(path, []byte(source), 0o666))
		return generateTiny(t.Context(), "", "--json", "--chat-template", path, "hi")
	}
	require.Equal(t, answerOf(t, withTemplate("{{1}}")).PromptTokens,
		answerOf(t, withTemplate("\xff\xfe{\x00{\x001\x00}\x00}\x00")).PromptTokens)
	require.Contains(t, withTemplate(strings.Repeat("x", 1<<20)).stderr, "template.jinja is over the limit of 256 KiB")
}

func TestStdinMayBeUTF16(t *testing.T) {
	want := answerOf(t, generateTiny(t.Context(), "", "--json", "hé")).PromptTokens
	for _, text := range []string{"\xff\xfeh\x00\xe9\x00\r\x00\n\x00", "\xfe\xff\x00h\x00\xe9"} {
		require.Equal(t, want, answerOf(t, generateTiny(t.Context(), text, "--json")).PromptTokens)
	}
}

func TestAFilterWithoutATemperatureGetsANote(t *testing.T) {
	require.Contains(t, generateTiny(t.Context(), "", "--top-p", "0.9", "a").stderr, "no effect")
	require.NotContains(t, generateTiny(t.Context(), "", "--top-p", "0.9", "--temperature", "1", "a").stderr, "no effect")
}

func TestGenerateJSONKeepsItsFieldNames(t *testing.T) {
	o := generateTiny(t.Context(), "", "--json", "--raw", "--max-tokens", "1", "a")
	var object struct {
		Stats  map[string]any `json:"stats"`
		Reason string         `json:"finish_reason"`
		Prompt []int          `json:"prompt_tokens"`
	}
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &object))
	require.Equal(t, "length", object.Reason)
	require.Len(t, object.Prompt, 1)
	require.Subset(t, object.Stats, map[string]any{
		"rounds": 0., "drafted": 0., "accepted": 0., "accepted_by_round": []any{}, "acceptance_length": 1., "tokens_per_second": 0.,
	})
}

func TestGenerateAppliesTemplateFlags(t *testing.T) {
	template := filepath.Join(t.TempDir(), "chat.jinja")
	source := "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}{% if enable_thinking %}think{% endif %}"
	require.NoError(t, os.WriteFile(template, []byte(source), 0o600))
	answer := answerOf(t, generateTiny(t.Context(), "", "--json", "--chat-template", template, "--system", "a", "--thinking", "b"))
	tokenizer, err := specdec.OpenTokenizer(t.Context(), fixture.Dir("qwen3"), specdec.Options{})
	require.NoError(t, err)
	require.Equal(t, "system:a;user:b;think", tokenizer.Decode(answer.PromptTokens))
}

func TestBadInputGetsOneLineAndItsExitCode(t *testing.T) {
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	cut, pickled, base := fixture.Copy(t, "qwen3"), fixture.Copy(t, "qwen3"), fixture.Copy(t, "qwen3")
	require.NoError(t, os.WriteFile(filepath.Join(base, "tokenizer_config.json"), []byte("{}"), 0o600))
	require.NoError(t, os.Truncate(filepath.Join(cut, "model.safetensors"), 30000))
	require.NoError(t, os.Rename(filepath.Join(pickled, "model.safetensors"), filepath.Join(pickled, "pytorch_model.bin")))
	for _, c := range []struct {
		code             int
		cause, arguments string
	}{
		{exitFailed, "nobody/nothing", "--model nobody/nothing a"},
		{exitFailed, "model.safetensors", "--model " + cut + " a"},
		{exitFailed, "pickle", "--model " + pickled + " a"},
		{exitFailed, `"gpt2" is not supported`, "--model " + fixture.WithConfig(t, "llama", map[string]any{"model_type": "gpt2"}) + " a"},
		{exitFailed, "this is a drafter", "--model bundled a"},
		{exitFailed, "hidden", "--draft bundled a"},
		{exitFailed, "too long", strings.Repeat("a", 1<<20)},
		{exitFailed, "--chat-template", "--chat-template absent.jinja a"},
		{exitUsage, "empty", ""},
		{exitUsage, "temperature", "--temperature -1 a"},
		{exitUsage, "temperature", "--temperature NaN a"},
		{exitUsage, "top-p", "--top-p 0 a"},
		{exitUsage, "top-k", "--top-k -3 a"},
		{exitUsage, "min-p", "--min-p 2 a"},
		{exitUsage, "--max-tokens", "--max-tokens 0 a"},
		{exitUsage, "--block", "--block 0 a"},
		{exitUsage, "tree", "--tree 100000 a"},
		{exitUsage, "--threads", "--threads -1 a"},
		{exitUsage, "--draft-window", "--draft-window -1 a"},
		{exitUsage, "--quant", "--quant q3 a"},
		{exitUsage, "--raw", "--raw --system s a"},
		{exitUsage, "stop string", "--stop= a"},
		{exitUsage, "--colour", "--colour a"},
		{exitUsage, "in quotes", "two words"},
		{exitUsage, "starts with a dash", "-1+2"},
		{exitUsage, "--raw", "--model " + base + " --draft auto a"},
	} {
		o := generateTiny(t.Context(), "", append([]string{"--draft", "none"}, strings.Fields(c.arguments)...)...)
		require.Equal(t, c.code, o.code, o.stderr)
		require.Contains(t, o.stderr, c.cause)
		require.Equal(t, 1, strings.Count(o.stderr, "\n"), o.stderr)
		require.Empty(t, o.stdout)
	}
}

func TestAnInterruptHasItsOwnExitCode(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.Equal(t, outcome{exitInterrupted, "", "specdec: interrupted\n"}, generateTiny(ctx, "", "--draft", "none", "a"))
}

func TestHelpIsAnAnswerUnlessNothingWasAsked(t *testing.T) {
	help := execute(t.Context(), "", "--help")
	require.Zero(t, help.code)
	require.Contains(t, help.stdout, "generate")
	require.Equal(t, outcome{exitUsage, "", help.stdout}, execute(t.Context(), ""))
	require.Equal(t, help, execute(t.Context(), "", "help"))
}

func TestGuessesAreTintedAndTextCannotSteerTheTerminal(t *testing.T) {
	tokens := []specdec.Token{{Text: "a", Guessed: true}, {Text: "\x1b[2J\n"}}
	require.Equal(t, "\x1b[32ma\x1b[0m\ufffd[2J\n", tinted(tokens, true))
	require.Equal(t, "a\ufffd[2J\n", tinted(tokens, false))
}

func TestVersionNeedsNoCommand(t *testing.T) {
	o := execute(t.Context(), "", "--version")
	require.Zero(t, o.code, o.stderr)
	require.Regexp(t, `^specdec \S+ go1\.\S+ \w+/\w+\n$`, o.stdout)
}

func TestGenerateKeepsToASchema(t *testing.T) {
	withSchema := func(schema string, arguments ...string) outcome {
		path := filepath.Join(t.TempDir(), "schema.json")
		require.NoError(t, os.WriteFile(path, []byte(schema), 0o666))
		return generateTiny(t.Context(), "", append(arguments, "--json", "--schema", path, "hi")...)
	}
	const schema = "{\"const\":\r\n[1]}"
	plain := answerOf(t, withSchema(schema, "--block", "1"))
	require.JSONEq(t, "[1]", plain.Text)
	utf16 := "\xff\xfe" + strings.Join(strings.Split(schema, ""), "\x00") + "\x00"
	for _, saved := range []string{schema, "\ufeff" + schema, utf16} {
		require.Equal(t, plain.Text, answerOf(t, withSchema(saved)).Text)
	}
	for schema, cause := range map[string]string{
		`{"uniqueItems": true}`: `--schema: "uniqueItems" at "#" cannot be enforced`, "{\n,": "not JSON: line 2", "": "is empty",
	} {
		refused := withSchema(schema)
		require.Equal(t, exitUsage, refused.code)
		require.Contains(t, refused.stderr, cause)
	}
}
