package chatformat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/grammar"
)

var names = []string{"qwen3", "qwen3-coder", "llama3", "mistral-nemo", "mistral", "generic", "gemma4", "harmony"}

var tools = []Tool{
	newTool("write", `{"type": "object", "properties": {"text": {"type": "string", "description": "a"}, "n": {"$ref": "#/$defs/n"},
		"tags": {"type": "array", "items": {"type": "string"}, "description": "b"},
		"either": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "c"}},
		"required": ["text"], "additionalProperties": false, "$defs": {"n": {"type": "integer"}}}`),
	newTool("now", `{"type": "object", "properties": {}, "additionalProperties": false}`),
}

func newTool(name, parameters string) Tool {
	definition := `{"name": "` + name + `", "description": "Does it.", "parameters": ` + parameters + "}"
	return Tool{Name: name, Definition: []byte(definition), Parameters: []byte(parameters)}
}

func detect(tb testing.TB, source string) *Format {
	template, err := chat.New(chat.Config{Template: source, SpecialTokens: map[string]string{"bos_token": "<s>", "eos_token": "</s>"}})
	require.NoError(tb, err)
	return Detect(source, template.Render)
}

func open(tb testing.TB, path string) *Format {
	source, err := os.ReadFile(path)
	require.NoError(tb, err)
	return detect(tb, string(source))
}

func named(tb testing.TB, name string) *Format {
	return open(tb, filepath.Join("testdata", name+".jinja"))
}

func TestTheTemplateChoosesTheFormat(t *testing.T) {
	for _, name := range names {
		assert.Equal(t, name, named(t, name).Name())
	}
}

// templatePaths lists the templates to test. SPECDEC_CHAT_CASES adds a folder of real ones.
func templatePaths() []string {
	paths, _ := filepath.Glob("testdata/*.jinja")
	if folder := os.Getenv("SPECDEC_CHAT_CASES"); folder != "" {
		more, _ := filepath.Glob(filepath.Join(folder, "*.jinja"))
		paths = append(paths, more...)
	}
	return paths
}

// The calls that a template writes are those that its model was trained on.
func TestWhatATemplateWritesIsParsedAndAllowed(t *testing.T) {
	for _, path := range templatePaths() {
		t.Run(filepath.Base(path), func(t *testing.T) {
			f := open(t, path)
			t.Log(f.Name())
			calls := []chat.Call{
				{ID: "call_1", Name: "write", Arguments: []byte(`{"text": "12\n\"é\" <b>", "n": 3, "tags": ["a"]}`)},
				{ID: "call_2", Name: "now", Arguments: []byte(`{}`)},
			}
			if f.syntax.single {
				calls = calls[:1]
			}
			prompt, err := f.Prompt(chat.Conversation{
				Messages:  []chat.Message{{Role: "user", Content: "QUESTION"}, {Role: "assistant", Calls: calls}},
				Variables: map[string]any{"add_generation_prompt": false},
			}, tools, Choice{Tools: tools})
			require.NoError(t, err)
			_, answer, _ := strings.Cut(prompt, "QUESTION")
			if f.Framed() {
				_, answer, _ = strings.Cut(answer, chat.HarmonyTurn)
			} else {
				answer = answer[strings.Index(answer, append(f.syntax.openers, "{")[0]):]
			}
			answer = answer[:max(strings.LastIndexAny(answer, "}]")+1, strings.LastIndex(answer, callClose)+len(callClose),
				strings.LastIndex(answer, gemmaClose)+len(gemmaClose))]

			parts := parse(f, Reading{Tools: tools}, answer)
			require.Len(t, parts, len(calls), answer)
			for i, call := range calls {
				assert.Equal(t, call.Name, parts[i].Name)
				assert.JSONEq(t, string(call.Arguments), parts[i].Text())
			}
			answer = strings.ReplaceAll(answer, "'", `"`) // The grammar wants JSON where an old template prints Python.
			required := compile(t, f, Choice{Tools: tools, Required: true}, nil)
			assert.True(t, required.Matches(answer), answer)
			assert.False(t, required.Matches(strings.Replace(answer, "tags", "tugs", 1)))
		})
	}
}

func compile(t *testing.T, f *Format, choice Choice, other *grammar.Part) *grammar.Grammar {
	g, err := grammar.Compile(f.Grammar(choice, other))
	require.NoError(t, err)
	return g
}

func TestWhatEachChoiceAllows(t *testing.T) {
	strict := []Tool{tools[0], tools[1]}
	strict[0].Strict = true
	for name, spell := range map[string]func(name, arguments string) string{
		"qwen3": func(name, arguments string) string {
			return "<tool_call>\n" + spellCall(name, "arguments", arguments) + "\n</tool_call>"
		},
		"llama3":  func(name, arguments string) string { return spellCall(name, "parameters", arguments) },
		"mistral": func(name, arguments string) string { return "[TOOL_CALLS]" + name + "[ARGS]" + arguments },
	} {
		f := named(t, name)
		answers := []string{"Hello", spell("write", `{"text": "a"}`), spell("write", `{"text": 1}`), spell("now", "{}"), spell("other", "{}"), "12"}
		for want, g := range map[string]*grammar.Grammar{
			"+----+": compile(t, f, Choice{Narrowed: true}, nil),
			"++-+-+": compile(t, f, Choice{Tools: strict}, nil),
			"++++-+": compile(t, f, Choice{Tools: tools, Single: true}, nil),
			"-+-+--": compile(t, f, Choice{Tools: tools, Required: true}, nil),
			"---+--": compile(t, f, Choice{Tools: tools[1:], Required: true, Narrowed: true}, nil),
			"-+++-+": compile(t, f, Choice{Tools: tools}, new(grammar.Regexp(`\d+`))),
		} {
			for i, answer := range answers {
				assert.Equal(t, want[i] == '+', g.Matches(answer), "%s %s %s", name, want, answer)
			}
		}
		two := answers[1] + f.syntax.separator + answers[3]
		assert.Equal(t, name != "llama3", compile(t, f, Choice{Tools: strict}, nil).Matches(two), name)
		assert.False(t, compile(t, f, Choice{Tools: tools, Single: true}, nil).Matches(two), name)
	}
}

