package server

import (
	"encoding/json"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chatformat"
)

// A messagesReply renders an answer as Anthropic's message. Each part is a block.
type messagesReply struct {
	*answer
	finished int // blocks
}

func (r *messagesReply) message(content []record, generated int) record {
	return record{
		"id": "msg_" + r.id, "type": "message", "role": "assistant", "model": r.model, "content": content,
		"stop_reason": nil, "stop_sequence": nil, "usage": r.usage(generated),
	}
}

func (r *messagesReply) usage(generated int) record {
	return record{"input_tokens": len(r.requests[0].Tokens), "output_tokens": generated}
}

// addEnding says why the answer ended.
func (r *messagesReply) addEnding(to record) record {
	to["stop_reason"], to["stop_sequence"] = "end_turn", nil
	switch result := r.results[0]; {
	case r.awaitsTools(0):
		to["stop_reason"] = "tool_use"
	case result.FinishReason == specdec.FinishLength:
		to["stop_reason"] = "max_tokens"
	case result.Stop != "":
		to["stop_reason"], to["stop_sequence"] = "stop_sequence", result.Stop
	}
	return to
}

// block renders a part with some text, which is "" at the start of a stream.
func block(part *chatformat.Part, text string) record {
	switch part.Kind {
	case chatformat.Reasoning:
		return record{"type": "thinking", "thinking": text, "signature": ""}
	case chatformat.Call:
		if text == "" {
			text = "{}"
		}
		return record{"type": "tool_use", "id": part.ID, "name": part.Name, "input": json.RawMessage(text)}
	}
	return record{"type": "text", "text": text}
}

func blockDelta(delta chatformat.Delta) record {
	switch delta.Part.Kind {
	case chatformat.Reasoning:
		return record{"type": "thinking_delta", "thinking": delta.Text}
	case chatformat.Call:
		return record{"type": "input_json_delta", "partial_json": delta.Text}
	}
	return record{"type": "text_delta", "text": delta.Text}
}

func (r *messagesReply) whole([]gain) any {
	content := []record{}
	for _, part := range r.parts(0) {
		content = append(content, block(part, part.Text()))
	}
	message := r.addEnding(r.message(content, r.choices[0].generated))
	message["metrics"] = newFigures(r.results...)
	return message
}

func (r *messagesReply) gained(g gain) (events []event) {
	if g.first {
		events = append(events, typedEvent("message_start", record{"message": r.message([]record{}, 0)}))
	}
	for _, delta := range g.deltas {
		if delta.First {
			events = append(events, typedEvent("content_block_start", record{"index": r.finished, "content_block": block(delta.Part, "")}))
		}
		if delta.Text != "" {
			events = append(events, typedEvent("content_block_delta", record{"index": r.finished, "delta": blockDelta(delta)}))
		}
		if delta.Last {
			events = append(events, typedEvent("content_block_stop", record{"index": r.finished}))
			r.finished++
		}
	}
	return events
}

func (r *messagesReply) ended() []event {
	return []event{
		typedEvent("message_delta", record{
			"delta": r.addEnding(record{}), "usage": r.usage(r.choices[0].generated), "metrics": newFigures(r.results...),
		}),
		typedEvent("message_stop", record{}),
	}
}

func (r *messagesReply) failed(err *apiError) []event { return []event{{"error", anthropicError(err)}} }
