package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
)

// promptOf is the text that a body runs as.
func (r rig) promptOf(t *testing.T, read func(fields) (*call, error), body string) string {
	t.Helper()
	f, err := readFields([]byte(body))
	require.NoError(t, err)
	c, err := read(f)
	require.NoError(t, err)
	return r.vocabulary.Decode(c.requests[0].Tokens, false)
}

func TestATurnOfClaudeCode(t *testing.T) {
	const body = `{"max_tokens": 32000, "stream": true, "metadata": {"user_id": "u"}, "thinking": {"type": "adaptive"},
		"output_config": {"effort": "high"}, "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
		"system": [{"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1f;"},
			{"type": "text", "text": "S", "cache_control": {"type": "ephemeral"}}],
		"messages": [{"role": "system", "content": "T"}, {"role": "user", "content": "a"}, {"role": "system", "content": "R"},
			{"role": "assistant", "content": "b"}, {"role": "system", "content": "Q"}, {"role": "user", "content": "c"}]}`
	const loop, turn = `{% for m in messages %}`, `<{{ m.role }}>{{ m.content }}`
	const later, folded = `m.role == "system" and not loop.first`, "<system>S\nT<user>a\n\nR<assistant>b<user>Q\n\nc"
	for source, want := range map[string]string{
		loop + turn + `{% endfor %}`: "<system>S\nT<user>a<system>R<assistant>b<system>Q<user>c",
		loop + `{% if ` + later + ` %}{{ raise_exception("late") }}{% endif %}` + turn + `{% endfor %}`: folded,
		loop + `{% if not (` + later + `) %}` + turn + `{% endif %}{% endfor %}`:                        folded,
		`<system>{{ (messages | selectattr("role", "eq", "system") | list | last).content }}` +
			loop + `{% if m.role != "system" %}` + turn + `{% endif %}{% endfor %}`: folded,
	} {
		r := start(t, "qwen3", specdec.Options{ChatTemplate: source}, Options{})
		assert.Equal(t, want, r.promptOf(t, r.readMessages, body), source)
	}
}

func TestATurnOfCodex(t *testing.T) {
	const body = `{"instructions": "S", "tool_choice": "auto", "parallel_tool_calls": false, "reasoning": null, "store": false,
		"include": ["reasoning.encrypted_content"], "prompt_cache_key": "k", "client_metadata": {"a": "b"},
		"tools": [{"type": "function", "name": "weather", "strict": false}, {"type": "namespace", "name": "mcp__sky__", "description": "Sky.",
			"tools": [{"type": "function", "name": "weather", "description": "Rain.", "strict": false, "parameters": {"contains": {}}}]}],
		"input": [{"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "D"}]},
			{"type": "function_call", "call_id": "1", "namespace": "mcp__sky__", "name": "weather", "arguments": "{}"},
			{"type": "function_call_output", "call_id": "1", "output": "yes"}]}`
	a := startActor(t, "qwen3", "qwen3", Options{}).says(strings.Replace(weatherCall(oslo), "weather", "mcp__sky__weather", 1))
	prompt := a.promptOf(t, a.readResponses, body)
	assert.Contains(t, prompt, `{"name": "mcp__sky__weather", "description": "Sky.\n\nRain."`)
	assert.Contains(t, prompt, `{"name": "mcp__sky__weather", "arguments": {}}`)

	var request object
	require.NoError(t, json.Unmarshal([]byte(body), &request))
	request["max_output_tokens"] = 200
	events, want := a.events(t, responsesPath, request), object{"namespace": "mcp__sky__", "name": "weather", "arguments": oslo}
	assert.Subset(t, events[len(events)-2]["item"], want)
	assert.Subset(t, at(a.object(t, responsesPath, request), "output", 0), want)
	assert.NotContains(t, at(a.says(weatherCall(oslo)).object(t, responsesPath, request), "output", 0), "namespace")

	_, err := a.try(t.Context(), responsesPath, with(request, object{"tools": []object{{"type": "web_search", "external_web_access": false}}}))
	assert.ErrorContains(t, err, `web_search = "disabled"`)

	groups := make([]object, 3)
	for i := range groups {
		functions := make([]object, 300)
		for j := range functions {
			functions[j] = object{"type": "function", "name": fmt.Sprint(j)}
		}
		groups[i] = object{"type": "namespace", "name": fmt.Sprint(i), "tools": functions}
	}
	_, err = a.try(t.Context(), responsesPath, with(request, object{"tools": groups}))
	assert.ErrorContains(t, err, "the limit is 512")
}

func TestAFreeCallNeedsNoSchemaThatCanBeEnforced(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{}).says(weatherCall(oslo))
	body := object{"tools": []object{function("weather", `{"properties": {"a": {"uniqueItems": true}}}`)}, "promptCacheKey": "k", "enable_thinking": false}
	for _, parallel := range []bool{true, false} {
		assert.Equal(t, []string{"", "", "weather" + oslo, "tool_calls"}, a.chat(t, with(body, object{"parallel_tool_calls": parallel})).summary())
	}
	_, err := a.try(t.Context(), chatPath, with(with(ask("a"), body), object{"tool_choice": "required"}))
	assert.ErrorContains(t, err, `tools[0]: calls of weather cannot be enforced: "uniqueItems"`)
}

func TestAConversationGoesOnAfterABrokenCall(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{}).says(weatherCall(oslo))
	cut := a.answer(t, chatPath, with(ask("a"), object{"tools": []object{weather}, "max_tokens": 99, "stop": "days", "stream": true}))
	function := cut.Choices[0].Message.Calls[0].Function
	prompt := a.prompt(t, object{"messages": []object{
		{"role": "assistant", "images": []int{}, "tool_calls": []object{{"function": object{"name": function.Name, "arguments": function.Arguments}}}},
		{"role": "tool", "content": "That is no JSON."},
	}})
	assert.Contains(t, prompt, `"arguments": {"INVALID_JSON": "{\"city\": \"Oslo\", \""}`)
}

func TestAgentsCanTellThatAPromptIsTooLong(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{MaxContext: 100}, Options{})
	for _, size := range []int{200, 50_000} {
		status, text := r.fetch(t, messagesPath, ask(strings.Repeat("a", size)))
		assert.Equal(t, http.StatusBadRequest, status)
		assert.Regexp(t, "prompt is too long.*This model's maximum context length is 100 tokens", text)
	}
}
