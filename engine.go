package specdec

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/decode"
)

// An Engine serves requests from any number of goroutines. Running requests share each pass, and each gets
// exactly the answer that it would get alone.
type Engine struct {
	model     *Model
	decoder   *Decoder
	ownsModel bool
	running   []*job // the loop's own

	mu      sync.Mutex
	waiting []*job
	jobs    int // waiting or running
	closing bool
	// The loop's usage after its last round, whether it is in a round, and since when that has been so.
	usage decode.Usage
	busy  bool
	since time.Time

	wake    chan struct{}
	stopped chan struct{}
	close   func() error
}

// Open loads a model, which is a Hugging Face name, a folder or a GGUF file, with the drafter that options name.
func Open(ctx context.Context, name string, options Options) (*Engine, error) {
	model, err := OpenModel(ctx, name, options)
	if err != nil {
		return nil, err
	}
	var engine *Engine
	drafter, err := model.OpenDrafter(ctx, options)
	if err == nil {
		engine, err = NewEngine(model, drafter, options)
	}
	if err != nil {
		_ = model.Close() // the first error says more
		return nil, err
	}
	engine.ownsModel = true
	return engine, nil
}

// NewEngine returns an Engine for a model and a drafter, which is nil for plain decoding. It owns neither.
// Several Engines may share a Model or a Device; they take turns.
func NewEngine(model *Model, drafter draft.Drafter, options Options) (*Engine, error) {
	decoder, err := newDecoder(model, drafter, options, true)
	if err != nil {
		return nil, err
	}
	e := &Engine{model: model, decoder: decoder, since: time.Now(), wake: make(chan struct{}, 1), stopped: make(chan struct{})}
	e.close = sync.OnceValue(e.shutDown)
	go e.loop()
	return e, nil
}

// Model returns the Engine's model. While a request runs, only the Engine may use its Target.
func (e *Engine) Model() *Model { return e.model }

// Drafter describes the Engine's drafter, and is zero if there is none.
func (e *Engine) Drafter() draft.Info { return e.decoder.loop.DraftInfo }

// Load returns how many requests are running and how many wait for their turn.
func (e *Engine) Load() (running, waiting int) {
	status := e.Status()
	return status.Running, status.Waiting
}

// Status never waits for a round.
func (e *Engine) Status() Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	loop := e.decoder.loop
	running := max(0, min(e.jobs, e.decoder.options.MaxRunning)-e.usage.Waiting)
	s := Status{
		Running: running, Waiting: e.jobs - running, Preemptions: e.usage.Preemptions, Closed: e.closing,
		StateBytes: loop.StateBytes, RunningBytes: e.usage.Running, CachedBytes: e.usage.Total - e.usage.Running,
		Tokens: loop.TokensThatFit(), Context: loop.Info.Context,
	}
	if e.busy {
		s.Busy = time.Since(e.since)
	} else {
		s.Idle = time.Since(e.since)
	}
	return s
}

// Generate streams an answer. The last Chunk has the Result, unless an error comes in its place; a fault in the
// request is a RequestError. Cancelling ctx or leaving the loop frees the request's slot within a round.
// A slow loop stalls nobody: its Chunks wait for it.
func (e *Engine) Generate(ctx context.Context, request Request) iter.Seq2[Chunk, error] {
	return func(yield func(Chunk, error) bool) {
		j, err := e.submit(ctx, request)
		if err != nil {
			yield(Chunk{}, err)
			return
		}
		defer e.withdraw(j)
		for {
			chunk, err := j.next(ctx)
			if !yield(chunk, err) || err != nil || chunk.Result != nil {
				return
			}
		}
	}
}

// Complete returns a whole answer, with its captures if the request names layers.
func (e *Engine) Complete(ctx context.Context, request Request) (*Result, error) {
	var result *Result
	var captured []float32
	for chunk, err := range e.Generate(ctx, request) {
		if err != nil {
			return nil, err
		}
		result, captured = chunk.Result, chunk.Captures.AppendTo(captured)
	}
	var err error
	result.Captures, err = capture.New(request.Layers, e.decoder.loop.Info.Hidden, captured)
	return result, err
}

// Close ends every request with ErrClosed after the current round. It closes the Model if Open made it.
func (e *Engine) Close() error { return e.close() }

func (e *Engine) shutDown() error {
	e.mu.Lock()
	e.closing = true
	e.mu.Unlock()
	signal(e.wake)
	<-e.stopped
	if e.ownsModel {
		return e.model.Close()
	}
	return nil
}
