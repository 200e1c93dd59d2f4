package server

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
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
	inChat := func(param string, more object) refusal {
		return refusal{chatPath, with(ask("a"), more), 400, invalid, param}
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
		chat(invalid, "stop", []any{"a", nil}), chat(invalid, "stop", 1),
		chat(invalid, "logit_bias", object{"300": 1}), chat(invalid, "logit_bias", object{"a": 1}), chat(invalid, "logit_bias", object{"1": 101}),
		chat(invalid, "chat_template_kwargs", object{"messages": 1}),
		chat(invalid, "tool_choice", "required"), chat(invalid, "tool_choice", "always"), chat(invalid, "reasoning_effort", "some"),
		chat(invalid, "stop_token_ids", []int{300}), chat(invalid, "min_tokens", 25), chat(invalid, "thinking_token_budget", -2),
		chat(invalid, "guided_regex", "a("), chat(invalid, "guided_choice", []string{}), chat(invalid, "guided_json", "{"),
		chat(unsupported, "guided_grammar", "root ::= x"), chat(unsupported, "mirostat", 2), chat(unsupported, "functions", []int{1}),
		inChat("tools[0].function", object{"tools": []object{{"type": "function"}}}),
		inChat("tools[0].type", object{"tools": []object{{"type": "custom"}}}),
		inChat("tools[0].function.name", object{"tools": []object{function("a b", "{}")}}),
		inChat("tools[1].function.name", object{"tools": []object{weather, weather}}),
		inChat("tools[0].function.parameters", object{"tools": []object{function("a", "[]")}}),
		inChat("tools[1]", object{"tools": []object{weather, function("a", `{"properties": {"b": {"$ref": "#/c"}}}`)}, "tool_choice": "required"}),
		inChat("tool_choice.function.name", object{"tools": []object{weather}, "tool_choice": function("other", "null")}),
		inChat("response_format.type", object{"response_format": object{"type": "xml"}}),
		inChat("response_format.json_schema.schema", object{"response_format": object{"type": "json_schema", "json_schema": object{}}}),
		inChat("guided_regex", object{"response_format": object{"type": "json_object"}, "guided_regex": "a"}),
		inChat("ignore_eos", object{"response_format": object{"type": "json_object"}, "ignore_eos": true}),
		inChat("continue_final_message", object{"continue_final_message": true, "add_generation_prompt": true}),
		{responsesPath, object{"input": "a", "previous_response_id": "resp_1"}, 400, invalid, "previous_response_id"},
		{responsesPath, object{"input": []object{{"type": "item_reference"}}}, 400, invalid, "input[0].type"},
		{responsesPath, object{"input": "a", "tools": []object{{"type": "web_search"}}}, 400, invalid, "tools[0].type"},
		{responsesPath, object{"input": strings.Repeat("a", 5000)}, 400, "context_length_exceeded", "input"},
		{messagesPath, with(ask("a"), object{"stop_sequences": []string{strings.Repeat("a", 2000)}}), 400, invalid, "stop_sequences"},
		{messagesPath, with(ask("a"), object{"n": 2}), 400, unsupported, "n"},
		{messagesPath, object{"messages": []object{{"role": "user", "content": []object{{"type": "image"}}}}}, 400, invalid, "messages[0].content[0].type"},
		{"/tokenize", object{}, 400, invalid, "prompt"},
		{"/detokenize", object{"tokens": []int{300}}, 400, invalid, "tokens"},
		chat(unsupported, "chat_template", "x"), chat(unsupported, "Temperature", 1), chat(unsupported, "echo", true),
		chat(invalid, "cache_salt", ""), chat(invalid, "cache_salt", 1), chat(invalid, "cache_salt", strings.Repeat("a", 1025)),
		chat(invalid, "prediction", "a"), prediction(invalid, ".type", object{"content": "a"}),
		prediction(invalid, ".content", object{"type": "content"}),
		prediction(invalid, ".content", object{"type": "content", "content": strings.Repeat("a", 5000)}),
		prediction(invalid, ".content[0].type", object{"type": "content", "content": []object{{"type": "image_url"}}}),
		prediction(unsupported, ".x", object{"type": "content", "content": "a", "x": 1}),
		message(invalid, "", 1), message(invalid, ".role", object{"role": "critic", "content": "a"}),
		message(invalid, ".content", object{"role": "user"}),
		message(unsupported, ".images", object{"role": "user", "content": "a", "images": []string{"b"}}),
		message(invalid, ".tool_calls[0].function.arguments",
			object{"role": "assistant", "tool_calls": []object{{"function": object{"name": "a", "arguments": []int{1}}}}}),
		message(invalid, ".content[0].type", object{"role": "user", "content": []object{{"type": "image_url"}}}),
		completion(invalid, "prompt", nil), completion(invalid, "prompt", ""), completion(invalid, "prompt", []int{}),
		completion(invalid, "prompt", []any{1, nil}), completion(invalid, "prompt", []any{1, "a"}), completion(invalid, "prompt", []int{-1}),
		completion(invalid, "max_tokens", -2), completion(invalid, "logprobs", 21),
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

func TestOneRefusalNamesAllThatCannotBeHonoured(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{})
	_, err := r.try(t.Context(), chatPath, `{"messages": [{"role": "user", "content": "a", "x": 1}], "audio": {}, "typical_p": 0.5, "n": 0}`)
	assert.EqualError(t, err,
		"invalid_value: n: must be from 1 to 64. Also, messages[0].x, audio, typical_p: this server cannot honour them; leave them out")
}

