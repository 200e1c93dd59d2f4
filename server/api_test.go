package server

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/models"
)

func TestEveryFieldReachesTheEngine(t *testing.T) {
	template := "{{ greeting }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
	r := start(t, "qwen3", specdec.Options{ChatTemplate: template}, Options{})
	want, err := r.engine.Complete(t.Context(), specdec.Request{
		Prompt: "hi<system>brief<user>the\nfox", Raw: true, MaxTokens: 40, IgnoreEnd: true, Logprobs: true, TopLogprobs: 2,
		Sampling: specdec.Sampling{
			Temperature: 1.5, TopK: 50, TopP: 0.9, MinP: 0.02, Seed: math.MaxUint64 - 1,
			RepetitionPenalty: 1.3, PresencePenalty: 0.5, FrequencyPenalty: -0.4, LogitBias: map[int32]float32{7: 2},
		},
	})
	require.NoError(t, err)
	got := r.answer(t, chatPath, `{"model": "org/tiny", "max_completion_tokens": 40.0, "ignore_eos": true, "messages": [
		{"role": "developer", "content": "brief"},
		{"role": "user", "content": [{"type": "text", "text": "the"}, {"type": "text", "text": "fox"}]}],
		"chat_template_kwargs": {"greeting": "hi"}, "logprobs": true, "top_logprobs": 2, "return_token_ids": true,
		"temperature": 1.5, "top_k": 50, "top_p": 0.9, "min_p": 0.02, "seed": -2.0, "logit_bias": {"7": 2},
		"repetition_penalty": 1.3, "presence_penalty": 0.5, "frequency_penalty": -0.4,
		"tools": [ ], "response_format": {"type": "text"}, "user": "x", "audio": null,
		"echo": false, "add_generation_prompt": true, "best_of": 1, "stop_token_ids": []}`)
	choice := got.Choices[0]
	assert.Equal(t, want.PromptTokens, choice.PromptIDs)
	require.Equal(t, want.Tokens, choice.IDs)
	assert.Equal(t, want.Text, choice.Message.Content)
	assert.Equal(t, []string{"chat.completion", "assistant", "length"}, []string{got.Object, choice.Message.Role, choice.Finish})
	assert.Equal(t, []int{len(want.PromptTokens), 40, len(want.PromptTokens) + 40}, []int{got.Usage.Prompt, got.Usage.Completion, got.Usage.Total})
	for i, logprob := range want.Logprobs {
		entry := choice.Logprobs.Content[i]
		assert.Equal(t, []float64{logprob.Value, logprob.Top[1].Value}, []float64{entry.Logprob, entry.Top[1].Logprob})
		assert.Equal(t, fmt.Sprintf("%d", r.engine.Model().Tokenizer.Bytes(logprob.ID)), fmt.Sprint(entry.Bytes))
	}
}

func TestAStreamAddsUpToTheWholeAnswer(t *testing.T) {
	// Lookup learns nothing from earlier requests, so the counts of a repeated one are the same.
	engine := specdec.Options{Draft: specdec.DraftLookup, PrefixBytes: -1}
	r := start(t, "llama", engine, Options{Defaults: specdec.Request{Speculation: specdec.Speculation{Block: 4}}})
	common := object{"temperature": 1, "seed": 3, "n": 2, "return_token_ids": true, "stop": []string{"e", "zz"}, "max_tokens": 60}
	for name, test := range map[string]struct {
		path string
		body object
	}{
		"chat":        {chatPath, with(ask("the fox"), object{"logprobs": true, "top_logprobs": 3})},
		"completions": {completionPath, object{"prompt": []string{"a dog", "é"}, "logprobs": 2}},
		"echo":        {completionPath, object{"prompt": "a dog", "echo": true}},
		"scored echo": {completionPath, object{"prompt": [][]int{{1, 2}, {3}}, "echo": true, "logprobs": 1}},
	} {
		body := with(test.body, common)
		whole := r.answer(t, test.path, body)
		joined := r.answer(t, test.path, with(body, object{"stream": true, "stream_options": object{"include_usage": true}}))
		joined.Object = whole.Object
		assert.Equal(t, whole, joined, name)
		assert.NotEqual(t, whole.Choices[0].IDs, whole.Choices[1].IDs, name)
		bare := r.answer(t, test.path, with(body, object{"stream": true}))
		assert.Nil(t, bare.Usage, name)
		assert.Equal(t, whole.Metrics, bare.Metrics, name)
	}
}

