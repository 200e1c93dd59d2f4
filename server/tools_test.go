package server

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
)

const (
	oslo, rome  = `{"city": "Oslo", "days": 1}`, `{"city": "Rome", "days": 2}`
	fitsWeather = `^\{\s*"city":\s*"(Oslo|Rome)",\s*"days":\s*[1-9]\s*\}$`
)

func TestEachChoiceOfTools(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{}).says("Let me see.\n" + weatherCall(oslo) + "\n" + weatherCall(rome))
	offer := object{"tools": []object{weather, function("now", "null")}}
	both := []string{"", "Let me see.", "weather" + oslo, "weather" + rome, "tool_calls"}
	assert.Equal(t, both, a.chat(t, offer).summary())
	assert.Equal(t, both, a.chat(t, with(offer, object{"tool_choice": "auto", "stop": "</tool_call>!"})).summary())
	assert.Equal(t, []string{"", "Let me see.", "weather" + oslo, "tool_calls"}, a.chat(t, with(offer, object{"parallel_tool_calls": false})).summary())
	assert.Equal(t, []string{"", "now{}", "tool_calls"}, a.chat(t, with(offer, object{"tool_choice": object{
		"type": "function", "function": object{"name": "now"},
	}})).squeezed()[1:])

	none := a.chat(t, with(offer, object{"tool_choice": "none"}))
	assert.Empty(t, none.Message.Calls)
	assert.NotContains(t, none.Message.Content, "<tool_call>")

	allowed := object{"mode": "auto", "tools": []object{{"type": "function", "function": object{"name": "now"}}}}
	a.says(strings.Replace(weatherCall("{}"), "weather", "wow", 1))
	assert.Equal(t, "wow{}", a.chat(t, offer).summary()[2], "the client is the one to say that there is no such tool")
	assert.Equal(t, "now{}", a.chat(t, with(offer, object{"tool_choice": object{"type": "allowed_tools", "allowed_tools": allowed}})).summary()[2])

	strict := object{"tools": []object{{"type": "function", "function": with(weather["function"].(object), object{"strict": true})}}}
	assert.Regexp(t, fitsWeather, a.says(weatherCall(`{"city": "Bern"}`)).chat(t, strict).Message.Calls[0].Function.Arguments)
	assert.Equal(t, []string{"", "No.", "stop"}, a.says("No.").chat(t, strict).summary())
}

func (c wireChoice) squeezed() (summary []string) {
	for _, text := range c.summary() {
		summary = append(summary, strings.Join(strings.Fields(text), ""))
	}
	return summary
}

// The model's weights are random, so only the grammar can make these calls.
func TestRequiredCallsAreWholeInEveryFormatWithAnyDrafter(t *testing.T) {
	body := object{"tools": []object{weather}, "tool_choice": "required", "parallel_tool_calls": false, "temperature": 1, "seed": 4, "thinking_budget": 5}
	for _, format := range []string{"qwen3", "qwen3-coder", "llama3", "mistral-nemo", "mistral", "generic"} {
		var answers []wireChoice
		for _, drafter := range []string{specdec.DraftNone, fixture.Dir("qwen3")} {
			options := Options{Defaults: specdec.Request{Speculation: specdec.Speculation{Block: 5}}}
			answers = append(answers, start(t, "qwen3", specdec.Options{ChatTemplate: template(t, format), Draft: drafter}, options).chat(t, body))
		}
		got := answers[0].summary()
		require.Len(t, got, 4, format)
		assert.Equal(t, []string{"", "tool_calls"}, []string{got[1], got[3]}, format)
		assert.Regexp(t, fitsWeather, strings.TrimPrefix(got[2], "weather"), format)
		assert.Equal(t, answers[0], answers[1], format)
	}
}

func TestAMarkThatIsASpecialTokenIsParsed(t *testing.T) {
	a := startActor(t, respell(t, "[TOOL_CALLS]"), "mistral", Options{}).says("So<|im_start|>:[TOOL_CALLS]weather[ARGS]" + oslo)
	assert.Equal(t, []string{"", "So:", "weather" + oslo, "tool_calls"}, a.chat(t, object{"tools": []object{weather}, "stop": ":)"}).summary())
	assert.Equal(t, "So:weather[ARGS]"+oslo, a.chat(t, nil).Message.Content)
}

func TestACallThatIsCutOffIsNeverWhole(t *testing.T) {
	text := weatherCall(oslo)
	a := startActor(t, "qwen3", "qwen3", Options{}).says(text)
	body := with(ask("a"), object{"tools": []object{weather}})
	for limit := 1; limit < len(*a.script.Load()); limit += 3 {
		body["max_tokens"] = limit
		got := a.answer(t, chatPath, body).Choices[0]
		assert.Equal(t, []string{"length", "length"}, []string{got.Finish, a.answer(t, chatPath, with(body, object{"stream": true})).Choices[0].Finish})
		if len(got.Message.Calls) > 0 {
			assert.Equal(t, oslo, got.Message.Calls[0].Function.Arguments)
		} else {
			assert.Equal(t, a.vocabulary.Decode((*a.script.Load())[:limit], false), got.Message.Content)
		}
	}
	for _, stream := range []bool{false, true} {
		assert.Equal(t, "stop", a.answer(t, chatPath, with(body, object{"max_tokens": 99, "stop": "days", "stream": stream})).Choices[0].Finish)
	}
}

