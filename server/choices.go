package server

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// listing is what completions and chat completions say about their list of choices.
type listing struct {
	predicted, tokenIDs      bool
	finalUsage, runningUsage bool // of a stream
}

// readListing reads the fields that those two have in common.
func (s *Server) readListing(f fields, c *call) (l listing) {
	c.readStops(f, "stop")
	c.readConstraint(f)
	c.request.Hint, l.predicted = readPrediction(f)
	f.integer("n", &c.copies)
	f.require(c.copies >= 1 && c.copies <= s.options.MaxChoices, "n", "must be from 1 to %d", s.options.MaxChoices)
	f.flag("return_token_ids", &l.tokenIDs)
	f.object("stream_options", func(f fields) {
		f.flag("include_usage", &l.finalUsage)
		f.flag("continuous_usage_stats", &l.runningUsage)
		f.ignore("include_obfuscation")
	})
	f.tolerate("include_stop_str_in_output", "false")
	f.tolerate("best_of", strconv.Itoa(c.copies))
	return l
}

// A choiceList is a whole answer or one event of a stream.
type choiceList struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   any      `json:"usage,omitempty"`
	Metrics *figures `json:"metrics,omitempty"`
}

// A choice has one of Message, Delta and Text.
type choice struct {
	Index          int          `json:"index"`
	Message        *chatMessage `json:"message,omitempty"`
	Delta          *chatMessage `json:"delta,omitempty"`
	Text           *string      `json:"text,omitempty"`
	Logprobs       any          `json:"logprobs"`
	FinishReason   *string      `json:"finish_reason"`
	TokenIDs       []int32      `json:"token_ids,omitempty"`
	PromptTokenIDs []int32      `json:"prompt_token_ids,omitempty"`
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	// These are known only at the end.
	Details           *promptDetails     `json:"prompt_tokens_details,omitempty"`
	CompletionDetails *completionDetails `json:"completion_tokens_details,omitempty"`
}

type promptDetails struct {
	Cached int `json:"cached_tokens"`
}

// completionDetails are summed over a call's choices.
type completionDetails struct {
	Accepted  int `json:"accepted_prediction_tokens"`
	Rejected  int `json:"rejected_prediction_tokens"`
	Reasoning int `json:"reasoning_tokens,omitempty"`
}

// A choicesReply renders completions or chat completions.
type choicesReply struct {
	*answer
	listing
	idPrefix, object string
	// opening, if set, is the first event of each choice.
	opening *chatMessage
	// render gives a choice its text and logprobs. It sees each choice's gains in order.
	render func(gain) choice
}

func (r *choicesReply) list(choices ...choice) choiceList {
	return choiceList{ID: r.idPrefix + r.id, Object: r.object, Created: r.created, Model: r.model, Choices: append([]choice{}, choices...)}
}

func (r *choicesReply) choice(g gain) choice {
	rendered := r.render(g)
	rendered.Index = g.index
	if r.tokenIDs {
		for _, token := range g.Tokens {
			rendered.TokenIDs = append(rendered.TokenIDs, token.ID)
		}
	}
	if g.Result == nil {
		return rendered
	}
	if rendered.FinishReason = new(string(g.Result.FinishReason)); r.awaitsTools(g.index) {
		*rendered.FinishReason = "tool_calls"
	}
	if r.tokenIDs {
		rendered.PromptTokenIDs = g.Result.PromptTokens
	}
	return rendered
}

func (r *choicesReply) whole(gains []gain) any {
	all := r.list()
	for _, g := range gains {
		all.Choices = append(all.Choices, r.choice(g))
	}
	all.Usage, all.Metrics = r.usage(), newFigures(r.results...)
	return all
}

func (r *choicesReply) gained(g gain) (events []event) {
	// OpenAI's Python client counts twice what a choice's first event has, so that has only the role.
	if g.first && r.opening != nil {
		events = append(events, event{data: r.update(choice{Index: g.index, Delta: r.opening}, 0)})
	}
	update := r.update(r.choice(g), r.choices[g.index].generated)
	if g.last {
		update.Metrics = newFigures(r.results...)
	}
	return append(events, event{data: update})
}

func (r *choicesReply) update(c choice, generated int) choiceList {
	update, prompt := r.list(c), len(r.requests[c.Index].Tokens)
	if r.runningUsage {
		update.Usage = &usage{Prompt: prompt, Completion: generated, Total: prompt + generated}
	} else if r.finalUsage {
		update.Usage = json.RawMessage("null")
	}
	return update
}

func (r *choicesReply) ended() (events []event) {
	if r.finalUsage {
		events = append(events, event{data: r.whole(nil)})
	}
	return append(events, event{data: rawEvent("[DONE]")})
}

func (r *choicesReply) failed(err *apiError) []event { return []event{{data: openAIError(err)}} }

// usage counts a prompt once, however many copies of it ran.
func (r *choicesReply) usage() *usage {
	u, details := &usage{Details: &promptDetails{}}, &completionDetails{}
	if r.predicted {
		details = newPredictionDetails(r.tokenizer.Encode(r.request.Hint), r.results)
	}
	for i, result := range r.results {
		details.Reasoning += r.choices[i].thought
		if u.Completion += len(result.Tokens); i%r.copies == 0 {
			u.Prompt += len(result.PromptTokens)
			u.Details.Cached += result.Stats.ReusedTokens
		}
	}
	if u.Total = u.Prompt + u.Completion; r.predicted || details.Reasoning > 0 {
		u.CompletionDetails = details
	}
	return u
}

// spell names a token. One that is part of a character is written bytes:\xNN, as OpenAI does.
func spell(piece []byte) string {
	if utf8.Valid(piece) {
		return string(piece)
	}
	var name strings.Builder
	name.WriteString("bytes:")
	for _, b := range piece {
		fmt.Fprintf(&name, `\x%02x`, b)
	}
	return name.String()
}

// finite gives OpenAI's floor in place of -Inf and NaN, which JSON cannot hold.
func finite(logprob float64) float64 {
	const floor = -9999
	if logprob > floor && logprob < 1 {
		return logprob
	}
	return floor
}
