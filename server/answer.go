package server

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chatformat"
)

// A reply renders one answer in a protocol.
type reply interface {
	// whole is the body of an answer that is not streamed. Each choice has one gain.
	whole([]gain) any
	// gained, ended and failed give the events of a stream.
	gained(gain) []event
	ended() []event
	failed(*apiError) []event
}

// A gain is what a choice has gained since it was last rendered.
type gain struct {
	specdec.Chunk
	index  int
	deltas []chatformat.Delta
	// first is set on the choice's first gain, and last on the last of all choices.
	first, last bool
}

// generate is the endpoint for the calls that read understands. It returns a call even with an error.
func (s *Server) generate(read func(fields) (*call, error)) endpoint {
	return s.withFields(func(x *exchange, f fields) error {
		c, err := read(f)
		if err != nil {
			return s.explain(err, c)
		}
		a := s.newAnswer(x, c)
		defer a.close()
		if err = s.run(x.request.Context(), c.requests, a.add); err == nil {
			a.finish()
			return nil
		}
		refusal := s.explain(err, c)
		if !a.events.begun {
			return refusal
		}
		s.report(x, refusal)
		_ = a.events.send(a.renderer.failed(refusal)) // the client may be gone
		return nil
	})
}

// run generates all requests at once and hands their chunks to add, one at a time. The first error stops them all.
func (s *Server) run(ctx context.Context, requests []specdec.Request, add func(index int, chunk specdec.Chunk) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var group sync.WaitGroup
	var turn sync.Mutex
	addInTurn := func(index int, chunk specdec.Chunk) error {
		turn.Lock()
		defer turn.Unlock()
		return add(index, chunk)
	}
	for index, request := range requests {
		group.Go(func() {
			defer func() { // net/http recovers only on the handler's own goroutine
				if cause := recover(); cause != nil {
					stop(fmt.Errorf("panic: %v", cause))
				}
			}()
			for chunk, err := range s.metrics.watch(s.engine.Generate(ctx, request)) {
				if err == nil {
					err = addInTurn(index, chunk)
				}
				if err != nil {
					stop(err)
					return
				}
			}
		})
	}
	group.Wait()
	return context.Cause(ctx)
}

// An answer gathers a call's chunks and sends them, as they come or at the end.
type answer struct {
	*call
	id        string
	created   int64
	tokenizer *specdec.Tokenizer
	choices   []progress
	results   []*specdec.Result

	exchange *exchange
	renderer reply
	events   eventStream
	silent   int // choices without a chunk yet
}

// progress is how far a choice has come.
type progress struct {
	parser               *chatformat.Parser
	tokens               []specdec.Token // not yet sent
	heard, pending, sent bool
	generated, thought   int // tokens in all, and of reasoning
}

func (s *Server) newAnswer(x *exchange, c *call) *answer {
	n := len(c.requests)
	a := &answer{
		call: c, id: rand.Text(), created: time.Now().Unix(), tokenizer: s.engine.Model().Tokenizer,
		choices: make([]progress, n), results: make([]*specdec.Result, n), exchange: x, events: eventStream{w: x}, silent: n,
	}
	for i := range a.choices {
		a.choices[i].parser = s.format.NewParser(c.reading)
	}
	a.renderer = c.reply(a)
	return a
}

func (a *answer) close() {
	for i := range a.choices {
		a.choices[i].parser.End()
		a.exchange.generated += a.choices[i].generated
		if i%a.copies == 0 {
			a.exchange.prompted += len(a.requests[i].Tokens)
		}
	}
}

func (a *answer) add(index int, chunk specdec.Chunk) error {
	p := &a.choices[index]
	if !p.heard {
		p.heard, a.silent = true, a.silent-1
	}
	p.add(chunk)
	a.results[index] = chunk.Result
	// A prompt's logprobs come with the Result, and must be sent before the answer's.
	p.pending = chunk.Result != nil || !a.requests[index].PromptLogprobs
	// Until the Engine has taken every choice, the call may still get a 400 or a 429.
	if !a.stream || a.silent > 0 {
		return nil
	}
	var events []event
	for _, g := range a.take() {
		events = append(events, a.renderer.gained(g)...)
	}
	if a.events.send(events) != nil {
		return context.Canceled // the client has left, or has stopped reading
	}
	return nil
}

func (p *progress) add(chunk specdec.Chunk) {
	for _, token := range chunk.Tokens {
		thinking := p.parser.Thinking()
		p.parser.Add(token.Text)
		if thinking || p.parser.Thinking() {
			p.thought++
		}
	}
	p.tokens, p.generated = append(p.tokens, chunk.Tokens...), p.generated+len(chunk.Tokens)
	if chunk.Result != nil {
		p.parser.End()
	}
}

func (a *answer) take() (gains []gain) {
	for index := range a.choices {
		p := &a.choices[index]
		if !p.pending {
			continue
		}
		var text strings.Builder
		for _, token := range p.tokens {
			text.WriteString(token.Text)
		}
		chunk := specdec.Chunk{Tokens: p.tokens, Text: text.String(), Result: a.results[index]}
		gains = append(gains, gain{Chunk: chunk, index: index, deltas: p.parser.Take(), first: !p.sent})
		p.tokens, p.pending, p.sent = nil, false, true
	}
	if !slices.Contains(a.results, nil) {
		gains[len(gains)-1].last = true
	}
	return gains
}

// parts returns a finished choice as its client has it. Only a stream has broken calls, which it cannot take back.
func (a *answer) parts(index int) []*chatformat.Part {
	if a.stream {
		return a.choices[index].parser.Parts()
	}
	return chatformat.Settle(a.choices[index].parser.Parts())
}

// awaitsTools reports whether a finished choice has calls, all of them whole, and was not cut off.
func (a *answer) awaitsTools(index int) bool {
	parts := a.parts(index)
	return a.results[index].FinishReason == specdec.FinishStop &&
		slices.ContainsFunc(parts, func(part *chatformat.Part) bool { return part.Kind == chatformat.Call }) &&
		!slices.ContainsFunc(parts, func(part *chatformat.Part) bool { return part.Broken })
}

// finish sends the whole answer, or the end of its stream. A client that has left cannot be told of a failure.
func (a *answer) finish() {
	if a.stream {
		_ = a.events.send(a.renderer.ended())
		return
	}
	writeJSON(a.exchange, http.StatusOK, a.renderer.whole(a.take()))
}
