package server

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/fixture"
)

// withSpecials copies a model, and makes special tokens of its last merged ones, which it no longer makes.
func withSpecials(t *testing.T, model string, specials ...string) string {
	path := filepath.Join(fixture.Copy(t, model), "tokenizer.json")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	var tokenizer object
	require.NoError(t, json.Unmarshal(text, &tokenizer))
	bpe := tokenizer["model"].(object)
	vocabulary, merges := bpe["vocab"].(object), bpe["merges"].([]any)
	bpe["merges"] = merges[:len(merges)-len(specials)]
	for i, special := range specials {
		merge := merges[len(merges)-1-i].([]any)
		old := merge[0].(string) + merge[1].(string)
		vocabulary[special] = vocabulary[old]
		delete(vocabulary, old)
		tokenizer["added_tokens"] = append(tokenizer["added_tokens"].([]any), object{"id": vocabulary[special], "content": special, "special": true})
	}
	require.NoError(t, os.WriteFile(path, encode(tokenizer), 0o600))
	return filepath.Dir(path)
}

func TestHarmony(t *testing.T) {
	const analysis, final = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant", "<|channel|>final<|message|>"
	const call = `<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city": "Oslo", "days": 2}`
	model := withSpecials(t, "gptoss", "<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>")
	a, tools := startActor(t, model, "harmony", Options{}), object{"tools": []object{weather}}

	a.says(analysis + final + "yes")
	for _, body := range []object{nil, tools, {"guided_choice": []string{"yes", "no"}}, with(tools, object{"tool_choice": "none"})} {
		assert.Equal(t, []string{"Hm.", "yes", "stop"}, a.chat(t, body).summary(), body)
	}
	assert.Equal(t, []string{"Hm.", "maybe", "stop"}, a.chat(t, object{"guided_regex": "maybe"}).summary())

	a.says(analysis + call)
	for _, body := range []object{tools, with(tools, object{"tool_choice": "required"})} {
		assert.Equal(t, []string{"Hm.", "", `weather{"city": "Oslo", "days": 2}`, "tool_calls"}, a.chat(t, body).summary(), body)
	}

	assert.Contains(t, a.prompt(t, object{"reasoning_effort": "xhigh"}), "<|message|>high<|end|>")
	assert.True(t, strings.HasSuffix(a.prompt(t, object{"reasoning_effort": "none"}), "assistant<|channel|>analysis<|message|><|end|>"))
	a.says("<|channel|>analysis<|message|>" + strings.Repeat("X", 99))
	assert.Less(t, len(a.chat(t, object{"thinking_budget": 40, "guided_regex": "a"}).Message.Reasoning), 40)
}

func TestGemmaChannelsAndCalls(t *testing.T) {
	const thought, call = "<|channel>thought\nHm.\n<channel|>", `<|tool_call>call:weather{city:<|"|>Oslo<|"|>,days:2}<tool_call|>`
	model := withSpecials(t, "gemma4", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", `<|"|>`)
	a := startActor(t, model, "gemma4", Options{}).says(thought + call)
	body := object{"tools": []object{weather}, "chat_template_kwargs": object{"enable_thinking": true}}
	for _, choice := range []string{"auto", "required"} {
		got := a.chat(t, with(body, object{"tool_choice": choice})).summary()
		assert.Equal(t, []string{"Hm.", "", `weather{"city": "Oslo", "days": 2}`, "tool_calls"}, got, choice)
	}
	assert.Equal(t, []string{"", thought + "yes", "stop"}, a.says(thought+"yes").chat(t, object{"separate_reasoning": false}).summary())
}
