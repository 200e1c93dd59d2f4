// Package chatformat knows how chat models write reasoning and tool calls. It finds a model's format from its
// template, prompts for it, gives its grammar, and parses it as it streams.
package chatformat

import (
	"encoding/json"
	"strings"

	"github.com/specdec/specdec/internal/chat"
)

// A Format is one model's way to converse. It is safe for concurrent use.
type Format struct {
	// ThinkOpen and ThinkClose surround the model's reasoning. They are "" if it has none.
	ThinkOpen, ThinkClose string

	// Channels is set if its reasoning has a channel of its own, and so comes apart from the text unless a client objects.
	Channels bool

	render  Renderer
	syntax  syntax
	efforts []string // that the template takes
	// generic is set if the template cannot show tools and calls, so that Prompt must write them into the messages.
	generic bool
	// The template refuses or drops any system message, or a second one.
	noSystem, noLaterSystem bool
}

// A Renderer applies a chat template.
type Renderer = func(chat.Conversation) (string, error)

// A Tool is a function that the model may call.
type Tool struct {
	Name string
	// Definition is what the model is shown: an object with the name, a description and the parameters.
	Definition json.RawMessage
	// Parameters is the JSON Schema of the arguments, or nil.
	Parameters json.RawMessage
	// Strict is whether every call must fit the schema.
	Strict bool
}

// Detect finds a template's format by having it render a call.
func Detect(source string, render Renderer) *Format {
	f := &Format{render: render, Channels: chat.ChannelTokens(source) != nil}
	f.ThinkOpen, f.ThinkClose = chat.ReasoningMarks(source)
	if strings.Contains(source, EffortVariable) {
		f.efforts = takenEfforts(render)
	}
	const id, description = "123456789", "DescriptionOfTheProbe"
	question := chat.Message{Role: "user", Content: "Question"}
	system := chat.Message{Role: "system", Content: description}
	shown := func(messages ...chat.Message) int {
		prompt, _ := render(chat.Conversation{Messages: messages})
		return strings.Count(prompt, description)
	}
	f.noSystem = shown(system, question) == 0
	f.noLaterSystem = shown(system, question, chat.Message{Role: "assistant", Content: "Answer"}, system, question) < 2
	prompt, _ := render(chat.Conversation{ // a template that fails has no format that we know
		Tools: []json.RawMessage{[]byte(`{"name": "probe", "description": "` + description + `", "parameters":
			{"type": "object", "properties": {"key": {"type": "string", "description": "Key"}}, "required": ["key"]}}`)},
		Messages: []chat.Message{
			question,
			{Role: "assistant", Calls: []chat.Call{{ID: id, Name: "probe", Arguments: []byte(`{"key": "value"}`)}}},
			{Role: "tool", CallID: id, Name: "probe", Content: "Result"},
		},
	})
	prompt = strings.Join(strings.Fields(prompt), "")
	for _, f.syntax = range syntaxes() {
		if strings.Contains(prompt, description) && strings.Contains(prompt, f.syntax.probe) {
			if f.syntax.efforts != nil {
				f.efforts = f.syntax.efforts
			}
			if f.Framed() { // Calls may follow the reasoning, too.
				f.ThinkClose = chat.HarmonyEnd
			}
			return f
		}
	}
	f.syntax, f.generic = listSyntax(), true
	return f
}

// Name names the way that calls are written.
func (f *Format) Name() string {
	if f.generic {
		return "generic"
	}
	return f.syntax.name
}

// Framed reports whether even a plain answer has a header, which a grammar must then allow. Such a model always reasons.
func (f *Format) Framed() bool { return f.syntax.frame != nil }

// Thinking reports whether a prompt leaves the model inside its reasoning.
func (f *Format) Thinking(prompt string) bool {
	return f.ThinkOpen != "" && strings.HasSuffix(strings.TrimSpace(prompt), f.ThinkOpen)
}

// Marks lists the texts that a Parser looks for. Those that are special tokens must be spelled for it.
func (f *Format) Marks(reading Reading) (marks []string) {
	if f.readsReasoning(reading) {
		marks = append(marks, f.ThinkOpen, f.ThinkClose)
	}
	if len(reading.Tools) > 0 {
		marks = append(marks, f.syntax.marks...)
	}
	return marks
}

func (f *Format) readsReasoning(reading Reading) bool {
	return f.ThinkOpen != "" && (reading.Separate || len(reading.Tools) > 0)
}
