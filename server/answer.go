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
)

// generate is the endpoint for calls that read understands.
func (s *Server) generate(read func(fields) (*call, error)) endpoint {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := readBody(w, r, s.options.MaxBodyBytes)
		if err != nil {
			return err
		}
		f, err := readFields(body)
		if err != nil {
			return err
		}
		c, err := read(f)
		if err != nil {
			return err
		}
		a := s.newAnswer(w, c)
		if err = s.run(r.Context(), c.requests, a.add); err == nil {
			a.finish()
			return nil
		}
		if !a.events.begun {
			return translate(err, c.promptField)
		}
		_ = a.events.send(encode(s.report(translate(err, c.promptField)))) // the client may be gone
		return nil
	}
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
	tokenizer *specdec.Tokenizer
	events    eventStream
	head      response
	choices   []progress
	results   []*specdec.Result
	silent    int // choices without a chunk yet
}

// progress is what a choice has gained and not yet sent.
type progress struct {
	tokens         []specdec.Token
	heard, pending bool
	sent           bool
	generated      int // tokens, sent or not
}

func (s *Server) newAnswer(w http.ResponseWriter, c *call) *answer {
	n := len(c.requests)
	return &answer{
		call: c, tokenizer: s.engine.Model().Tokenizer, events: eventStream{w: w}, choices: make([]progress, n), results: make([]*specdec.Result, n), silent: n,
		head: response{ID: c.idPrefix + rand.Text(), Object: c.object, Created: time.Now().Unix(), Model: s.options.Name},
	}
}

func (a *answer) add(index int, chunk specdec.Chunk) error {
	p := &a.choices[index]
	if !p.heard {
		p.heard, a.silent = true, a.silent-1
	}
	p.tokens, a.results[index] = append(p.tokens, chunk.Tokens...), chunk.Result
	p.generated += len(chunk.Tokens)
	// A prompt's logprobs come with the Result, and must be sent before the answer's.
	p.pending = chunk.Result != nil || !a.requests[index].PromptLogprobs
	// Until the Engine has taken every choice, the call may still get a 400 or a 429.
	if !a.stream || a.silent > 0 {
		return nil
	}
	gained := a.take()
	for i := range gained {
		event := a.head
		if event.Choices = gained[i : i+1]; i == len(gained)-1 && !slices.Contains(a.results, nil) {
			event.Metrics = newFigures(a.results...)
		}
		if index := gained[i].Index; a.runningUsage {
			prompt, generated := len(a.requests[index].Tokens), a.choices[index].generated
			event.Usage = &usage{Prompt: prompt, Completion: generated, Total: prompt + generated}
		}
		if a.events.send(encode(event)) != nil {
			return context.Canceled // the client has left, or has stopped reading
		}
	}
	return nil
}

// take renders what the choices have gained.
func (a *answer) take() (gained []choice) {
	for index := range a.choices {
		if p := &a.choices[index]; p.pending {
			gained = append(gained, a.choice(index, p.tokens, !p.sent))
			p.tokens, p.pending, p.sent = p.tokens[:0], false, true
		}
	}
	return gained
}

func (a *answer) choice(index int, tokens []specdec.Token, first bool) choice {
	var text strings.Builder
	var ids []int32
	for _, token := range tokens {
		if text.WriteString(token.Text); a.tokenIDs {
			ids = append(ids, token.ID)
		}
	}
	result := a.results[index]
	rendered := a.render(index, specdec.Chunk{Tokens: tokens, Text: text.String(), Result: result}, first)
	rendered.Index, rendered.TokenIDs = index, ids
	if result != nil {
		if rendered.FinishReason = &result.FinishReason; a.tokenIDs {
			rendered.PromptTokenIDs = result.PromptTokens
		}
	}
	return rendered
}

// finish sends the whole answer, or the end of its stream. A client that has left cannot be told of a failure.
func (a *answer) finish() {
	last := a.head
	last.Choices, last.Usage, last.Metrics = append([]choice{}, a.take()...), newUsage(a.results, a.copies), newFigures(a.results...)
	if a.predicted {
		last.Usage.Prediction = newPredictionDetails(a.tokenizer.Encode(a.requests[0].Hint), a.results)
	}
	if !a.stream {
		writeJSON(a.events.w, http.StatusOK, last)
		return
	}
	if a.finalUsage {
		_ = a.events.send(encode(last))
	}
	_ = a.events.send([]byte("[DONE]\n"))
}
