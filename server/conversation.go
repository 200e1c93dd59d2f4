package server

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/chatformat"
)

// readChatCall reads the fields that the three protocols for chats have.
func (s *Server) readChatCall(f fields, promptField string) *call {
	c := s.readCall(f, promptField)
	var given map[string]json.RawMessage // raw, so that objects keep the order of their keys
	f.read("chat_template_kwargs", &given, "an object")
	c.conversation.Variables, c.toolSources = map[string]any{}, map[string]toolSource{}
	for name, value := range given {
		f.require(name != "messages" && name != "chat_template", "chat_template_kwargs", "cannot set %s", name)
		c.conversation.Variables[name] = value
	}
	return c
}

// readText reads a member that is a string or a list of text parts to join. kinds are the protocol's types of such parts.
func readText(f fields, name, separator string, kinds ...string) (text string) {
	if f.isText(name) {
		return f.needText(name)
	}
	if raw := f.members[name]; len(raw) > 0 && raw[0] != '[' {
		f.require(f.take(name) == nil, name, "must be a string or a list of text parts")
	}
	var texts []string
	f.list(name, maxParts, func(part fields) { texts = append(texts, readTextPart(part, part.oneOf("type", kinds...))) })
	return strings.Join(texts, separator)
}

func readTextPart(f fields, kind string) string {
	f.ignore("cache_control", "prompt_cache_breakpoint", "annotations", "citations", "logprobs", "parsed", "parsed_output", "id", "index")
	if kind == "refusal" {
		return f.needText("refusal")
	}
	return f.needText("text")
}

// readRole reads a role of OpenAI's.
func readRole(f fields, more ...string) string {
	if role := f.oneOf("role", append([]string{"system", "developer", "user", "assistant"}, more...)...); role != "developer" {
		return role
	}
	return "system"
}

func (c *call) say(message chat.Message) {
	c.conversation.Messages = append(c.conversation.Messages, message)
}

// joinTurns is for protocols that give a turn in pieces. Templates want it as one message.
func joinTurns(pieces []chat.Message) (turns []chat.Message) {
	for len(pieces) > 0 {
		turn, n := pieces[0], 1
		for n < len(pieces) && pieces[n].Role == turn.Role && turn.Role != "tool" {
			n++
		}
		var contents, thoughts []string
		var calls []chat.Call
		for _, piece := range pieces[:n] {
			contents, thoughts, calls = append(contents, piece.Content), append(thoughts, piece.Reasoning), append(calls, piece.Calls...)
		}
		turn.Content, turn.Reasoning, turn.Calls = strings.Join(nonEmpty(contents), "\n"), strings.Join(nonEmpty(thoughts), "\n"), calls
		turns, pieces = append(turns, turn), pieces[n:]
	}
	return turns
}

func nonEmpty(texts []string) []string {
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

// render returns a chat's prompt, and whether the marks of reasoning apply to its answer.
func (s *Server) render(c *call) (prompt string, thinks bool, err error) {
	conversation := c.conversation
	conversation.Variables = map[string]any{}
	for _, variables := range [...]map[string]any{s.options.Defaults.TemplateVariables, c.thinking.variables(s.format), c.conversation.Variables} {
		maps.Copy(conversation.Variables, variables)
	}
	if prompt, err = s.format.Prompt(conversation, c.tools, c.choice); err != nil {
		return "", false, &specdec.RequestError{Field: "Messages", Err: err}
	}
	thinks = strings.TrimSpace(string(encode(conversation.Variables[thinkingVariable]))) == "true"
	switch always := s.format.Framed() && !conversation.Continue; {
	case !c.thinking.off || thinks:
		thinks = thinks || always
	case always: // Some templates have no switch.
		prompt, thinks = prompt+s.format.ThinkOpen+s.format.ThinkClose, true
	case s.format.Thinking(prompt):
		prompt += "\n" + s.format.ThinkClose + "\n\n"
	}
	return prompt, thinks, nil
}

// converse turns a chat into requests.
func (s *Server) converse(c *call) (err error) {
	prompt, thinks, err := s.render(c)
	if err != nil {
		return err
	}
	model, request := s.engine.Model(), c.request
	if least, context := s.vocabulary.MinTokens(prompt), model.Target.Info().Context; least >= context {
		return fmt.Errorf("%w: it has at least %d tokens, and the model's context holds %d with the answer", specdec.ErrTooLong, least, context)
	}
	request.Tokens, request.Raw = model.Tokenizer.Encode(prompt), c.conversation.Continue
	request.Reasoning = s.reasoning(c.thinking, thinks)
	if request.Constraint, err = s.enforceTools(c); err != nil {
		return err
	}

	c.reading = chatformat.Reading{
		Tools: c.choice.Tools, Thinking: s.format.Thinking(prompt), Constrained: c.request.Constraint != nil, Hide: c.thinking.hide,
	}
	// Reasoning in a constrained answer would break its form.
	c.reading.Separate = !c.thinking.inline && (c.thinking.separate || s.options.SeparateReasoning || s.format.Channels || c.reading.Constrained)
	for _, mark := range s.format.Marks(c.reading) {
		if token, known := s.vocabulary.ID(mark); known {
			request.KeepTokens = append(request.KeepTokens, token)
		}
	}
	return c.add(model, request)
}