func TestRunningUsageCountsEachChoiceSoFar(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{})
	_, stream := r.fetch(t, completionPath, object{
		"prompt": [][]int{{1, 2, 3}, {4}}, "max_tokens": 30, "ignore_eos": true, "return_token_ids": true,
		"stream": true, "stream_options": object{"continuous_usage_stats": true},
	})
	want := []usage{{Prompt: 3, Total: 3}, {Prompt: 1, Total: 1}}
	for line := range strings.SplitSeq(strings.TrimSuffix(stream, "\n\ndata: [DONE]\n\n"), "\n\n") {
		var event wireResponse
		require.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(line, "data: ")), &event))
		require.Len(t, event.Choices, 1, line)
		soFar, gained := &want[event.Choices[0].Index], len(event.Choices[0].IDs)
		soFar.Completion, soFar.Total = soFar.Completion+gained, soFar.Total+gained
		assert.Equal(t, soFar, event.Usage)
	}
	assert.Equal(t, []int{33, 31}, []int{want[0].Total, want[1].Total})
}

func TestEchoGivesEachChoiceItsOwnPrompt(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{})
	var texts []string
	for _, choice := range r.answer(t, completionPath, object{"prompt": []string{"a", "b"}, "n": 2, "echo": true, "max_tokens": 0}).Choices {
		texts = append(texts, choice.Text)
	}
	assert.Equal(t, []string{"a", "a", "b", "b"}, texts)
}

func TestEchoScoresAPromptAsTransformersDoes(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{Quant: models.F32}, Options{})
	want := fixture.Expected(t, "qwen3")
	vocabulary := len(want.Logits) / len(want.Tokens)
	for _, more := range []int{0, 1} { // lm-evaluation-harness asks for one token, and drops it
		got := r.answer(t, completionPath, object{"prompt": [][]int32{want.Tokens}, "echo": true, "logprobs": 1, "max_tokens": more})
		list := got.Choices[0].Logprobs
		require.Len(t, list.Values, len(want.Tokens)+more)
		assert.Nil(t, list.Values[0])
		assert.Nil(t, list.Top[0])
		for i, token := range want.Tokens[1:] {
			logits, total := want.Logits[i*vocabulary:][:vocabulary], 0.0
			for _, logit := range logits {
				total += math.Exp(float64(logit))
			}
			assert.InDelta(t, float64(logits[token])-math.Log(total), *list.Values[i+1], 1e-3)
			best := math.Inf(-1)
			for _, value := range list.Top[i+1] {
				best = max(best, value)
			}
			assert.InDelta(t, float64(slices.Max(logits))-math.Log(total), best, 1e-3)
		}
	}
}

func TestOffsetsCountCharacters(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{}, Options{})
	choice := r.answer(t, completionPath, object{"prompt": "Xé<|im_end|>Y", "echo": true, "logprobs": 0, "max_tokens": 0}).Choices[0]
	assert.Equal(t, "Xé<|im_end|>Y", choice.Text)
	assert.Equal(t, []string{"X", `bytes:\xc3`, `bytes:\xa9`, "<|im_end|>", "Y"}, choice.Logprobs.Tokens)
	assert.Equal(t, []int{0, 1, 2, 2, 12}, choice.Logprobs.Offsets)
}

