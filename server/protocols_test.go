package server

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
)

var anyID = regexp.MustCompile(`_[A-Z0-9]{26,}`)

// withoutIDs is JSON in which ids are cut to their prefixes.
func withoutIDs(value any) string { return anyID.ReplaceAllString(string(encode(value)), "") }

func eventTypes(events []object, prefix string) string {
	var types []string
	for _, event := range events {
		types = append(types, strings.TrimPrefix(event["type"].(string), prefix))
	}
	return strings.Join(slices.Compact(types), " ")
}

func TestAChatStreamOpensEachChoiceWithItsRoleAlone(t *testing.T) {
	r := start(t, "llama", specdec.Options{}, Options{})
	body := with(ask("a"), object{"n": 2, "logprobs": true, "stream_options": object{"include_usage": true}})
	events, opened := r.events(t, chatPath, body), map[any]bool{}
	for _, event := range events[:len(events)-1] {
		assert.Subset(t, event, object{"usage": nil})
		if index := at(event, "choices", 0, "index"); !opened[index] {
			opened[index] = true
			const want = `[{"index": %v, "delta": {"role": "assistant", "content": "", "refusal": null}, "logprobs": null, "finish_reason": null}]`
			assert.JSONEq(t, fmt.Sprintf(want, index), withoutIDs(event["choices"]))
		}
	}
	assert.Len(t, opened, 2)
	assert.Subset(t, at(r.object(t, chatPath, body), "choices", 0, "message"), object{"refusal": nil})
}

func TestResponses(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{}).says(thoughtful + "\n" + weatherCall(oslo))
	body := object{"input": "Rain?", "tools": []object{{"type": "function", "name": "weather"}}, "reasoning": object{"effort": "high"}}
	want := `[{"type": "reasoning", "id": "rs", "status": "completed", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
		{"type": "message", "id": "msg", "status": "completed", "role": "assistant",
			"content": [{"type": "output_text", "text": "yes", "annotations": [], "logprobs": []}]},
		{"type": "function_call", "id": "fc", "status": "completed", "call_id": "call", "name": "weather", "arguments": ` + fmt.Sprintf("%q}]", oslo)
	whole := a.object(t, responsesPath, body)
	assert.JSONEq(t, want, withoutIDs(whole["output"]))
	assert.EqualValues(t, len(*a.script.Load()), at(whole, "usage", "output_tokens"))

	events := a.events(t, responsesPath, body)
	assert.Equal(t, "created in_progress "+
		"output_item.added content_part.added reasoning_text.delta reasoning_text.done content_part.done output_item.done "+
		"output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done "+
		"output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed", eventTypes(events, "response."))
	output, texts := at(events[len(events)-1], "response", "output"), make([]string, 3)
	assert.JSONEq(t, want, withoutIDs(output))
	for i, event := range events {
		assert.EqualValues(t, i, event["sequence_number"])
		if delta, has := event["delta"].(string); has {
			index := int(event["output_index"].(float64))
			texts[index] += delta
			assert.Equal(t, at(output, index, "id"), event["item_id"])
		}
	}
	assert.Equal(t, []string{"Hm.", "yes", oslo}, texts)

	body["max_output_tokens"] = len(*a.script.Load()) - 20
	whole, events = a.object(t, responsesPath, body), a.events(t, responsesPath, body)
	assert.Equal(t, []any{"incomplete", "max_output_tokens"}, []any{whole["status"], at(whole, "incomplete_details", "reason")})
	assert.Len(t, whole["output"], 2)
	assert.Regexp(t, "function_call_arguments.delta output_item.done incomplete$", eventTypes(events, "response."))
	assert.Equal(t, "incomplete", at(events[len(events)-1], "response", "output", 2, "status"))
}

func TestMessages(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{}).says(thoughtful + "\n" + weatherCall(oslo))
	body := with(ask("Rain?"), object{
		"max_tokens": 200, "tools": []object{{"name": "weather"}}, "thinking": object{"type": "enabled", "budget_tokens": 100},
	})
	whole := a.object(t, messagesPath, body)
	assert.JSONEq(t, `[{"type": "thinking", "thinking": "Hm.", "signature": ""}, {"type": "text", "text": "yes"},
		{"type": "tool_use", "id": "call", "name": "weather", "input": `+oslo+"}]", withoutIDs(whole["content"]))
	assert.Equal(t, "tool_use", whole["stop_reason"])
	assert.Equal(t, a.object(t, messagesPath+"/count_tokens", body)["input_tokens"], at(whole, "usage", "input_tokens"))

	events, texts := a.events(t, messagesPath, body), make([]string, 3)
	assert.Equal(t, "message_start "+strings.Repeat("start delta stop ", 3)+"message_delta message_stop", eventTypes(events, "content_block_"))
	for _, event := range events {
		if event["type"] == "content_block_delta" {
			index := int(event["index"].(float64))
			texts[index] += at(event, "delta", []string{"thinking", "text", "partial_json"}[index]).(string)
		}
	}
	assert.Equal(t, []string{"Hm.", "yes", oslo}, texts)
	assert.Subset(t, events[len(events)-2], object{"usage": whole["usage"], "delta": object{"stop_reason": "tool_use", "stop_sequence": nil}})

	assert.Subset(t, a.object(t, messagesPath, with(body, object{"stop_sequences": []string{"es"}})), object{"stop_reason": "stop_sequence", "stop_sequence": "es"})
	cut := a.object(t, messagesPath, with(body, object{"max_tokens": len(*a.script.Load()) - 20}))
	assert.Equal(t, "max_tokens", cut["stop_reason"])
	assert.Len(t, cut["content"], 2)

	status, text := a.fetch(t, messagesPath, with(body, object{"model": "other"}))
	assert.Equal(t, http.StatusNotFound, status)
	assert.Regexp(t, `^\{"error":\{.*"type":"not_found_error".*\},"type":"error"\}`, text)
}

func TestAFailureEndsTheStreamOfEachProtocol(t *testing.T) {
	var options Options
	options.Defaults.Sampling.Processor = func(answer []int32, _ []float32) error {
		if len(answer) == 30 {
			return assert.AnError
		}
		return nil
	}
	r := start(t, "llama", specdec.Options{}, options)
	assert.Regexp(t, " failed error$", eventTypes(r.events(t, responsesPath, object{"input": "a", "ignore_eos": true}), "response."))
	events := r.events(t, messagesPath, long(true))
	assert.Equal(t, "api_error", at(events[len(events)-1], "error", "type"))
}

func TestTokenizeAndDetokenize(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{}, Options{})
	const text = "é the<|im_end|>"
	got := r.object(t, "/tokenize", object{"prompt": text, "return_token_strs": true})
	assert.Subset(t, got, object{"count": 4.0, "max_model_len": 2048.0, "token_strs": []any{"Ã", "©", "Ġthe", "<|im_end|>"}})
	assert.Equal(t, got["tokens"], r.object(t, "/tokenize", object{"content": text})["tokens"])
	assert.Equal(t, object{"prompt": text, "content": text}, r.object(t, "/detokenize", object{"tokens": got["tokens"]}))
	assert.Equal(t, []any{}, r.object(t, "/tokenize", object{"prompt": ""})["tokens"])
	require.Greater(t, r.object(t, "/tokenize", ask(strings.Repeat("a", 5000)))["count"], 5000.0, "a count may exceed the context")
}
