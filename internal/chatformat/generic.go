package chatformat

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/chat"
)

// The generic prompt, which docs/agents.md quotes. The list of tools stands between its two parts.
const (
	genericIntroduction = "You are an assistant that can call functions. You have access to the following tools:\n<tools>"
	genericInstructions = `</tools>

To call functions, reply in exactly this format, with no other text:
<tool_call>[{"name": "function_name", "arguments": {"argument": "value"}}]</tool_call>
The results come back in <tool_response> tags. Once you have them, or if no function is needed, answer in plain words.`
)

// spellOut writes tools, calls and results as the text of plain messages.
func (f *Format) spellOut(c chat.Conversation) (chat.Conversation, error) {
	var messages []chat.Message
	for rest := c.Messages; len(rest) > 0; rest = rest[1:] {
		message := rest[0]
		if len(message.Calls) > 0 {
			calls, err := spellCalls(message.Calls)
			if err != nil {
				return c, err
			}
			message.Content, message.Calls = join(message.Content, "\n", calls), nil
		}
		if message.Role == "tool" {
			var used int
			message, used = spellResults(rest)
			rest = rest[used-1:]
		}
		messages = append(messages, message)
	}
	tools := c.Tools
	c.Messages, c.Tools = messages, nil
	if len(tools) == 0 || len(messages) == 0 {
		return c, nil
	}
	list, err := chat.JSON(tools)
	instructions := genericIntroduction + list + genericInstructions
	switch first := &messages[0]; {
	case first.Role == "system":
		first.Content = join(first.Content, "\n\n", instructions)
	case f.noSystem:
		first.Content = join(instructions, "\n\n", first.Content)
	default:
		c.Messages = slices.Insert(messages, 0, chat.Message{Role: "system", Content: instructions})
	}
	return c, err
}

// spellResults makes one message of a run of results and the user's message after it, since many templates insist that
// the roles alternate.
func spellResults(messages []chat.Message) (_ chat.Message, used int) {
	var texts []string
	for ; used < len(messages) && messages[used].Role == "tool"; used++ {
		texts = append(texts, "<tool_response>\n"+messages[used].Content+"\n</tool_response>")
	}
	if used < len(messages) && messages[used].Role == "user" {
		texts, used = append(texts, messages[used].Content), used+1
	}
	return chat.Message{Role: "user", Content: strings.Join(texts, "\n")}, used
}

func spellCalls(calls []chat.Call) (string, error) {
	list := make([]json.RawMessage, len(calls))
	for i, call := range calls {
		list[i] = slices.Concat([]byte(`{"name":`+quote(call.Name)+`,"arguments":`), call.Arguments, []byte("}"))
	}
	text, err := chat.JSON(list)
	return callOpen + text + callClose, err
}
