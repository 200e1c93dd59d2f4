package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A Conversation is what a template turns into a prompt.
type Conversation struct {
	Messages []Message
	// Tools are the definitions of functions, each with a name, a description and parameters.
	Tools []json.RawMessage
	// Variables reach the template as their JSON, so a json.RawMessage keeps the order of its keys. They can override
	// the special tokens and add_generation_prompt, which is true by default, but not the messages.
	Variables map[string]any
	// Continue leaves the last message open, for the model to go on with.
	Continue bool
}

// A Message is one turn of a conversation. A template sees only the members that are set, and Role and Content.
type Message struct {
	Role, Content string
	Name          string
	Reasoning     string // as in transformers, it is both reasoning_content and thinking
	Calls         []Call
	CallID        string // of the call whose result this is
}

// A Call is a model's request to run a tool.
type Call struct {
	ID, Name  string
	Arguments json.RawMessage
}

// continuationMark finds the end of the last message in a prompt, as in transformers. Its space shows whether the template trims.
const continuationMark = "CONTINUE_FINAL_MESSAGE_TAG "

// markEnd returns the messages with continuationMark after the last.
func markEnd(messages []Message) []Message {
	messages = slices.Clone(messages)
	messages[len(messages)-1].Content += continuationMark
	return messages
}

// cutAtMark drops the mark and what the template wrote after it.
func cutAtMark(prompt string) (string, error) {
	end := strings.LastIndex(prompt, strings.TrimSpace(continuationMark))
	switch {
	case end < 0:
		return "", errors.New("it leaves out the last message's text, so that cannot be continued")
	case strings.HasPrefix(prompt[end:], continuationMark):
		return prompt[:end], nil
	}
	return strings.TrimRightFunc(prompt[:end], isSpace), nil
}

func messageList(messages []Message) (jinja.Value, error) {
	items := make([]jinja.Value, len(messages))
	for i, message := range messages {
		items[i] = jinja.NewDict()
		dict := items[i].AsDict()
		for _, member := range [...][2]string{
			{"thinking", message.Reasoning}, {"role", message.Role}, {"content", message.Content},
			{"tool_call_id", message.CallID}, {"name", message.Name}, {"reasoning_content", message.Reasoning},
		} {
			if name, text := member[0], member[1]; text != "" || name == "content" || name == "role" {
				dict.Set(name, jinja.NewString(text))
			}
		}
		if len(message.Calls) > 0 {
			calls, err := callList(message.Calls)
			if err != nil {
				return calls, fmt.Errorf("the calls of message %d: %w", i, err)
			}
			dict.Set("tool_calls", calls)
		}
	}
	return jinja.NewList(items), nil
}

// A functionEntry is OpenAI's wrapping of a tool or a call, which templates expect.
type functionEntry struct {
	ID       string `json:"id,omitempty"`
	Type     string `json:"type"`
	Function any    `json:"function"`
}

func callList(calls []Call) (jinja.Value, error) {
	type invocation struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	}
	entries := make([]functionEntry, len(calls))
	for i, call := range calls {
		entries[i] = functionEntry{call.ID, "function", invocation{call.Name, call.Arguments}}
	}
	return fromGo(entries)
}

func toolList(tools []json.RawMessage) (jinja.Value, error) {
	entries := make([]functionEntry, len(tools))
	for i, tool := range tools {
		entries[i] = functionEntry{Type: "function", Function: tool}
	}
	return fromGo(entries)
}
