package specdec

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/specdec/specdec/internal/decode"
)

// A job carries a request between its caller's goroutine and the Engine's.
type job struct {
	ctx        context.Context // ends when the caller has lost interest
	cancel     context.CancelFunc
	generation *Generation
	ready      chan struct{} // a chunk or the error has arrived
	released   chan struct{} // closed once the Engine has let go

	mu     sync.Mutex
	chunks []Chunk
	err    error
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (j *job) deliver(chunk Chunk, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(chunk.Tokens) > 0 || chunk.Captures.Len() > 0 || chunk.Result != nil {
		j.chunks = append(j.chunks, chunk)
	}
	j.err = err
	signal(j.ready)
}

// next waits for a chunk or an error.
func (j *job) next(ctx context.Context) (Chunk, error) {
	for ctx.Err() == nil {
		if chunk, arrived, err := j.pop(); arrived {
			return chunk, err
		}
		select {
		case <-j.ready:
		case <-ctx.Done():
		}
	}
	return Chunk{}, ctx.Err()
}

func (j *job) pop() (chunk Chunk, arrived bool, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.chunks) == 0 {
		return Chunk{}, j.err != nil, j.err
	}
	chunk, j.chunks[0] = j.chunks[0], Chunk{}
	j.chunks = j.chunks[1:]
	return chunk, true, nil
}

func (e *Engine) submit(ctx context.Context, request Request) (*job, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	generation, err := e.decoder.prepare(request)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch options := &e.decoder.options; {
	case e.closing:
		return nil, ErrClosed
	case options.MaxWaiting > 0 && e.jobs-options.MaxRunning >= options.MaxWaiting:
		return nil, ErrBusy
	}
	j := &job{generation: generation, ready: make(chan struct{}, 1), released: make(chan struct{})}
	j.ctx, j.cancel = context.WithCancel(ctx)
	e.waiting, e.jobs = append(e.waiting, j), e.jobs+1
	signal(e.wake)
	return j, nil
}

// withdraw returns once the Engine has let go of a job, so that no callback of the request runs afterwards.
func (e *Engine) withdraw(j *job) {
	j.cancel()
	e.mu.Lock()
	i := slices.Index(e.waiting, j)
	if i >= 0 {
		e.waiting, e.jobs = slices.Delete(e.waiting, i, i+1), e.jobs-1
	}
	e.mu.Unlock()
	if i < 0 {
		<-j.released
	}
}

// release frees a job's slot and then tells its caller how it ended.
func (e *Engine) release(j *job, last Chunk, err error) {
	e.mu.Lock()
	e.jobs--
	e.mu.Unlock()
	j.deliver(last, err)
	close(j.released)
}

// loop batches continuously: requests join and leave between rounds.
func (e *Engine) loop() {
	defer close(e.stopped)
	for {
		arrivals, closing := e.arrivals()
		if !closing && len(arrivals)+len(e.running) == 0 {
			<-e.wake
			continue
		}
		e.note(true)
		e.model.lock()
		e.step(arrivals, closing)
		e.model.unlock()
		e.note(false)
		e.report()
		if closing {
			return
		}
		// Workers may be spinning on every other core, so let the readers of the new chunks run here.
		if !e.decoder.loop.Pipelines() {
			runtime.Gosched()
		}
	}
}

// note tells Status that a round begins or has ended.
func (e *Engine) note(busy bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.usage, e.busy, e.since = e.decoder.loop.Usage(), busy, time.Now()
}

// arrivals takes the waiting jobs that there is room for, or all of them when the Engine is closing.
func (e *Engine) arrivals() (jobs []*job, closing bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := len(e.waiting)
	if !e.closing {
		n = min(n, e.decoder.options.MaxRunning-len(e.running))
	}
	jobs = append(jobs, e.waiting[:n]...)
	e.waiting = slices.Delete(e.waiting, 0, n)
	return jobs, e.closing
}

func (e *Engine) step(arrivals []*job, closing bool) {
	if closing || e.model.closed {
		e.decoder.Close()
	}
	for _, j := range e.running {
		if j.ctx.Err() != nil {
			j.generation.Close()
		}
	}
	for _, j := range arrivals {
		if err := e.decoder.admit(j.generation); err != nil {
			e.release(j, Chunk{}, err)
		} else {
			e.running = append(e.running, j)
		}
	}
	// Round's own errors reach their generations. A panic in a caller's target or drafter leaves every state in doubt.
	err := decode.Recovering(func() error { _ = e.decoder.Round(context.Background()); return nil })
	if err != nil {
		e.decoder.loop.FailAll(err)
	}
}

func (e *Engine) report() {
	e.running = slices.DeleteFunc(e.running, func(j *job) bool {
		chunk, err := j.generation.Take()
		if !j.generation.Done() {
			j.deliver(chunk, nil)
			return false
		}
		if j.ctx.Err() != nil {
			chunk, err = Chunk{}, j.ctx.Err()
		}
		e.release(j, chunk, err)
		return true
	})
}
