package chatformat

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/chat"
)

const shortID = `[A-Za-z0-9]{9}`

var isShortID = regexp.MustCompile("^" + shortID + "$")

// Prompt renders a conversation with some tools. Where the template cannot show them, it describes them in the messages.
func (f *Format) Prompt(c chat.Conversation, tools []Tool, choice Choice) (_ string, err error) {
	if f.generic { // A model that was not trained on tools does best if it sees only those that it may call.
		tools = choice.Tools
	}
	c.Messages, c.Tools = slices.Clone(c.Messages), nil
	for _, tool := range tools {
		c.Tools = append(c.Tools, tool.Definition)
	}
	if f.syntax.fit != nil {
		f.syntax.fit(&c)
	}
	switch {
	case f.generic:
		if c, err = f.spellOut(c); err != nil {
			return "", err
		}
	case f.syntax.shortIDs:
		shortenIDs(c.Messages)
	case f.syntax.single:
		c.Messages = separateCalls(c.Messages)
	}
	return f.render(c)
}

func (f *Format) newID() string {
	if f.syntax.shortIDs {
		return rand.Text()[:9]
	}
	return "call_" + rand.Text()
}

// shortenIDs lets a conversation that another model began go on under Mistral's templates.
func shortenIDs(messages []chat.Message) {
	shorten := func(id *string) {
		if !isShortID.MatchString(*id) {
			sum := sha256.Sum256([]byte(*id))
			*id = hex.EncodeToString(sum[:])[:9]
		}
	}
	for i := range messages {
		message := &messages[i]
		message.Calls = slices.Clone(message.Calls)
		for j := range message.Calls {
			shorten(&message.Calls[j].ID)
		}
		if message.Role == "tool" {
			shorten(&message.CallID)
		}
	}
}

// separateCalls gives each call a message of its own, followed by its result.
func separateCalls(messages []chat.Message) (separated []chat.Message) {
	for len(messages) > 0 {
		message := messages[0]
		messages = messages[1:]
		if len(message.Calls) < 2 {
			separated = append(separated, message)
			continue
		}
		for calls := range slices.Chunk(message.Calls, 1) {
			message.Calls = calls
			separated = append(separated, message)
			message.Content, message.Reasoning = "", ""
			for i := 0; i < len(messages) && messages[i].Role == "tool"; i++ {
				if messages[i].CallID == calls[0].ID {
					separated = append(separated, messages[i])
					messages = slices.Delete(messages, i, i+1)
					break
				}
			}
		}
	}
	return separated
}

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

// join leaves out the separator beside a blank text.
func join(first, separator, second string) string {
	if strings.TrimSpace(first) == "" || second == "" {
		return strings.TrimSpace(first) + second
	}
	return first + separator + second
}
