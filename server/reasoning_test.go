package server

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/specdec/specdec"
)

const thoughtful = "<think>\nHm.\n</think>\n\nyes"

func TestReasoningComesApartOnlyWhenAskedFor(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{}).says(thoughtful)
	on := object{"chat_template_kwargs": object{"enable_thinking": true}}
	inline, apart, hidden := []string{"", thoughtful, "stop"}, []string{"Hm.", "yes", "stop"}, []string{"", "yes", "stop"}
	assert.Equal(t, inline, a.chat(t, on).summary())
	for _, asked := range []object{
		{"separate_reasoning": true}, {"include_reasoning": true}, {"reasoning_format": "deepseek"}, {"reasoning_effort": "high"},
		{"reasoning": object{"effort": "low"}}, {"thinking": object{"type": "enabled"}}, {"guided_choice": []string{"yes", "no"}},
	} {
		assert.Equal(t, apart, a.chat(t, with(on, asked)).summary(), asked)
	}
	assert.Equal(t, hidden, a.chat(t, with(on, object{"include_reasoning": false})).summary())
	usage := a.answer(t, chatPath, with(ask("a"), object{"reasoning_effort": "high", "max_tokens": 99})).Usage
	assert.InDelta(t, len(a.vocabulary.Encode("\nHm.\n</think>", false)), usage.CompletionDetails.Reasoning, 1)

	a = startActor(t, "qwen3", "qwen3", Options{SeparateReasoning: true}).says(thoughtful)
	assert.Equal(t, apart, a.chat(t, on).summary())
	assert.Equal(t, inline, a.chat(t, with(on, object{"separate_reasoning": false})).summary())
}

func TestEffortSwitchesThinking(t *testing.T) {
	for format, ends := range map[string][3]string{ // by default, with an effort, and with none
		"qwen3":       {"</think>\n\n", "assistant\n", "assistant\n<think>\n\n</think>\n\n"},
		"qwen3-coder": {"<think>\n", "<think>\n", "assistant\n<think>\n\n</think>\n\n"},
	} {
		r := start(t, "qwen3", specdec.Options{ChatTemplate: template(t, format)}, Options{})
		for i, effort := range []any{nil, "low", "none"} {
			assert.True(t, strings.HasSuffix(r.prompt(t, object{"reasoning_effort": effort}), ends[i]), "%s %v", format, effort)
		}
	}
	const picky = `{{ reasoning_effort if reasoning_effort | default("low") in ["low", "xhigh"] else raise_exception("no") }}!`
	r := start(t, "qwen3", specdec.Options{ChatTemplate: picky}, Options{})
	for asked, want := range map[string]string{"none": "!", "minimal": "low!", "low": "low!", "high": "xhigh!", "max": "xhigh!"} {
		assert.Equal(t, want, r.prompt(t, object{"reasoning_effort": asked}))
	}
}

func TestABudgetEndsTheReasoning(t *testing.T) {
	options := Options{SeparateReasoning: true, Defaults: specdec.Request{Reasoning: specdec.Reasoning{Budget: 20}}}
	a := startActor(t, "qwen3", "qwen3-coder", options).says(strings.Repeat("X", 200))
	for want, body := range map[int]object{
		20: nil, 7: {"thinking_token_budget": 7}, 9: {"reasoning": object{"max_tokens": 9}}, 128: {"reasoning_effort": "minimal"},
		200: {"thinking_budget": -1}, 0: {"thinking_budget": 0},
	} {
		got := a.chat(t, body).Message
		assert.Len(t, got.Reasoning, want)
		assert.Equal(t, want < 200, got.Content != "")
	}
}

func TestWhereAnAnswerEnds(t *testing.T) {
	a := startActor(t, "qwen3", "qwen3", Options{}).says("AB<|im_start|>CD")
	x := a.vocabulary.Encode("C", false)
	for want, body := range map[string]object{
		"ABCD": {"max_tokens": -1}, "AB<|im_start|>CD": {"skip_special_tokens": false}, "AB": {"stop_token_ids": x},
		"A": {"stop": []string{"", "B<|im_start|>"}},
	} {
		assert.Equal(t, []string{"", want, "stop"}, a.chat(t, body).summary())
	}
	assert.Len(t, a.chat(t, object{"min_tokens": 9, "return_token_ids": true}).IDs, 10)
	a.says(strings.Repeat("A", 30))
	assert.Len(t, a.answer(t, completionPath, object{"prompt": "a", "max_tokens": -1}).Choices[0].Text, 30)

	a = startActor(t, "qwen3", "qwen3", Options{Defaults: specdec.Request{Stop: []string{"B"}}}).says("ABCD")
	assert.Equal(t, "A", a.chat(t, nil).Message.Content)
	assert.Equal(t, "ABC", a.chat(t, object{"stop": "D"}).Message.Content)
}

func TestTheLastMessageCanStayOpen(t *testing.T) {
	r := start(t, "qwen3", specdec.Options{}, Options{})
	history := object{"messages": []object{{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "It is"}}}
	const open = "<|im_start|>user\n2+2?<|im_end|>\n<|im_start|>assistant\nIt is"
	assert.Equal(t, open, r.prompt(t, with(history, object{"continue_final_message": true, "add_generation_prompt": false})))
	assert.Equal(t, open+"<|im_end|>\n", r.prompt(t, with(history, object{"add_generation_prompt": false})))
	assert.EqualValues(t, len(r.vocabulary.Encode(open, false)), r.object(t, messagesPath+"/count_tokens", history)["input_tokens"])
}
