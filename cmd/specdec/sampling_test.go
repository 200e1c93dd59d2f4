package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
)

func modelThatSamples(t *testing.T) string {
	dir := fixture.Copy(t, "qwen3")
	settings := `{"do_sample": true, "temperature": 1.5, "top_k": 7, "num_beams": 4}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "generation_config.json"), []byte(settings), 0o600))
	return dir
}

func TestGenerateSamplesAsTheModelSaysOnlyWhenAsked(t *testing.T) {
	model := modelThatSamples(t)
	tokens := func(flags string) []int32 {
		return answerOf(t, generateTiny(t.Context(), "", strings.Fields("a --json --draft none --model "+model+" "+flags)...)).Tokens
	}
	greedy, sampled := tokens("--temperature 0"), tokens("--temperature 1.5 --top-k 7")
	require.NotEqual(t, greedy, sampled)
	require.Equal(t, greedy, tokens(""))
	require.Equal(t, sampled, tokens("--sampling model"))
	require.Equal(t, greedy, tokens("--sampling model --temperature 0"))
	require.Equal(t, tokens("--temperature 1.5"), tokens("--top-k 0 --sampling model"))
	require.Contains(t, generateTiny(t.Context(), "", "a", "--model", model, "--sampling", "model").stderr, "not supported: num_beams")
}

func TestEvalAndCaptureSampleAsTheModelSays(t *testing.T) {
	model := modelThatSamples(t)
	for command, own := range map[string]string{"eval": "--replay --draft ngram", "capture": "--layers 0 --answers generated"} {
		common := own + " --model " + model + " --out " + t.TempDir()
		// A run resumes in a folder only with the sampling that began it.
		for i, flags := range []string{"--sampling model", "--temperature 1.5 --top-k 7", "--temperature 1.5"} {
			o := overTinySuite(t.Context(), command, strings.Fields(common+" "+flags)...)
			require.Equal(t, i < 2, o.code == 0, "%s %s: %s", command, flags, o.stderr)
		}
	}
}

func TestServeTakesItsDefaultsFromTheModel(t *testing.T) {
	shared := []string{"--model", modelThatSamples(t), "--device", "cpu", "--draft", "none", "--sampling", "model"}
	ctx, terminate := context.WithCancel(t.Context())
	defer terminate()
	notes, stderr := io.Pipe()
	exited := make(chan int, 1)
	go func() {
		exited <- run(ctx, append([]string{"serve", "--addr", "127.0.0.1:0"}, shared...), &console{stderr: stderr})
		_ = stderr.Close()
	}()
	var url string
	for lines := bufio.NewScanner(notes); url == "" && lines.Scan(); {
		url = regexp.MustCompile(`http://\S+`).FindString(lines.Text())
	}
	require.NoError(t, notes.Close())
	answer := func(settings string) string {
		body := `{"prompt": "a", "seed": 1, "max_tokens": 30` + settings + `}`
		response, err := http.Post(url+"/completions", "application/json", strings.NewReader(body))
		require.NoError(t, err)
		defer response.Body.Close()
		var completion struct{ Choices []struct{ Text string } }
		require.NoError(t, json.NewDecoder(response.Body).Decode(&completion))
		require.Len(t, completion.Choices, 1)
		return completion.Choices[0].Text
	}
	require.Equal(t, answer(`, "temperature": 1.5, "top_k": 7`), answer(""))
	require.NotEqual(t, answer(`, "temperature": 1, "top_k": 0`), answer(""))
	terminate()
	require.Zero(t, <-exited)
}
