package eval

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec"
)

const (
	roleSystem    = "system"
	roleUser      = "user"
	roleAssistant = "assistant"
	roleTool      = "tool"
)

// errNoUser marks a conversation with nothing to answer. ShareGPT has many.
var errNoUser = errors.New("no message is from the user")

// A message is OpenAI's, with a role and content, or ShareGPT's, with from and value. One with neither a role nor
// a sender is the user's.
type message struct {
	Role, From           string
	Content, Value, Text json.RawMessage

	ToolCalls        json.RawMessage `json:"tool_calls"`
	FunctionCall     json.RawMessage `json:"function_call"`
	ReasoningContent json.RawMessage `json:"reasoning_content"`
	Reasoning        json.RawMessage
	Thinking         json.RawMessage
}

// roleOf is empty for a name that it does not know.
func roleOf(name string) string {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "system", "developer":
		return roleSystem
	case "user", "human", "prompter":
		return roleUser
	case "assistant", "gpt", "chatgpt", "bing", "bard", "model":
		return roleAssistant
	case "tool", "function", "function_call", "function_response", "tool_call", "tool_response", "observation", "ipython":
		return roleTool
	}
	return ""
}

func (m message) read(unnamed string) (specdec.Message, error) {
	name := cmp.Or(m.Role, m.From, unnamed)
	role := roleOf(name)
	if role == "" {
		return specdec.Message{}, fmt.Errorf("its role is %q, and must be system, user, assistant or tool", name)
	}
	var content json.RawMessage
	for _, value := range []json.RawMessage{m.Text, m.Value, m.Content} {
		if value != nil && (content == nil || string(value) != "null") {
			content = value
		}
	}
	if content == nil && role != roleAssistant {
		return specdec.Message{}, errors.New("it has no content")
	}
	text, err := contentText(content)
	if err != nil && role == roleTool {
		text, err = string(content), nil // A tool may answer with any JSON.
	}
	return specdec.Message{Role: role, Content: text}, err
}

// extra names what a message has besides its text.
func (m message) extra() string {
	switch {
	case hasValue(m.ToolCalls) || hasValue(m.FunctionCall):
		return "tool calls"
	case hasValue(m.ReasoningContent) || hasValue(m.Reasoning) || hasValue(m.Thinking):
		return "reasoning apart from the answer"
	}
	return ""
}

// lose notes that the prompt lacks something of its row from a turn on.
func (p *Prompt) lose(turn int, what string) {
	if what != "" && (p.lost == "" || turn < p.lossyTurn) {
		p.lossyTurn, p.lost = turn, what
	}
}

// contentText reads a string or a list of text parts.
func contentText(content json.RawMessage) (string, error) {
	var text string
	if content == nil || json.Unmarshal(content, &text) == nil {
		return text, nil
	}
	var parts []struct{ Type, Text string }
	if json.Unmarshal(content, &parts) != nil {
		return "", fmt.Errorf("its content must be text or a list of parts, and is %.40s", content)
	}
	for _, part := range parts {
		if part.Type != "" && !strings.HasSuffix(part.Type, "text") {
			return "", fmt.Errorf("it has a part of type %q, and only text can be evaluated", part.Type)
		}
		text += part.Text
	}
	return text, nil
}

// readConversation takes OpenAI messages that await an answer as one request: all but the last are history.
// In a finished conversation, and in any of ShareGPT's, each of the user's messages is a turn.
func (p *Prompt) readConversation(raw []message) error {
	unnamed := roleUser
	if slices.ContainsFunc(raw, func(m message) bool { return m.Role != "" || m.From != "" }) {
		unnamed = ""
	}
	messages := make([]specdec.Message, len(raw))
	for i := range raw {
		var err error
		if messages[i], err = raw[i].read(unnamed); err != nil {
			return fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	first := slices.IndexFunc(messages, func(m specdec.Message) bool { return m.Role == roleUser })
	if first < 0 || strings.TrimSpace(messages[first].Content) == "" {
		return errNoUser
	}
	if last := len(messages) - 1; raw[0].Role != "" && raw[0].From == "" && messages[last].Role == roleUser {
		p.History, p.Turns = messages[:last], []string{messages[last].Content}
		for _, m := range raw {
			p.lose(1, m.extra())
		}
		return nil
	}
	for _, m := range messages[:first] {
		if m.Role == roleSystem { // ShareGPT's split conversations open with the end of an answer.
			p.History = append(p.History, m)
		}
	}
	for i := first; i < len(messages); i++ {
		p.addMessage(messages[i])
		p.lose(len(p.Turns), raw[i].extra())
	}
	if unnamed != "" {
		p.Answers = nil // The row may have them in a field.
	}
	return nil
}

func (p *Prompt) addMessage(m specdec.Message) {
	switch turns := len(p.Turns); {
	case m.Role == roleUser:
		p.Turns, p.Answers = append(p.Turns, m.Content), append(p.Answers, "")
	case m.Role == roleTool:
		p.lose(turns, "a tool's turn")
	case m.Role == roleSystem:
		p.lose(turns+min(len(p.Answers[turns-1]), 1), "a system message after the start")
	case p.Answers[turns-1] != "":
		p.lose(turns, "two answers in a row")
	default:
		p.Answers[turns-1] = m.Content
	}
}
