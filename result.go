package specdec

import (
	"time"

	"github.com/specdec/specdec/capture"
)

// A Chunk is what a request has gained since its last Chunk. It belongs to the caller.
type Chunk struct {
	Tokens []Token
	// Text is the new text, in whole characters. What may yet become a stop string is held back.
	Text string
	// Captures has Request.Layers for the tokens that the target has newly run, the prompt's first.
	Captures capture.States
	// Result is set on the last Chunk alone.
	Result *Result
}

// A Token is one token of an answer.
type Token struct {
	ID int32
	// Text is the part of its Chunk's Text that this token released.
	Text string
	// Guessed is whether it is an accepted guess, and so cost no pass of its own.
	Guessed bool
	// Logprob is set if the request asked for it.
	Logprob *Logprob
}

// A Logprob is the natural logarithm of a token's probability under the model, before any bias or filter.
type Logprob struct {
	ID    int32
	Value float64
	// Top lists the likeliest tokens at that position, best first.
	Top []Logprob
}

// A FinishReason says why an answer ended.
type FinishReason string

// The reasons.
const (
	FinishStop   FinishReason = "stop"   // an end token, a stop token or string, or the end of the constraint
	FinishLength FinishReason = "length" // the token limit or the end of the context
)

// A Result is a whole answer.
type Result struct {
	Text string
	// Tokens includes the end token, or the token that completed a stop string or the constraint.
	Tokens       []int32
	PromptTokens []int32
	FinishReason FinishReason
	// Stop is the stop string that ended the answer, if one did.
	Stop string
	// Logprobs follows Tokens. PromptLogprobs follows PromptTokens from the second on.
	Logprobs, PromptLogprobs []Logprob
	// Captures is filled by Engine.Complete alone. Elsewhere captures come in Chunks, so that none pile up.
	Captures capture.States
	Stats    Stats
}

// Stats count a request's work. A round is a pass after the prefill, with a draft or not. It gives its accepted
// guesses and one token more, so an answer has 1 + Rounds + Accepted tokens.
type Stats struct {
	Rounds, Drafted, Accepted       int
	DraftedByRound, AcceptedByRound []int
	// ReusedTokens is how much of the prompt another request had already run. It stays 0 without a prefix cache.
	ReusedTokens int

	// Queued is the part of FirstToken that the request waited for its turn.
	Queued time.Duration
	// FirstToken is the time from the request's start to its first token, and Decode from there to its last.
	FirstToken, Decode time.Duration
	// Draft, Verify and Rollback are parts of Decode. Requests that share a round each count all of its time.
	// The reset policy runs committed tokens again in the next pass, so that time counts under Verify.
	Draft, Verify, Rollback time.Duration
}

// AcceptanceLength is the mean number of tokens a round, and 1 without rounds.
func (s Stats) AcceptanceLength() float64 { return 1 + float64(s.Accepted)/float64(max(s.Rounds, 1)) }

// TokensPerSecond is the speed of decoding after the first token, and 0 without rounds.
func (s Stats) TokensPerSecond() float64 {
	if s.Decode <= 0 {
		return 0
	}
	return float64(s.Rounds+s.Accepted) / s.Decode.Seconds()
}
