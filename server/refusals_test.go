package server

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
)

type refusal struct {
	path        string
	body        any
	status      int
	code, param string
}

func refusals() []refusal {
	const invalid, unsupported = "invalid_value", "unsupported_parameter"
	chat := func(code, param string, value any) refusal {
		return refusal{chatPath, with(ask("a"), object{param: value}), 400, code, param}
	}
	completion := func(code, param string, value any) refusal {
		return refusal{completionPath, with(object{"prompt": "a"}, object{param: value}), 400, code, param}
	}
	message := func(code, param string, value any) refusal {
		return refusal{chatPath, object{"messages": []any{value}}, 400, code, "messages[0]" + param}
	}
	prediction := func(code, param string, value object) refusal {
		return refusal{chatPath, with(ask("a"), object{"prediction": value}), 400, code, "prediction" + param}
	}
	return []refusal{
		{chatPath, "", 400, "invalid_json", ""},
		{chatPath, "null", 400, "invalid_json", ""},
		{chatPath, `{"messages": [`, 400, "invalid_json", ""},
		{chatPath, `{} {}`, 400, "invalid_json", ""},
		{chatPath, `{"a":` + strings.Repeat("[", 20_000), 400, "invalid_json", ""},
		{completionPath, "{\"prompt\": \"\xe9\"}", 400, "invalid_json", ""},
		{chatPath, nil, 405, "method_not_allowed", ""},
		{"/v1/embeddings", "{}", 404, "unknown_url", ""},
		{"/v1/models/other", nil, 404, "model_not_found", "model"},
		{chatPath, with(ask("a"), object{"model": "org/other"}), 404, "model_not_found", "model"},
		{chatPath, with(ask("a"), object{"stream_options": object{"x": 1}}), 400, unsupported, "stream_options.x"},
		{chatPath, with(ask(strings.Repeat("a", 5000)), object{"stream": true}), 400, "context_length_exceeded", "messages"},
		{completionPath, object{"prompt": [][]int{{1}, {300}}, "stream": true}, 400, invalid, "prompt"},
		chat(invalid, "messages", nil), chat(invalid, "messages", "hi"),
		chat(invalid, "temperature", -1), chat(invalid, "temperature", "hot"), chat(invalid, "temperature", json.RawMessage("1e999")),
		chat(invalid, "top_p", 2), chat(invalid, "top_k", -2), chat(invalid, "min_p", -1), chat(invalid, "repetition_penalty", 0),
		chat(invalid, "max_tokens", 0), chat(invalid, "max_tokens", 1.5), chat(invalid, "n", 0), chat(invalid, "n", 65),
		chat(invalid, "seed", "1"), chat(invalid, "stream", "yes"), chat(invalid, "top_logprobs", 2), chat(invalid, "logprobs", 1),
		chat(invalid, "stop", ""), chat(invalid, "stop", []any{"a", nil}), chat(invalid, "stop", 1),
		chat(invalid, "logit_bias", object{"300": 1}), chat(invalid, "logit_bias", object{"a": 1}), chat(invalid, "logit_bias", object{"1": 101}),
		chat(invalid, "chat_template_kwargs", object{"messages": 1}),
		chat(unsupported, "tools", []object{{"type": "function"}}), chat(unsupported, "tool_choice", "required"),
		chat(unsupported, "response_format", object{"type": "json_object"}), chat(unsupported, "store", true),
		chat(unsupported, "chat_template", "x"), chat(unsupported, "Temperature", 1), chat(unsupported, "echo", true),
		chat(invalid, "cache_salt", ""), chat(invalid, "cache_salt", 1), chat(invalid, "cache_salt", strings.Repeat("a", 1025)),
		chat(invalid, "prediction", "a"), prediction(invalid, ".type", object{"content": "a"}),
		prediction(invalid, ".content", object{"type": "content"}),
		prediction(invalid, ".content", object{"type": "content", "content": strings.Repeat("a", 5000)}),
		prediction(invalid, ".content[0].type", object{"type": "content", "content": []object{{"type": "image_url"}}}),
		prediction(unsupported, ".x", object{"type": "content", "content": "a", "x": 1}),
		message(invalid, "", 1), message(invalid, ".role", object{"role": "tool", "content": "a"}),
		message(invalid, ".content", object{"role": "user"}),
		message(unsupported, ".name", object{"role": "user", "content": "a", "name": "b"}),
		message(invalid, ".content[0].type", object{"role": "user", "content": []object{{"type": "image_url"}}}),
		completion(invalid, "prompt", nil), completion(invalid, "prompt", ""), completion(invalid, "prompt", []int{}),
		completion(invalid, "prompt", []any{1, nil}), completion(invalid, "prompt", []any{1, "a"}), completion(invalid, "prompt", []int{-1}),
		completion(invalid, "max_tokens", -1), completion(invalid, "logprobs", 21),
		completion(unsupported, "best_of", 3), completion(unsupported, "suffix", "b"),
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{})
	for _, want := range refusals() {
		status, text := r.fetch(t, want.path, want.body)
		var got wireResponse
		require.NoError(t, json.Unmarshal([]byte(text), &got), "%.80v", want.body)
		require.NotNil(t, got.Error, "%.80v", want.body)
		assert.Equal(t, []any{want.status, want.code, want.param}, []any{status, got.Error.Code, got.Error.Param}, got.Error.Message)
	}
	status, _ := r.fetch(t, chatPath, ask("a"), "Sec-Fetch-Site", "cross-site")
	assert.Equal(t, http.StatusForbidden, status)
}