func TestDefaults(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{Defaults: specdec.Request{Sampling: specdec.Sampling{Temperature: 2}}})
	tokens := func(more object) []int32 {
		return r.answer(t, completionPath, with(object{"prompt": "a", "ignore_eos": true, "return_token_ids": true}, more)).Choices[0].IDs
	}
	assert.Len(t, tokens(nil), 16)
	assert.NotEqual(t, tokens(nil), tokens(nil), "no seed means a new one")
	assert.NotEqual(t, tokens(object{"seed": -1}), tokens(object{"seed": -1}), "and so does -1")
	assert.Equal(t, tokens(object{"temperature": 0}), tokens(object{"top_p": 0}))
}

func TestAcceptanceFiguresAndMetrics(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{Draft: specdec.DraftNone}, Options{})
	result := &specdec.Result{FinishReason: specdec.FinishStop, Stats: specdec.Stats{
		Rounds: 5, DraftedByRound: []int{3, 0, 3, 3, 3}, AcceptedByRound: []int{3, 0, 0, 1, 2},
	}}
	assert.Equal(t, &figures{5, 2.2, speculation{4, 12, 6, 2.5, 0.5, []int{1, 1, 1, 1}}}, newFigures(result))
	r.metrics.record(result)
	plain := r.answer(t, chatPath, with(ask("a"), object{"max_tokens": 21, "ignore_eos": true}))
	assert.Equal(t, &figures{20, 1, speculation{MeanLength: 1, Histogram: []int{}}}, plain.Metrics)
	r.fetch(t, chatPath, "{")
	_, page := r.fetch(t, "/metrics", nil)
	assert.Subset(t, strings.Split(page, "\n"), []string{
		`vllm:spec_decode_num_drafts_total{model_name="org/tiny"} 4`,
		`vllm:spec_decode_num_draft_tokens_total{model_name="org/tiny"} 12`,
		`vllm:spec_decode_num_accepted_tokens_total{model_name="org/tiny"} 6`,
		`vllm:spec_decode_num_accepted_tokens_per_pos_total{model_name="org/tiny",position="0"} 3`,
		`vllm:spec_decode_num_accepted_tokens_per_pos_total{model_name="org/tiny",position="2"} 1`,
		`vllm:generation_tokens_total{model_name="org/tiny"} 21`,
		`vllm:request_success_total{finished_reason="length",model_name="org/tiny"} 1`,
		`specdec_request_errors_total{model_name="org/tiny",status="400"} 1`,
		`vllm:inter_token_latency_seconds_count{model_name="org/tiny"} 20`,
		`vllm:request_time_per_output_token_seconds_count{model_name="org/tiny"} 1`,
		`vllm:request_queue_time_seconds_count{model_name="org/tiny"} 2`,
		`vllm:num_preemptions_total{model_name="org/tiny"} 0`,
	})
}

func TestModelsAndKey(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{APIKey: "secret"})
	for _, path := range []string{"/v1/models", "/metrics", chatPath, completionPath, responsesPath, messagesPath, "/tokenize", "/detokenize"} {
		for _, key := range []string{"", "Bearer secre", "Basic secret"} {
			status, _ := r.fetch(t, path, nil, "Authorization", key)
			assert.Equal(t, http.StatusUnauthorized, status)
		}
	}
	status, _ := r.fetch(t, "/health", nil)
	assert.Equal(t, http.StatusOK, status)
	_, card := r.fetch(t, "/v1/models/org/tiny", nil, "Authorization", "bearer secret")
	assert.JSONEq(t, fmt.Sprintf(`{"id":"org/tiny","object":"model","created":%d,"owned_by":"specdec","max_model_len":2048}`, r.created), card)
	for _, path := range []string{"/v1/models", "/v1/models/"} {
		_, list := r.fetch(t, path, nil, "X-Api-Key", "secret")
		assert.JSONEq(t, string(encode(object{"object": "list", "data": []json.RawMessage{[]byte(card)}})), list)
	}
}

func TestAKeyThatNoHeaderCanCarryIsRefused(t *testing.T) {
	_, err := New(newServer(t, "llama", specdec.Options{}, Options{}).engine, Options{APIKey: "secret\n"})
	assert.ErrorContains(t, err, "line break")
}