func TestHarmlessFieldsChangeNothing(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{})
	want := r.answer(t, chatPath, `{"max_tokens": 9, "repetition_penalty": 1.5, "messages": [
		{"role": "user", "content": "a"}, {"role": "assistant", "content": ""}, {"role": "user", "content": ""}]}`)
	got := r.answer(t, chatPath, `{"n_predict": 9, "repeat_penalty": 1.5, "messages": [
		{"role": "user", "name": "ann", "type": "message", "cache_control": {"type": "ephemeral"},
			"content": [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]},
		{"role": "assistant", "content": null, "reasoning_content": "", "refusal": null, "tool_calls": [], "annotations": []},
		{"role": "user", "content": null}],
		"metadata": {"a": "b"}, "store": true, "verbosity": "low", "stop": "", "cache_prompt": true, "keep_alive": "5m",
		"typical_p": 1.0, "mirostat": 0, "service_tier": "flex", "tool_choice": "auto", "reasoning_effort": "low"}`)
	assert.Equal(t, want.Choices, got.Choices)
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
	paths := []string{chatPath, completionPath, responsesPath, messagesPath, messagesPath + "/count_tokens", "/tokenize", "/detokenize"}
	s := newServer(f, "llama", specdec.Options{}, Options{MaxBodyBytes: 400, Defaults: specdec.Request{MaxTokens: 2}})
	for path, body := range []string{
		`{"messages":[{"role":"user","content":[{"type":"text","text":"a"}]}],"chat_template_kwargs":{"a":[1]},"seed":1}`,
		`{"prompt":[[1,2],[3]],"echo":true,"logprobs":2,"logit_bias":{"5":-100},"stop":["a"],"temperature":1e-30,"top_p":0.5}`,
		`{"input":[{"type":"function_call","call_id":"a","name":"b","arguments":""}],"tools":[{"type":"function","name":"b"}],"tool_choice":"required"}`,
		`{"messages":[{"role":"user","content":[{"type":"tool_result","tool_use_id":"a"}]}],"thinking":{"type":"adaptive"},"stream":true}`,
		`{"messages":[{"role":"assistant","content":[]}],"system":"a"}`, `{"prompt":"a","return_token_strs":true}`, `{"tokens":[1]}`,
	} {
		f.Add(uint8(path), body)
	}
	f.Add(uint8(1), `{"prompt":"a","stream":true,"stream_options":{"include_usage":true},"n":2,"repetition_penalty":1e-30,"min_p":1}`)
	for _, seed := range refusals() {
		if body, ok := seed.body.(object); ok && len(encode(body)) < 400 {
			f.Add(uint8(slices.Index(paths, seed.path)), string(encode(body)))
		}
	}
	f.Fuzz(func(t *testing.T, path uint8, body string) {
		recorder := httptest.NewRecorder()
		s.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, paths[int(path)%len(paths)], strings.NewReader(body)))
		require.Less(t, recorder.Code, http.StatusInternalServerError, recorder.Body.String())
		if recorder.Header().Get("Content-Type") != "application/json" {
			for _, event := range readEvents(t, recorder.Body.String()) {
				require.Nil(t, event["error"])
			}
			return
		}
		var got wireResponse
		require.NoError(t, json.Unmarshal(recorder.Body.Bytes(), &got))
		require.Equal(t, recorder.Code == http.StatusOK, got.Error == nil)
	})
}
