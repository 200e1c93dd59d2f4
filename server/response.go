package server

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/specdec/specdec"
)

// A response is a whole answer or one event of a stream.
type response struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
	Usage   *usage   `json:"usage,omitempty"`
	Metrics *figures `json:"metrics,omitempty"`
}

// A choice has one of Message, Delta and Text.
type choice struct {
	Index          int                   `json:"index"`
	Message        *chatMessage          `json:"message,omitempty"`
	Delta          *chatMessage          `json:"delta,omitempty"`
	Text           *string               `json:"text,omitempty"`
	Logprobs       any                   `json:"logprobs"`
	FinishReason   *specdec.FinishReason `json:"finish_reason"`
	TokenIDs       []int32               `json:"token_ids,omitempty"`
	PromptTokenIDs []int32               `json:"prompt_token_ids,omitempty"`
}

type usage struct {
	Prompt     int                `json:"prompt_tokens"`
	Completion int                `json:"completion_tokens"`
	Total      int                `json:"total_tokens"`
	Details    *promptDetails     `json:"prompt_tokens_details,omitempty"` // known only at the end
	Prediction *predictionDetails `json:"completion_tokens_details,omitempty"`
}

type promptDetails struct {
	Cached int `json:"cached_tokens"`
}

// newUsage counts a prompt once, however many copies of it ran.
func newUsage(results []*specdec.Result, copies int) *usage {
	u := &usage{Details: &promptDetails{}}
	for i, result := range results {
		if u.Completion += len(result.Tokens); i%copies == 0 {
			u.Prompt += len(result.PromptTokens)
			u.Details.Cached += result.Stats.ReusedTokens
		}
	}
	u.Total = u.Prompt + u.Completion
	return u
}

// figures say how speculation went, over all of a call's choices.
type figures struct {
	Rounds           int         `json:"rounds"`
	AcceptanceLength float64     `json:"acceptance_length"`
	Speculation      speculation `json:"speculative_decoding"`
}

// speculation has vLLM's names and meanings, so it leaves out the rounds that had no draft.
type speculation struct {
	Steps      int     `json:"num_spec_steps"`
	Drafted    int     `json:"num_draft_tokens"`
	Accepted   int     `json:"num_accepted_draft_tokens"`
	MeanLength float64 `json:"mean_acceptance_length"`
	Rate       float64 `json:"draft_acceptance_rate"`
	// Histogram counts the steps by how many guesses they accepted.
	Histogram []int `json:"acceptance_histogram"`
}

func newFigures(results ...*specdec.Result) *figures {
	rounds, s := 0, speculation{Histogram: []int{}}
	for _, result := range results {
		rounds += result.Stats.Rounds
		for round, drafted := range result.Stats.DraftedByRound {
			if drafted > 0 {
				s.add(drafted, result.Stats.AcceptedByRound[round])
			}
		}
	}
	per := func(count int) float64 { return float64(s.Accepted) / float64(max(count, 1)) }
	s.MeanLength, s.Rate = 1+per(s.Steps), per(s.Drafted)
	return &figures{Rounds: rounds, AcceptanceLength: 1 + per(rounds), Speculation: s}
}

func (s *speculation) add(drafted, accepted int) {
	s.Steps, s.Drafted, s.Accepted = s.Steps+1, s.Drafted+drafted, s.Accepted+accepted
	for len(s.Histogram) <= accepted {
		s.Histogram = append(s.Histogram, 0)
	}
	s.Histogram[accepted]++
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