func TestALargeBodyGets413WithOrWithoutALength(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{MaxBodyBytes: 100})
	fits := `{"prompt": "a"}` + strings.Repeat(" ", 85)
	r.answer(t, completionPath, fits)
	for _, body := range []io.Reader{strings.NewReader(fits + " "), io.MultiReader(strings.NewReader(fits + " "))} {
		response, err := r.client.Post(r.url+completionPath, "", body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
	}
}

func TestAClientThatSendsEverythingFirstStillSeesItsRefusal(t *testing.T) {
	for want, key := range map[string]string{"body_too_large": "", "invalid_api_key": "secret"} {
		r := start(t, "llama", specdec.Options{}, Options{APIKey: key})
		connection := r.dial(t, ask(strings.Repeat("a", 24<<20)), 1)
		answer, err := io.ReadAll(connection)
		require.NoError(t, errors.Join(err, connection.Close()))
		assert.Contains(t, string(answer), want)
	}
}

func TestOneBadPromptStartsNoneOfTheOthers(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{})
	status, _ := r.fetch(t, completionPath, object{"prompt": [][]int{{1}, {2}, {300}}})
	assert.Equal(t, http.StatusBadRequest, status)
	_, page := r.fetch(t, "/metrics", nil)
	assert.NotContains(t, page, "vllm:request_success_total")
}

// FuzzRequest holds that any body gets an answer or a client's error, in JSON.
func FuzzRequest(f *testing.F) {
	s := newServer(f, "llama", specdec.Options{}, Options{MaxBodyBytes: 400, Defaults: specdec.Request{MaxTokens: 2}})
	f.Add(true, `{"messages":[{"role":"user","content":[{"type":"text","text":"a"}]}],"chat_template_kwargs":{"a":[1]},"seed":1}`)
	f.Add(false, `{"prompt":[[1,2],[3]],"echo":true,"logprobs":2,"logit_bias":{"5":-100},"stop":["a"],"temperature":1e-30,"top_p":0.5}`)
	f.Add(false, `{"prompt":"a","stream":true,"stream_options":{"include_usage":true},"n":2,"repetition_penalty":1e-30,"min_p":1}`)
	for _, seed := range refusals() {
		if body, ok := seed.body.(object); ok && len(encode(body)) < 400 {
			f.Add(seed.path == chatPath, string(encode(body)))
		}
	}
	f.Fuzz(func(t *testing.T, chat bool, body string) {
		path, recorder := completionPath, httptest.NewRecorder()
		if chat {
			path = chatPath
		}
		s.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
		require.Less(t, recorder.Code, http.StatusInternalServerError, recorder.Body.String())
		if recorder.Header().Get("Content-Type") != "application/json" {
			_, err := joinStream(recorder.Body)
			require.NoError(t, err)
			return
		}
		var got wireResponse
		require.NoError(t, json.Unmarshal(recorder.Body.Bytes(), &got))
		require.Equal(t, recorder.Code == http.StatusOK, got.Error == nil && len(got.Choices) > 0)
	})
}
