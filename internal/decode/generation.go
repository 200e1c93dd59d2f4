package decode

import (
	"fmt"
	"slices"
	"time"

	"github.com/specdec/specdec/internal/decode/prefix"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/internal/grammar"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/internal/tokenizer"
)

// A Request is a specdec.Request that has been checked and encoded.
type Request struct {
	Prompt    []int32
	Hint      []int32
	Salt      string
	MaxTokens int
	// Stream decodes the answer, and is nil without a tokenizer.
	Stream                *tokenizer.Stream
	Stop                  []string
	StopTokens            []int32
	MinTokens             int
	IgnoreEnd, PromptOnly bool
	// Matcher, if set, says which tokens are allowed. It follows the answer's tokens, whatever becomes of the state.
	Matcher *grammar.Matcher

	Settings  sample.Settings
	Penalties sample.Penalties
	Processor func(answer []int32, logits []float32) error
	Speculation

	WantLogprobs, WantPromptLogprobs bool
	TopLogprobs                      int
	Layers                           []int

	Started time.Time
}

// Speculation has the members of specdec.Speculation.
type Speculation struct{ Block, Tree int }

func (s Speculation) controlled() bool { return s == Speculation{} }

func (s Speculation) off() bool { return s.Block == 1 || s.Tree == 1 }

// A Generation is one Request and what it has gained so far.
type Generation struct {
	Request
	Tokens []int32 // the prompt and then the answer
	Notes  []Note  // for each token of the answer
	// Captured has the Request's layers for the tokens that have run. Its reader may empty it.
	Captured                 []float32
	Logprobs, PromptLogprobs []Logprob
	Stats                    Stats

	// Done is whether the answer has ended, for the reason in Finish, or failed with Err.
	Done   bool
	Finish Finish
	Err    error

	text       answerText
	endTokens  []int32 // the stop tokens too
	vocabulary int
	mask       exec.Mask
	limit      int // of len(Tokens)
	firstToken time.Time

	place
	state     prefix.State
	committed int // how many tokens the state holds
	reported  int // the most that it has ever held; their captures and log-probabilities are given out
}

// A Note describes a token of the answer.
type Note struct {
	TextEnd int // the length of the text that is released with it
	Guessed bool
}

// A Finish is a specdec.FinishReason.
type Finish string

// The reasons.
const (
	FinishStop   Finish = "stop"
	FinishLength Finish = "length"
)

// Stats has the members of specdec.Stats.
type Stats struct {
	Rounds, Drafted, Accepted       int
	DraftedByRound, AcceptedByRound []int
	ReusedTokens                    int
	Queued, FirstToken, Decode      time.Duration
	Draft, Verify, Rollback         time.Duration
}

// An answer starts with room for this many tokens, and a guess at their bytes, so that most rounds grow no slice.
const reservedTokens, tokenBytes = 1024, 8

// NewGeneration is safe to call from any goroutine. The Generation runs once it is admitted.
func (l *Loop) NewGeneration(r Request) *Generation {
	g := &Generation{Request: r, endTokens: r.StopTokens, vocabulary: l.Info.Vocabulary, limit: l.Info.Context}
	if !r.IgnoreEnd {
		g.endTokens = slices.Concat(l.Info.EndTokens, r.StopTokens)
	}
	if r.MaxTokens > 0 {
		g.limit = len(r.Prompt) + min(r.MaxTokens, g.limit-len(r.Prompt))
	}
	room := min(g.limit-len(r.Prompt), reservedTokens)
	g.Tokens = append(make([]int32, 0, len(r.Prompt)+room), r.Prompt...)
	g.Notes, g.text = make([]Note, 0, room), newAnswerText(r.Stream, r.Stop, room*tokenBytes)
	g.Penalties.Start(r.Prompt)
	return g
}

// Answer is the tokens after the prompt.
func (g *Generation) Answer() []int32 { return slices.Clip(g.Tokens[len(g.Prompt):]) }

// Text is the answer's text. The part after the last Note's TextEnd may yet be cut.
func (g *Generation) Text() []byte { return g.text.text }

// StoppedAt is the stop string that has ended the answer, if one has.
func (g *Generation) StoppedAt() string { return string(g.text.stop) }

// prefillEnd is how many tokens the state must hold before a round can decode. After a preemption that is all
// but the answer's last, which is the anchor.
func (g *Generation) prefillEnd() int { return max(len(g.Prompt), len(g.Tokens)-1) }

func (g *Generation) decoding() bool { return g.committed >= g.prefillEnd() }

// reusable is how many leading tokens need not run. The prompt's last one must, for its logits, and so must any
// whose captures or log-probabilities the caller still waits for.
func (g *Generation) reusable() int {
	if len(g.Layers) > 0 || g.WantPromptLogprobs {
		return min(g.reported, len(g.Tokens)-1)
	}
	return len(g.Tokens) - 1
}

// draw says how the answer's tokens are chosen in a pass with that many guesses.
func (g *Generation) draw(guesses int) exec.Draw {
	draw := exec.Draw{Settings: g.Settings, Scored: g.WantLogprobs, Alternatives: g.TopLogprobs}
	if g.Penalties.Active() {
		draw.Penalties = &g.Penalties
	}
	if g.Processor != nil {
		draw.Adjuster = g
	}
	if g.filters(guesses) {
		draw.Filter = g
	}
	return draw
}

// Adjust applies the caller's processor to the logits of the answer's next token.
func (g *Generation) Adjust(logits []float32) error {
	if err := Recovering(func() error { return g.Processor(g.Answer(), logits) }); err != nil {
		return fmt.Errorf("the logit processor: %w", err)
	}
	return nil
}

// emit adds a token to the answer, and ends the answer where plain decoding would.
func (g *Generation) emit(token int32) error {
	g.Tokens = append(g.Tokens, token)
	g.Penalties.Add(token)
	end, full := slices.Contains(g.endTokens, token), len(g.Tokens) >= g.limit
	stopped := g.text.add(token, end, g.early())
	if g.Matcher != nil && !end {
		if err := g.Matcher.Commit(token); err != nil {
			return err
		}
		end = g.Matcher.State().Done() // This saves the pass that could only give an end token.
	}
	if !stopped && (end || full) {
		stopped = g.text.finish()
	}
	if end || stopped {
		g.Finish = FinishStop
	} else if full {
		g.Finish = FinishLength
	}
	g.Notes = append(g.Notes, Note{TextEnd: g.text.released})
	return nil
}

// Recovering turns a panic in a caller's code into an error, since it may run on an Engine's goroutine.
func Recovering(call func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return call()
}