func TestAllProtocolsGiveAHistoryTheSamePrompt(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{ChatTemplate: template(t, "qwen3")}, Options{})
	const want = `{"type": "function", "function": {"name": "f", "description": "d", "parameters": {"type": "object", "$id": "é"}}}
<|im_start|>system
Be brief.<|im_end|>
<|im_start|>user
Rain?<|im_end|>
<|im_start|>assistant
<think>
Hm.
</think>

Looking.
<tool_call>
{"name": "f", "arguments": {"z": 1.0, "a": "é"}}
</tool_call>
<tool_call>
{"name": "f", "arguments": {}}
</tool_call><|im_end|>
<|im_start|>tool
yes<|im_end|>
<|im_start|>tool
Error: no<|im_end|>
<|im_start|>user
So?<|im_end|>
<|im_start|>assistant
<think>

</think>

`
	const schema = `{"type": "object", "$id": "é"}`
	for path, body := range map[string]string{
		chatPath: `{"tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters": ` + schema + `}}], "messages": [
			{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Rain?"},
			{"role": "assistant", "content": "Looking.", "reasoning": "Hm.", "tool_calls": [
				{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"z\":1.0,\"a\":\"\\u00e9\"}"}},
				{"id": "2", "index": 1, "function": {"name": "f", "arguments": ""}}]},
			{"role": "tool", "tool_call_id": "1", "content": "yes"}, {"role": "tool", "tool_call_id": "2", "content": "Error: no"},
			{"role": "user", "content": "So?"}]}`,
		responsesPath: `{"tools": [{"type": "function", "name": "f", "description": "d", "parameters": ` + schema + `}], "instructions": "Be brief.", "input": [
			{"role": "user", "content": [{"type": "input_text", "text": "Rain?"}]},
			{"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
			{"type": "message", "role": "assistant", "status": "completed", "content": [{"type": "output_text", "text": "Looking.", "annotations": []}]},
			{"type": "function_call", "call_id": "1", "name": "f", "arguments": "{\"z\":1.0,\"a\":\"é\"}"},
			{"type": "function_call", "call_id": "2", "name": "f", "arguments": "{}"},
			{"type": "function_call_output", "call_id": "1", "output": "yes"}, {"type": "function_call_output", "call_id": "2", "output": "Error: no"},
			{"role": "user", "content": "So?"}]}`,
		messagesPath: `{"tools": [{"name": "f", "description": "d", "input_schema": ` + schema + `}], "system": [{"type": "text", "text": "Be brief."}], "messages": [
			{"role": "user", "content": "Rain?"},
			{"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": ""}, {"type": "text", "text": "Looking."},
				{"type": "tool_use", "id": "1", "name": "f", "input": {"z": 1.0, "a": "é"}}, {"type": "tool_use", "id": "2", "name": "f", "input": {}}]},
			{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "yes"}]},
				{"type": "tool_result", "tool_use_id": "2", "content": "no", "is_error": true}, {"type": "text", "text": "So?"}]}]}`,
	} {
		f, err := readFields([]byte(body))
		require.NoError(t, err)
		c, err := map[string]func(fields) (*call, error){chatPath: r.readChat, responsesPath: r.readResponses, messagesPath: r.readMessages}[path](f)
		require.NoError(t, err)
		tokens := c.requests[0].Tokens
		assert.Equal(t, want, r.vocabulary.Decode(tokens, false), path)
		switch path {
		case chatPath:
			assert.Equal(t, string(encode(tokens)), string(encode(r.object(t, "/tokenize", body)["tokens"])))
		case messagesPath:
			assert.EqualValues(t, len(tokens), r.object(t, path+"/count_tokens", body)["input_tokens"])
		}
	}
}

func TestEachWayToConstrainAnAnswer(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{}, Options{})
	schema := json.RawMessage(weatherSchema)
	for _, test := range []struct {
		want string
		body object
	}{
		{fitsWeather, object{"response_format": object{"type": "json_schema", "json_schema": object{"name": "w", "strict": true, "schema": schema}}}},
		{fitsWeather, object{"response_format": object{"type": "json_object", "schema": schema}}},
		{fitsWeather, object{"json_schema": schema}},
		{fitsWeather, object{"guided_json": weatherSchema}},
		{fitsWeather, object{"structured_outputs": object{"json": schema}}},
		{`^\{`, object{"response_format": object{"type": "json_object"}}},
		{`^\{`, object{"structured_outputs": object{"json_object": true}}},
		{`^\d{3}-[ab]$`, object{"guided_regex": `\d{3}-[ab]`}},
		{`^(yes|no)$`, object{"structured_outputs": object{"choice": []string{"yes", "no"}}}},
	} {
		body := with(test.body, object{"max_tokens": 80})
		assert.Regexp(t, test.want, r.chat(t, body).Message.Content)
		assert.Regexp(t, test.want, r.answer(t, completionPath, with(body, object{"prompt": "a"})).Choices[0].Text)
	}
	_, err := r.try(t.Context(), chatPath, with(ask("a"), object{"json_schema": object{"$dynamicRef": "#a"}}))
	assert.ErrorContains(t, err, "$dynamicRef")
}

func TestWithToolsAndASchemaTheAnswerIsEither(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{})
	const nested = `{"type": "object", "properties": {"in": {"$ref": "#"}}, "additionalProperties": false}`
	body := object{"tools": []object{weather}, "json_schema": json.RawMessage(nested)}
	assert.Equal(t, []string{"", "", "weather" + oslo, "tool_calls"}, a.says(weatherCall(oslo)).chat(t, body).summary())
	assert.Equal(t, []string{"", `{"in": {"in": {}}}`, "stop"}, a.says(`{"in": {"in": {}}}`).chat(t, body).summary())
	assert.NotContains(t, a.says("Hello").chat(t, body).Message.Content, "H")
}
