package server

import (
	"net/http"
	"regexp"

	"github.com/specdec/specdec/internal/chat"
)

const messagesPath = "/v1/messages"

// billingLine starts the system prompt of Claude Code. It is meant for Anthropic's servers, and changes with each request,
// so with it no prompt would ever be found in the prefix cache.
var billingLine = regexp.MustCompile(`^x-anthropic-billing-header:.*\n?`)

// readMessages reads the body of Anthropic's /v1/messages.
func (s *Server) readMessages(f fields) (*call, error) {
	c, err := s.readAnthropicCall(f)
	if err != nil {
		return c, err
	}
	c.reply = func(a *answer) reply { return &messagesReply{answer: a} }
	return c, s.converse(c)
}

func (s *Server) countTokens(x *exchange, f fields) error {
	c, err := s.readAnthropicCall(f)
	if err != nil {
		return err
	}
	tokens, err := s.promptTokens(c)
	if err == nil {
		writeJSON(x, http.StatusOK, record{"input_tokens": len(tokens)})
	}
	return err
}

func (s *Server) readAnthropicCall(f fields) (*call, error) {
	c := s.readChatCall(f, "messages")
	if system := billingLine.ReplaceAllString(readText(f, "system", "\n", "text"), ""); system != "" {
		c.say(chat.Message{Role: "system", Content: system})
	}
	f.require(f.list("messages", maxMessages, c.readAnthropicMessage) > 0, "messages", "must hold at least one message")
	turns := joinTurns(c.conversation.Messages)
	f.require(len(turns) <= maxMessages, "messages", "has %d turns and results, but the limit is %d", len(turns), maxMessages)
	if c.conversation.Messages = turns; len(turns) > 0 {
		last := turns[len(turns)-1]
		c.conversation.Continue = last.Role == "assistant" && len(last.Calls) == 0
	}
	c.readLimit(f, 1, "max_tokens")
	c.readStops(f, "stop_sequences")
	f.list("tools", maxTools, func(f fields) {
		f.oneOf("type", "", "custom")
		c.readTool(f, "input_schema", namespace{})
	})
	f.object("tool_choice", c.readAnthropicChoice)
	c.checkToolChoice(f)

	c.thinking.separate = true
	f.object("thinking", c.thinking.readThinking)
	f.object("output_format", c.readFormat)
	f.object("output_config", func(f fields) {
		f.object("format", c.readFormat)
		var asked thinking // Here an effort does not switch thinking on.
		asked.readEffort(f, "effort")
		c.thinking.effort = asked.effort
	})
	f.ignore("inference_geo", "speed", "user_profile_id", "workspace_id")
	f.tolerate("context_management", "{}", `{"edits":[]}`, `{"edits":[{"keep":"all","type":"clear_thinking_20251015"}]}`)
	return c, f.close()
}

func (c *call) readAnthropicChoice(f fields) {
	f.flag("disable_parallel_tool_use", &c.choice.Single)
	switch f.oneOf("type", "auto", "any", "tool", "none") {
	case "any":
		c.choice.Required = true
	case "tool":
		c.allowTool(f)
		c.choice.Required, c.choice.Single = true, true
	case "none":
		c.allowNoTools()
	}
}

func (c *call) readAnthropicMessage(f fields) {
	role := f.oneOf("role", "user", "assistant", "system")
	f.require(f.members["content"] != nil, "content", "is missing")
	if f.isText("content") {
		c.say(chat.Message{Role: role, Content: f.needText("content")})
	} else if f.list("content", maxParts, func(f fields) { c.say(readBlock(f, role)) }) == 0 {
		c.say(chat.Message{Role: role})
	}
}

func readBlock(f fields, role string) chat.Message {
	kinds := []string{"text", "tool_result"}
	if role == "assistant" {
		kinds = []string{"text", "thinking", "redacted_thinking", "tool_use"}
	}
	piece := chat.Message{Role: role}
	f.ignore("cache_control")
	switch kind := f.oneOf("type", kinds...); kind {
	case "text":
		piece.Content = readTextPart(f, kind)
	case "thinking":
		piece.Reasoning = f.needText("thinking")
		f.ignore("signature")
	case "redacted_thinking":
		f.ignore("data") // Only its author could read it.
	case "tool_use":
		piece.Calls = []chat.Call{{ID: f.needText("id"), Name: f.needText("name"), Arguments: readArguments(f, "input")}}
		f.ignore("caller")
	case "tool_result":
		piece = chat.Message{Role: "tool", CallID: f.needText("tool_use_id"), Content: readText(f, "content", "\n", "text")}
		var failed bool
		if f.flag("is_error", &failed); failed { // Templates have no other way to say so.
			piece.Content = "Error: " + piece.Content
		}
	}
	return piece
}
