package server

import (
	"cmp"

	"github.com/specdec/specdec/internal/chat"
)

// readChat reads the body of /v1/chat/completions.
func (s *Server) readChat(f fields) (*call, error) {
	c := s.readChatCall(f, "messages")
	c.reply = s.readListing(f, c).chatReply
	c.readChatPrompt(f)
	c.readLimit(f, 1, "n_predict", "max_tokens", "max_completion_tokens")
	request := &c.request
	f.flag("logprobs", &request.Logprobs)
	f.integer("top_logprobs", &request.TopLogprobs)
	f.require(request.TopLogprobs >= 0 && request.TopLogprobs <= maxTopLogprobs, "top_logprobs", "must be from 0 to %d", maxTopLogprobs)
	f.require(request.Logprobs || request.TopLogprobs == 0, "top_logprobs", "needs logprobs to be true")

	f.ignore("verbosity") // No template has a way to say it.
	f.tolerate("echo", "false")
	f.tolerate("modalities", `["text"]`)
	f.tolerate("functions", "[]")
	f.tolerate("function_call", `"none"`, `"auto"`)
	if err := f.close(); err != nil {
		return c, err
	}
	return c, s.converse(c)
}

// readChatPrompt reads the fields that shape the prompt.
func (c *call) readChatPrompt(f fields) {
	f.require(f.list("messages", maxMessages, c.readChatMessage) > 0, "messages", "must hold at least one message")
	f.list("tools", maxTools, c.readChatTool)
	c.readToolChoice(f)
	c.thinking.readChat(f)
	f.flag("continue_final_message", &c.conversation.Continue)
	var opens bool
	if f.flag("add_generation_prompt", &opens) && !opens {
		c.conversation.Variables["add_generation_prompt"] = false
	}
	f.require(!opens || !c.conversation.Continue, "continue_final_message", "cannot be combined with add_generation_prompt")
	f.tolerate("add_special_tokens", "false")
}

func (c *call) readChatMessage(f fields) {
	message := chat.Message{Role: readRole(f, "tool")}
	f.require(f.members["content"] != nil || message.Role == "assistant", "content", "is missing")
	message.Content = readText(f, "content", "\n", "text", "refusal")
	f.text("name", &message.Name)
	var reasoning, refusal string
	f.text("reasoning_content", &message.Reasoning)
	f.text("reasoning", &reasoning)
	f.text("refusal", &refusal)
	message.Content, message.Reasoning = cmp.Or(message.Content, refusal), cmp.Or(message.Reasoning, reasoning)
	switch message.Role {
	case "tool":
		f.text("tool_call_id", &message.CallID)
	case "assistant":
		f.list("tool_calls", maxParts, func(f fields) { message.Calls = append(message.Calls, readEarlierCall(f)) })
	}
	f.tolerate("tool_calls", "[]")
	f.tolerate("tool_call_id", `""`)
	f.tolerate("images", "[]")
	// Clients send answers back with what they have added to them.
	f.ignore("type", "id", "cache_control", "annotations", "parsed", "reasoning_details", "thinking_blocks", "provider_specific_fields")
	c.say(message)
}

func readEarlierCall(f fields) (call chat.Call) {
	f.oneOf("type", "", "function")
	f.text("id", &call.ID)
	f.ignore("index", "cache_control", "provider_specific_fields")
	f.require(f.object("function", func(f fields) {
		call.Name, call.Arguments = f.needText("name"), readArguments(f, "arguments")
		f.ignore("parsed_arguments")
	}), "function", "is missing")
	return call
}

// readChatTool shows the model the function as it came, as transformers does, so that may have any members.
func (c *call) readChatTool(f fields) {
	f.oneOf("type", "", "function")
	f.ignore("cache_control")
	definition := f.members["function"]
	f.require(f.object("function", func(f fields) {
		c.readTool(f, "parameters", namespace{}).Definition = definition
		clear(f.members)
	}), "function", "is missing")
}