func spellCall(name, key, arguments string) string {
	return `{"name": "` + name + `", "` + key + `": ` + arguments + "}"
}

func TestHistoriesAreFittedToTheTemplate(t *testing.T) {
	history := chat.Conversation{Messages: []chat.Message{
		{Role: "assistant", Calls: []chat.Call{{ID: "call_1", Name: "a", Arguments: []byte("{}")}, {ID: "call_2", Name: "b", Arguments: []byte(`{"é":1}`)}}},
		{Role: "tool", CallID: "call_2", Content: "two"}, {Role: "tool", CallID: "call_1", Content: "one"}, {Role: "user", Content: "So?"},
	}}
	prompt := func(name string) string {
		text, err := named(t, name).Prompt(history, nil, Choice{})
		require.NoError(t, err)
		return text
	}
	assert.Equal(t, `<|assistant|>{"name": "a", "parameters": {}}<|tool|>one<|assistant|>{"name": "b", "parameters": {"é": 1}}<|tool|>two<|user|>So?`,
		prompt("llama3"))
	assert.Equal(t, `<|assistant|><tool_call>[{"name": "a", "arguments": {}}, {"name": "b", "arguments": {"é": 1}}]</tool_call>`+
		"<|user|><tool_response>\ntwo\n</tool_response>\n<tool_response>\none\n</tool_response>\nSo?", prompt("generic"))

	calls, results, _ := strings.Cut(strings.TrimPrefix(prompt("mistral-nemo"), "<|assistant|>[TOOL_CALLS]"), "<|tool|>")
	var ids []struct{ ID string }
	require.NoError(t, json.Unmarshal([]byte(calls), &ids))
	assert.Equal(t, ids[1].ID+"two<|tool|>"+ids[0].ID+"one<|user|>So?", results)
	assert.Equal(t, "call_1", history.Messages[0].Calls[0].ID, "the caller's messages stay as they were")
}

func TestTheGenericPromptIsDocumentedAndFindsItsPlace(t *testing.T) {
	page, err := os.ReadFile("../../docs/agents.md")
	require.NoError(t, err)
	assert.Contains(t, string(page), genericIntroduction+"[…]"+genericInstructions)

	instructions := genericIntroduction + `[{"name": "now"}]` + genericInstructions
	now := []Tool{{Name: "now", Definition: []byte(`{"name":"now"}`)}}
	question, system := chat.Message{Role: "user", Content: "Hi"}, chat.Message{Role: "system", Content: "Be brief."}
	prompt := func(f *Format, allowed []Tool, messages ...chat.Message) string {
		text, err := f.Prompt(chat.Conversation{Messages: messages}, now, Choice{Tools: allowed})
		require.NoError(t, err)
		return text
	}
	f := named(t, "generic")
	assert.Equal(t, "<|system|>"+instructions+"<|user|>Hi", prompt(f, now, question))
	assert.Equal(t, "<|system|>Be brief.\n\n"+instructions+"<|user|>Hi", prompt(f, now, system, question))
	assert.Equal(t, "<|user|>Hi", prompt(f, nil, question))
	noSystem := detect(t, `{% for m in messages %}{{ raise_exception("no") if m.role == "system" else m.content }}{% endfor %}`)
	assert.Equal(t, instructions+"\n\nHi", prompt(noSystem, now, question))
}

func TestEveryTemplateShowsAnAgentsReminders(t *testing.T) {
	call := chat.Call{ID: "call_1", Name: "now", Arguments: []byte("{}")}
	messages := []chat.Message{
		{Role: "user", Content: "Time?"}, {Role: "system", Content: "REMINDER"}, {Role: "assistant", Calls: []chat.Call{call}},
		{Role: "tool", CallID: call.ID, Name: call.Name, Content: "Noon"}, {Role: "system", Content: "REMINDER"},
	}
	for _, path := range templatePaths() {
		t.Run(filepath.Base(path), func(t *testing.T) {
			prompt, err := open(t, path).Prompt(chat.Conversation{Messages: messages}, tools, Choice{Tools: tools})
			require.NoError(t, err)
			assert.Equal(t, 2, strings.Count(prompt, "REMINDER"))
		})
	}
	folded := foldSystem(messages)
	require.Len(t, folded, 3)
	assert.Equal(t, chat.Message{Role: "tool", CallID: call.ID, Name: call.Name, Content: "Noon\n\nREMINDER"}, folded[2])
}
