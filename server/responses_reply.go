package server

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chatformat"
)

// A responsesReply renders an answer as OpenAI's response. Each part is an item.
type responsesReply struct {
	*answer
	settings record
	items    []record // that are finished
	sequence int      // events so far
}

func (r *responsesReply) response(status string) record {
	response := record{
		"id": "resp_" + r.id, "object": "response", "created_at": r.created, "model": r.model, "status": status, "store": false,
		"output": append([]record{}, r.items...), "error": nil, "incomplete_details": nil, "usage": nil,
	}
	maps.Copy(response, r.settings)
	return response
}

func (r *responsesReply) final() record {
	result, response := r.results[0], r.response("completed")
	if result.FinishReason == specdec.FinishLength {
		response["status"], response["incomplete_details"] = "incomplete", record{"reason": "max_output_tokens"}
	}
	prompt, generated := len(result.PromptTokens), len(result.Tokens)
	response["metrics"], response["usage"] = newFigures(result), record{
		"input_tokens": prompt, "input_tokens_details": record{"cached_tokens": result.Stats.ReusedTokens, "cache_write_tokens": 0},
		"output_tokens": generated, "output_tokens_details": record{"reasoning_tokens": r.choices[0].thought},
		"total_tokens": prompt + generated,
	}
	return response
}

// itemID is the id of the item that a part is about to become.
func (r *responsesReply) itemID(part *chatformat.Part) string {
	prefix := map[chatformat.Kind]string{chatformat.Text: "msg", chatformat.Reasoning: "rs", chatformat.Call: "fc"}[part.Kind]
	return fmt.Sprintf("%s_%s%d", prefix, r.id, len(r.items))
}

// item renders a part as it begins.
func (r *responsesReply) item(part *chatformat.Part) record {
	item := record{"id": r.itemID(part), "status": "in_progress"}
	switch part.Kind {
	case chatformat.Text:
		maps.Copy(item, record{"type": "message", "role": "assistant", "content": []record{}})
	case chatformat.Reasoning:
		maps.Copy(item, record{"type": "reasoning", "summary": []record{}, "content": []record{}})
	case chatformat.Call:
		maps.Copy(item, record{"type": "function_call", "call_id": part.ID, "name": r.ownName(part), "arguments": ""})
		if group := r.toolSources[part.Name].namespace; group != "" {
			item["namespace"] = group
		}
	}
	return item
}

// ownName is the name of a call's function within its namespace.
func (r *responsesReply) ownName(part *chatformat.Part) string {
	return cmp.Or(r.toolSources[part.Name].name, part.Name)
}

// finishItem adds a part that has ended to the output.
func (r *responsesReply) finishItem(part *chatformat.Part, last bool) record {
	item := r.item(part)
	if part.Kind == chatformat.Call {
		item["arguments"] = part.Text()
	} else {
		item["content"] = []record{itemContent(part, part.Text())}
	}
	cut := last && part.Kind != chatformat.Call && r.results[0].FinishReason == specdec.FinishLength
	if item["status"] = "completed"; cut || part.Broken {
		item["status"] = "incomplete"
	}
	r.items = append(r.items, item)
	return item
}

func itemContent(part *chatformat.Part, text string) record {
	if part.Kind == chatformat.Reasoning {
		return record{"type": "reasoning_text", "text": text}
	}
	return record{"type": "output_text", "text": text, "annotations": []record{}, "logprobs": []record{}}
}

func (r *responsesReply) whole([]gain) any {
	parts := r.parts(0)
	for i, part := range parts {
		r.finishItem(part, i == len(parts)-1)
	}
	return r.final()
}

func (r *responsesReply) event(name string, data record) event {
	data["sequence_number"] = r.sequence
	r.sequence++
	return typedEvent(name, data)
}

func (r *responsesReply) gained(g gain) (events []event) {
	if g.first {
		for _, name := range [...]string{"response.created", "response.in_progress"} {
			events = append(events, r.event(name, record{"response": r.response("in_progress")}))
		}
	}
	for i, delta := range g.deltas {
		events = append(events, r.itemEvents(delta, g.last && i == len(g.deltas)-1)...)
	}
	return events
}

func (r *responsesReply) itemEvents(delta chatformat.Delta, last bool) (events []event) {
	part, index := delta.Part, len(r.items)
	isCall := part.Kind == chatformat.Call
	addItem := func(name string, item record) {
		events = append(events, r.event("response.output_item."+name, record{"output_index": index, "item": item}))
	}
	addInside := func(name string, data record) {
		if data["output_index"], data["item_id"] = index, r.itemID(part); !isCall {
			data["content_index"] = 0
		}
		if part.Kind == chatformat.Text && data["part"] == nil {
			data["logprobs"] = []record{}
		}
		events = append(events, r.event("response."+name, data))
	}
	text := map[chatformat.Kind]string{
		chatformat.Text: "output_text", chatformat.Reasoning: "reasoning_text", chatformat.Call: "function_call_arguments",
	}[part.Kind]

	if delta.First {
		if addItem("added", r.item(part)); !isCall {
			addInside("content_part.added", record{"part": itemContent(part, "")})
		}
	}
	if delta.Text != "" {
		addInside(text+".delta", record{"delta": delta.Text})
	}
	switch {
	case !delta.Last:
		return events
	case !isCall:
		addInside(text+".done", record{"text": part.Text()})
		addInside("content_part.done", record{"part": itemContent(part, part.Text())})
	case !part.Broken: // Clients run a call once its arguments are done.
		addInside(text+".done", record{"name": r.ownName(part), "arguments": part.Text()})
	}
	addItem("done", r.finishItem(part, last))
	return events
}

func (r *responsesReply) ended() []event {
	response := r.final()
	return []event{r.event(fmt.Sprint("response.", response["status"]), record{"response": response})}
}

// failed says it both ways, since some clients watch the response's status and others raise on an error.
func (r *responsesReply) failed(err *apiError) []event {
	response := r.response("failed")
	response["error"] = record{"code": "server_error", "message": err.Message}
	return []event{
		r.event("response.failed", record{"response": response}),
		r.event("error", record{"code": err.Code, "message": err.Message, "param": err.Param, "error": err}),
	}
}
