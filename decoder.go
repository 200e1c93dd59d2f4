package specdec

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/decode"
	"github.com/specdec/specdec/internal/grammar"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// A Decoder is the decode loop with the looping left to you: Start requests, call Round, and Take what each has
// gained. One goroutine uses a Decoder, its Generations and its Model at a time.
type Decoder struct {
	loop       *decode.Loop
	targetInfo target.Info // with the whole context
	tokenizer  *Tokenizer
	banned     bans
	// vocabulary is arranged when the first request needs a mask.
	vocabulary func() *grammar.Vocabulary
	options    Options
	closed     bool
}

// NewDecoder returns a Decoder for a model and a drafter, which is nil for plain decoding. It owns neither.
func NewDecoder(model *Model, drafter draft.Drafter, options Options) (*Decoder, error) {
	return newDecoder(model, drafter, options, false)
}

func newDecoder(model *Model, drafter draft.Drafter, options Options, concurrent bool) (*Decoder, error) {
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	if model == nil || model.Target == nil {
		return nil, errNoTarget
	}
	loop, err := decode.New(decode.Config{
		Target: model.Target, Drafter: drafter,
		PrefillRows: options.PrefillRows, PrefixBytes: model.prefixBytes(options), Warn: options.Warn, Now: time.Now,
		StateBytes: model.stateBytes(options), MaxContext: options.MaxContext, Newcomers: concurrent && options.MaxRunning > 1,
	})
	if err != nil {
		return nil, err
	}
	if err := checkBudget(loop); err != nil {
		return nil, err
	}
	d := &Decoder{loop: loop, targetInfo: model.Target.Info(), tokenizer: model.Tokenizer, banned: model.banned, options: options}
	d.vocabulary = sync.OnceValue(func() *grammar.Vocabulary { return grammar.NewVocabulary(d.tokenizer.vocabulary) })
	return d, nil
}

// Start adds a request to the coming rounds, in which it waits while there is no memory for it. A fault in it is a RequestError.
func (d *Decoder) Start(request Request) (*Generation, error) {
	g, err := d.prepare(request)
	if err == nil {
		err = d.admit(g)
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

// prepare is the part of Start that any goroutine may do.
func (d *Decoder) prepare(r Request) (*Generation, error) {
	started := d.loop.Now()
	if err := r.check(d.loop.Info, d.tokenizer != nil); err != nil {
		return nil, err
	}
	prompt, err := r.encode(d.tokenizer, d.targetInfo)
	if err == nil {
		err = d.checkFit(&r, len(prompt))
	}
	if err != nil {
		return nil, err
	}
	hint, err := r.encodeHint(d.tokenizer, d.loop.Info)
	if err != nil {
		return nil, err
	}
	matcher, err := d.matcher(&r, prompt)
	if err != nil {
		return nil, err
	}
	// A constraint has seen every byte of its answer, so none may be dropped from the start.
	stream := d.tokenizer.answerStream(r.Raw || r.Constraint != nil)
	if stream != nil {
		stream.KeepSpecial(r.KeepSpecial, slices.Concat(r.KeepTokens, d.tokenizer.channelTokens))
	}
	s := &r.Sampling
	s.LogitBias = d.banned.with(s.LogitBias)
	return &Generation{loop: d.loop, run: d.loop.NewGeneration(decode.Request{
		Prompt: prompt, MaxTokens: r.MaxTokens, Stream: stream, Stop: r.Stop,
		StopTokens: r.StopTokens, MinTokens: r.MinTokens, Matcher: matcher,
		Hint: hint, Salt: r.CacheSalt, IgnoreEnd: r.IgnoreEnd, PromptOnly: r.PromptOnly,
		Settings:  sample.Settings{Temperature: s.Temperature, TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, Seed: s.Seed},
		Penalties: sample.Penalties{Bias: s.LogitBias, Repetition: s.RepetitionPenalty, Presence: s.PresencePenalty, Frequency: s.FrequencyPenalty},
		Processor: s.Processor, Speculation: decode.Speculation(r.Speculation),
		WantLogprobs: r.Logprobs, WantPromptLogprobs: r.PromptLogprobs, TopLogprobs: r.TopLogprobs,
		Layers: r.Layers, Started: started,
	})}, nil
}

func (d *Decoder) admit(g *Generation) error {
	if d.closed {
		return ErrClosed
	}
	return d.loop.Add(g.run)
}

// Round advances the running Generations by one pass of the target: draft, verify, accept, roll back.
// A prompt's next chunk shares the pass. Plain decoding is a round with an empty draft.
//
// If ctx has ended, nothing changes. Any other error has ended the Generations in the pass, and the Decoder
// can go on with others. An error that concerns one Generation alone comes from its Take.
func (d *Decoder) Round(ctx context.Context) error {
	if d.closed {
		return ErrClosed
	}
	return d.loop.Round(ctx)
}

// Close ends every Generation with ErrClosed and frees all states.
func (d *Decoder) Close() {
	d.closed = true
	d.loop.Close(ErrClosed)
}
