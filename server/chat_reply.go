package server

import (
	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chatformat"
)

// A chatMessage is a whole message, or what a stream adds to one.
type chatMessage struct {
	Role string `json:"role,omitempty"`
	// Content and Refusal are null if they hold a nil *string.
	Content any `json:"content,omitempty"`
	Refusal any `json:"refusal,omitempty"`
	// Each client knows one of these two names.
	Reasoning        string     `json:"reasoning,omitempty"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	Calls            []chatCall `json:"tool_calls,omitempty"`
}

type chatCall struct {
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      string `json:"name,omitempty"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type chatLogprob struct {
	Token   string        `json:"token"`
	Logprob float64       `json:"logprob"`
	Bytes   []int         `json:"bytes"`
	Top     []chatLogprob `json:"top_logprobs,omitzero"`
}

type chatFormat struct {
	*answer
	calls []int // by choice: how many have begun
}

func (l listing) chatReply(a *answer) reply {
	r := &choicesReply{answer: a, listing: l, idPrefix: "chatcmpl-", object: "chat.completion"}
	r.render = chatFormat{a, make([]int, len(a.requests))}.render
	if a.stream {
		r.object, r.opening = "chat.completion.chunk", &chatMessage{Role: "assistant", Content: "", Refusal: (*string)(nil)}
	}
	return r
}

func (f chatFormat) render(g gain) (rendered choice) {
	if f.stream {
		rendered.Delta = f.message(g.index, g.deltas)
	} else {
		rendered.Message = f.message(g.index, chatformat.Whole(f.parts(g.index)))
		rendered.Message.Role, rendered.Message.Refusal = "assistant", (*string)(nil)
	}
	if f.request.Logprobs {
		content := make([]chatLogprob, len(g.Tokens))
		for i, token := range g.Tokens {
			content[i] = f.logprob(*token.Logprob)
			content[i].Top = []chatLogprob{}
			for _, other := range token.Logprob.Top {
				content[i].Top = append(content[i].Top, f.logprob(other))
			}
		}
		rendered.Logprobs = record{"content": content, "refusal": nil}
	}
	return rendered
}

func (f chatFormat) message(index int, deltas []chatformat.Delta) *chatMessage {
	m, content := &chatMessage{}, ""
	for _, delta := range deltas {
		switch delta.Part.Kind {
		case chatformat.Text:
			content += delta.Text
		case chatformat.Reasoning:
			m.Reasoning += delta.Text
		case chatformat.Call:
			m.Calls = append(m.Calls, f.call(index, delta))
		}
	}
	m.Content, m.ReasoningContent = content, m.Reasoning
	if content == "" && (len(m.Calls) > 0 || f.stream && m.Reasoning != "") {
		m.Content = (*string)(nil)
	}
	return m
}

func (f chatFormat) call(index int, delta chatformat.Delta) (c chatCall) {
	if c.Function.Arguments = delta.Text; delta.First {
		c.ID, c.Type, c.Function.Name = delta.Part.ID, "function", delta.Part.Name
		f.calls[index]++
	}
	if f.stream {
		c.Index = new(f.calls[index] - 1)
	}
	return c
}

func (f chatFormat) logprob(logprob specdec.Logprob) chatLogprob {
	piece := f.tokenizer.Bytes(logprob.ID)
	rendered := chatLogprob{Token: spell(piece), Logprob: finite(logprob.Value), Bytes: make([]int, len(piece))}
	for i, b := range piece {
		rendered.Bytes[i] = int(b)
	}
	return rendered
}
