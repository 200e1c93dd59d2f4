package server

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
)

const weatherSchema = `{"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
	"required": ["city", "days"], "additionalProperties": false}`

var weather = function("weather", weatherSchema)

func function(name, parameters string) object {
	return object{"type": "function", "function": object{"name": name, "parameters": json.RawMessage(parameters)}}
}

// weatherCall is in Qwen3's format.
func weatherCall(arguments string) string {
	return "<tool_call>\n{\"name\": \"weather\", \"arguments\": " + arguments + "}\n</tool_call>"
}

func template(tb testing.TB, format string) string {
	source, err := os.ReadFile(filepath.Join("..", "internal", "chatformat", "testdata", format+".jinja"))
	require.NoError(tb, err)
	return string(source)
}

// An actor is a rig whose model says what it is given, as far as a constraint lets it.
type actor struct {
	rig
	script atomic.Pointer[[]int32]
}

func startActor(t *testing.T, model, format string, options Options) *actor {
	a := &actor{}
	options.Defaults.Sampling.Processor = func(answer []int32, logits []float32) error {
		script := *a.script.Load()
		logits[script[min(len(answer), len(script)-1)]] += 1000
		return nil
	}
	a.rig = start(t, model, specdec.Options{ChatTemplate: template(t, format), Draft: specdec.DraftLookup}, options)
	return a.says("")
}

func (a *actor) says(text string) *actor {
	a.script.Store(new(a.engine.Model().Tokenizer.Encode(text + "<|im_end|>")))
	return a
}

// respell copies the model qwen3, with another name for its special token <|endoftext|>.
func respell(t *testing.T, special string) string {
	folder := fixture.Copy(t, "qwen3")
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json"} {
		text, err := os.ReadFile(filepath.Join(folder, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(strings.ReplaceAll(string(text), "<|endoftext|>", special)), 0o600))
	}
	return folder
}

// chat returns the one choice of an answer, having checked that a stream gives the same but for the ids of calls.
func (r rig) chat(t *testing.T, more object) wireChoice {
	t.Helper()
	var choices [2]wireChoice
	for i := range choices {
		choices[i] = r.answer(t, chatPath, with(with(ask("Rain?"), object{"max_tokens": 400, "stream": i == 1}), more)).Choices[0]
		for j := range choices[i].Message.Calls {
			call := &choices[i].Message.Calls[j]
			require.Regexp(t, `^\w{9,}$`, call.ID)
			require.Equal(t, "function", call.Type)
			call.ID = ""
		}
	}
	require.Equal(t, choices[0], choices[1])
	require.Equal(t, choices[0].Message.Reasoning, choices[0].Message.ReasoningContent)
	return choices[0]
}

// summary is the reasoning, the content, each call and the reason to finish.
func (c wireChoice) summary() []string {
	all := []string{c.Message.Reasoning, c.Message.Content}
	for _, call := range c.Message.Calls {
		all = append(all, call.Function.Name+call.Function.Arguments)
	}
	return append(all, c.Finish)
}

// prompt is the text that a chat runs as.
func (r rig) prompt(t *testing.T, more object) string {
	t.Helper()
	got := r.answer(t, chatPath, with(with(ask("Rain?"), object{"max_tokens": 1, "return_token_ids": true}), more))
	return r.vocabulary.Decode(got.Choices[0].PromptIDs, false)
}

func (r rig) object(t *testing.T, path string, body any) (got object) {
	t.Helper()
	_, text := r.fetch(t, path, body)
	require.NoError(t, json.Unmarshal([]byte(text), &got))
	require.Nil(t, got["error"])
	return got
}

func (r rig) events(t *testing.T, path string, body object) []object {
	t.Helper()
	_, stream := r.fetch(t, path, with(body, object{"stream": true}))
	return readEvents(t, stream)
}

// readEvents returns each event's data, whose type is the event's name.
func readEvents(t *testing.T, stream string) (events []object) {
	for text := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSuffix(stream, "data: [DONE]\n\n"), "\n\n"), "\n\n") {
		head, data, _ := strings.Cut(text, "data: ")
		var event object
		require.NoError(t, json.Unmarshal([]byte(data), &event), text)
		if name, typed := event["type"].(string); typed {
			require.Equal(t, "event: "+name+"\n", head)
		}
		events = append(events, event)
	}
	return events
}

// at follows keys and indices into decoded JSON.
func at(value any, path ...any) any {
	for _, step := range path {
		if key, isKey := step.(string); isKey {
			value = value.(object)[key]
		} else {
			value = value.([]any)[step.(int)]
		}
	}
	return value
}
