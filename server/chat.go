package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/specdec/specdec"
)

// readChat reads the body of /v1/chat/completions.
func (s *Server) readChat(f fields) (*call, error) {
	c := &call{promptField: "messages", idPrefix: "chatcmpl-", object: "chat.completion"}
	request := s.readShared(f, c)
	request.Messages = readMessages(f)
	request.TemplateVariables = readVariables(f, s.options.Defaults.TemplateVariables)
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		if f.integer(name, &request.MaxTokens) {
			f.require(request.MaxTokens > 0, name, "must be 1 or more")
		}
	}
	f.flag("logprobs", &request.Logprobs)
	f.integer("top_logprobs", &request.TopLogprobs)
	f.require(request.TopLogprobs >= 0 && request.TopLogprobs <= maxTopLogprobs, "top_logprobs", "must be from 0 to %d", maxTopLogprobs)
	f.require(request.Logprobs || request.TopLogprobs == 0, "top_logprobs", "needs logprobs to be true")

	f.tolerate("echo", "false")
	f.tolerate("add_generation_prompt", "true")
	f.tolerate("continue_final_message", "false")
	f.tolerate("tools", "[]")
	f.tolerate("tool_choice", `"none"`, `"auto"`)
	f.tolerate("parallel_tool_calls", "true", "false")
	f.tolerate("modalities", `["text"]`)
	f.tolerate("service_tier", `"auto"`, `"default"`)
	f.tolerate("store", "false")
	f.tolerate("metadata", "{}")
	if f.finish(); *f.err != nil {
		return nil, *f.err
	}
	if c.stream {
		c.object += ".chunk"
	}
	c.render = chatFormat{s.engine.Model().Tokenizer, c.stream, request.Logprobs}.render
	return c, c.add(s.engine.Model(), request)
}

func readMessages(f fields) []specdec.Message {
	var list []json.RawMessage
	f.read("messages", &list, "a list of messages")
	f.require(len(list) >= 1 && len(list) <= maxMessages, "messages", "must hold from 1 to %d messages", maxMessages)
	var messages []specdec.Message
	for i := 0; i < len(list) && *f.err == nil; i++ {
		messages = append(messages, readMessage(f.object(fmt.Sprintf("messages[%d]", i), list[i])))
	}
	return messages
}

func readMessage(f fields) (message specdec.Message) {
	if f.text("role", &message.Role); message.Role == "developer" {
		message.Role = "system"
	}
	f.require(slices.Contains([]string{"system", "user", "assistant"}, message.Role),
		"role", "must be system, developer, user or assistant")
	content := f.take("content")
	f.tolerate("tool_calls", "[]") // clients send answers back with these
	f.tolerate("annotations", "[]")
	f.finish()
	message.Content = readContent(f, content, "\n")
	return message
}

// readContent reads an object's content, which is a string or a list of parts to join.
func readContent(f fields, content json.RawMessage, separator string) (text string) {
	if json.Unmarshal(content, &text) == nil {
		return text
	}
	var parts []json.RawMessage
	f.require(json.Unmarshal(content, &parts) == nil, "content", "must be a string or a list of text parts")
	var texts []string
	for i := 0; i < len(parts) && *f.err == nil; i++ {
		texts = append(texts, readTextPart(f.object(fmt.Sprintf("content[%d]", i), parts[i])))
	}
	return strings.Join(texts, separator)
}

func readTextPart(f fields) (text string) {
	var kind string
	f.text("type", &kind)
	f.require(kind == "text", "type", `must be "text", since the model reads nothing else`)
	f.require(f.text("text", &text), "text", "is missing")
	f.finish()
	return text
}

func readVariables(f fields, defaults map[string]any) map[string]any {
	var given map[string]json.RawMessage // raw, so that objects keep the order of their keys
	f.read("chat_template_kwargs", &given, "an object")
	variables := map[string]any{}
	maps.Copy(variables, defaults)
	for name, value := range given {
		f.require(name != "messages" && name != "chat_template", "chat_template_kwargs", "cannot set %s", name)
		variables[name] = value
	}
	return variables
}

type chatFormat struct {
	tokenizer        *specdec.Tokenizer
	stream, logprobs bool
}

type chatMessage struct {
	Role    string `json:"role,omitempty"`
	Content string `json:"content"`
}

type chatLogprob struct {
	Token   string        `json:"token"`
	Logprob float64       `json:"logprob"`
	Bytes   []int         `json:"bytes"`
	Top     []chatLogprob `json:"top_logprobs,omitzero"`
}

func (f chatFormat) render(_ int, chunk specdec.Chunk, first bool) choice {
	message := &chatMessage{Content: chunk.Text}
	if first {
		message.Role = "assistant"
	}
	rendered := choice{Message: message}
	if f.stream {
		rendered = choice{Delta: message}
	}
	if f.logprobs {
		content := make([]chatLogprob, len(chunk.Tokens))
		for i, token := range chunk.Tokens {
			content[i] = f.logprob(*token.Logprob)
			content[i].Top = []chatLogprob{}
			for _, other := range token.Logprob.Top {
				content[i].Top = append(content[i].Top, f.logprob(other))
			}
		}
		rendered.Logprobs = map[string]any{"content": content, "refusal": nil}
	}
	return rendered
}

func (f chatFormat) logprob(logprob specdec.Logprob) chatLogprob {
	piece := f.tokenizer.Bytes(logprob.ID)
	rendered := chatLogprob{Token: spell(piece), Logprob: finite(logprob.Value), Bytes: make([]int, len(piece))}
	for i, b := range piece {
		rendered.Bytes[i] = int(b)
	}
	return rendered
}
