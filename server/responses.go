package server

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/specdec/specdec/internal/chat"
)

// readResponses reads the body of OpenAI's /v1/responses.
func (s *Server) readResponses(f fields) (*call, error) {
	// A response repeats its request's settings, or these defaults.
	settings := record{
		"instructions": nil, "max_output_tokens": nil, "metadata": record{}, "parallel_tool_calls": true, "reasoning": nil,
		"text": record{"format": record{"type": "text"}}, "tool_choice": "auto", "tools": []record{},
	}
	for name := range settings {
		if raw := f.members[name]; raw != nil && string(raw) != "null" {
			settings[name] = raw
		}
	}
	c := s.readChatCall(f, "input")
	settings["temperature"], settings["top_p"] = c.request.Sampling.Temperature, cmp.Or(c.request.Sampling.TopP, 1)
	c.reply = func(a *answer) reply { return &responsesReply{answer: a, settings: settings} }

	var instructions string
	if f.text("instructions", &instructions); instructions != "" {
		c.say(chat.Message{Role: "system", Content: instructions})
	}
	for _, name := range [...]string{"previous_response_id", "conversation"} {
		f.require(f.take(name) == nil, name, "this server stores nothing; send the whole conversation as input")
	}
	if f.isText("input") {
		c.say(chat.Message{Role: "user", Content: f.needText("input")})
	} else {
		f.require(f.list("input", maxMessages, c.readItem) > 0, "input", "must be a string, or hold at least one item")
	}
	c.conversation.Messages = joinTurns(c.conversation.Messages)
	c.readLimit(f, 1, "max_output_tokens")
	c.readStops(f, "stop")
	f.list("tools", maxTools, c.readResponsesTool)
	f.require(len(c.tools) <= maxTools, "tools", "has %d functions, but the limit is %d", len(c.tools), maxTools)
	c.readToolChoice(f)
	c.thinking.separate = true
	f.object("reasoning", c.thinking.readReasoning)
	c.thinking.readBudget(f, "thinking_token_budget")
	f.object("text", func(f fields) {
		f.object("format", c.readFormat)
		f.ignore("verbosity")
	})

	// All else that can be included belongs to things that this server does not have, as does the limit on built-in tools.
	var include []string
	f.read("include", &include, "a list of strings")
	f.require(!slices.Contains(include, "message.output_text.logprobs"), "include", "use /v1/chat/completions for logprobs")
	f.ignore("max_tool_calls", "stream_options")
	f.tolerate("top_logprobs", "0")
	f.tolerate("background", "false")
	f.tolerate("truncation", `"disabled"`, `"auto"`) // Either way, a prompt that does not fit is refused.
	if err := f.close(); err != nil {
		return c, err
	}
	return c, s.converse(c)
}

func (c *call) readResponsesTool(f fields) {
	f.require(!bytes.HasPrefix(f.members["type"], []byte(`"web_search`)), "type",
		`this server cannot search the web; leave the tool out, in Codex with web_search = "disabled"`)
	if f.oneOf("type", "function", "namespace") != "namespace" {
		c.readTool(f, "parameters", namespace{})
		return
	}
	group := namespace{name: f.needText("name")}
	f.text("description", &group.description)
	if len(c.tools) > maxTools { // The request is refused anyway.
		f.ignore("tools")
	}
	f.list("tools", maxTools, func(f fields) {
		f.oneOf("type", "function")
		c.readTool(f, "parameters", group)
		group.description = "" // Once is enough.
	})
}

func (c *call) readItem(f fields) {
	f.ignore("id", "status")
	var group namespace
	textKinds := []string{"input_text", "output_text", "text", "refusal"}
	switch f.oneOf("type", "", "message", "reasoning", "function_call", "function_call_output") {
	case "reasoning":
		full, summary := readText(f, "content", "\n", "reasoning_text", "text"), readText(f, "summary", "\n", "summary_text")
		c.say(chat.Message{Role: "assistant", Reasoning: cmp.Or(full, summary)})
		f.ignore("encrypted_content") // Only its author could read it.
	case "function_call":
		f.text("namespace", &group.name)
		call := chat.Call{ID: f.needText("call_id"), Name: group.qualify(f.needText("name")), Arguments: readArguments(f, "arguments")}
		c.say(chat.Message{Role: "assistant", Calls: []chat.Call{call}})
		f.ignore("parsed_arguments")
	case "function_call_output":
		f.require(f.members["output"] != nil, "output", "is missing")
		result := chat.Message{Role: "tool", CallID: f.needText("call_id"), Content: readText(f, "output", "\n", textKinds...)}
		if f.text("namespace", &group.name); f.text("name", &result.Name) {
			result.Name = group.qualify(result.Name)
		}
		c.say(result)
	default:
		role := readRole(f)
		f.require(f.members["content"] != nil, "content", "is missing")
		c.say(chat.Message{Role: role, Content: readText(f, "content", "\n", textKinds...)})
		f.ignore("phase")
	}
}
