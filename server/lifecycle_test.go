package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
)

// A gate holds the Engine once an answer has some tokens, until it is opened.
type gate struct {
	options Options
	reached chan struct{}
	open    func()
	tokens  atomic.Int64 // that have passed, in all answers
}

func newGate(after int) *gate {
	opened := make(chan struct{})
	g := &gate{reached: make(chan struct{}), open: sync.OnceFunc(func() { close(opened) })}
	reach := sync.OnceFunc(func() { close(g.reached) })
	g.options.Defaults.Sampling.Processor = func(answer []int32, _ []float32) error {
		if g.tokens.Add(1); len(answer) >= after {
			reach()
			select {
			case <-opened:
			case <-time.After(patience):
				return errors.New("the gate never opened")
			}
		}
		return nil
	}
	return g
}

func long(stream bool) object {
	return with(ask("a"), object{"max_tokens": 200, "ignore_eos": true, "stream": stream})
}

// begin starts a request and returns a channel for its error.
func (r rig) begin(ctx context.Context, body object) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := r.try(ctx, chatPath, body)
		done <- err
	}()
	return done
}

func TestAFullQueueGets429AtOnce(t *testing.T) {
	g := newGate(0)
	r := start(t, "llama", specdec.Options{MaxRunning: 1, MaxWaiting: 1}, g.options)
	first, second := r.begin(t.Context(), ask("a")), r.begin(t.Context(), ask("b"))
	r.awaitLoad(t, 1, 1)
	for _, stream := range []bool{false, true} {
		response, err := r.send(t.Context(), chatPath, long(stream))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, http.StatusTooManyRequests, response.StatusCode)
		assert.Equal(t, "1", response.Header.Get("Retry-After"))
	}
	g.open()
	assert.NoError(t, errors.Join(<-first, <-second))
}

func TestAClientThatLeavesFreesItsSlotWithinARound(t *testing.T) {
	for _, stream := range []bool{false, true} {
		g := newGate(3)
		s := newServer(t, "llama", specdec.Options{Draft: specdec.DraftNone}, g.options)
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The round goes on once the server has seen the client leave.
			context.AfterFunc(r.Context(), func() { time.AfterFunc(50*time.Millisecond, g.open) })
			s.ServeHTTP(w, r)
		}))
		r := rig{s, web.URL, web.Client()}
		ctx, leave := context.WithCancel(t.Context())
		done := r.begin(ctx, long(stream))
		<-g.reached
		leave()
		require.ErrorIs(t, <-done, context.Canceled)
		r.awaitLoad(t, 0, 0)
		assert.EqualValues(t, 4, g.tokens.Load())
		web.Close()
	}
}

// A stuckWriter is a client that reads nothing until it is released.
type stuckWriter struct {
	*httptest.ResponseRecorder
	stuck    func()
	released chan struct{}
}

func (w stuckWriter) Write(data []byte) (int, error) {
	w.stuck()
	<-w.released
	return w.ResponseRecorder.Write(data)
}

func TestASlowReaderStallsNobodyAndLosesNothing(t *testing.T) {
	r := start(t, "llama", specdec.Options{MaxRunning: 1}, Options{})
	stuck := make(chan struct{})
	slow := stuckWriter{httptest.NewRecorder(), sync.OnceFunc(func() { close(stuck) }), make(chan struct{})}
	var handler sync.WaitGroup
	handler.Go(func() {
		r.ServeHTTP(slow, httptest.NewRequest(http.MethodPost, chatPath, strings.NewReader(string(encode(long(true))))))
	})
	<-stuck
	want := r.answer(t, chatPath, long(false))
	close(slow.released)
	handler.Wait()
	got, err := joinStream(slow.Body)
	require.NoError(t, err)
	assert.Equal(t, want.Choices, got.Choices)
}

func TestAFailureInMidStreamIsAnErrorEvent(t *testing.T) {
	var options Options
	options.Defaults.Sampling.Processor = func(answer []int32, _ []float32) error {
		if len(answer) == 30 {
			panic("grammar")
		}
		return nil
	}
	r := start(t, "llama", specdec.Options{}, options)
	got, err := r.try(t.Context(), chatPath, long(true))
	assert.ErrorContains(t, err, "internal_error: the logit processor: panic: grammar")
	assert.NotEmpty(t, got.Choices)
	r.answer(t, chatPath, ask("a"))
}

// serve runs Serve until terminate, which returns a channel for its error.
func serve(t *testing.T, options Options) (r rig, terminate func() <-chan error) {
	s := newServer(t, "llama", specdec.Options{}, options)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- s.Serve(ctx, listener) }()
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return rig{s, "http://" + listener.Addr().String(), client}, func() <-chan error { cancel(); return served }
}

func TestServeRefusesNewRequestsAndFinishesRunningOnes(t *testing.T) {
	g := newGate(3)
	r, terminate := serve(t, g.options)
	done := r.begin(t.Context(), long(true))
	<-g.reached
	served := terminate()
	require.Eventually(t, func() bool {
		_, err := r.try(t.Context(), "/health", nil)
		return err != nil
	}, patience, time.Millisecond)
	g.open()
	assert.NoError(t, errors.Join(<-done, <-served))
}

func TestRequestsThatOutlastTheDrainAreToldSo(t *testing.T) {
	options := Options{Drain: time.Millisecond}
	options.Defaults.Sampling.Processor = func([]int32, []float32) error { time.Sleep(10 * time.Millisecond); return nil }
	r, terminate := serve(t, options)
	streamed, whole := r.begin(t.Context(), long(true)), r.begin(t.Context(), long(false))
	r.awaitLoad(t, 2, 0)
	assert.ErrorContains(t, <-terminate(), "cut off")
	assert.ErrorContains(t, <-streamed, "shutting_down")
	assert.ErrorContains(t, <-whole, "shutting_down")
}

func TestADrainDoesNotWaitForIdleConnections(t *testing.T) {
	r, terminate := serve(t, Options{Drain: time.Hour})
	unused, begun := r.dial(t, ask("a"), 0), r.dial(t, ask("a"), 0.1)
	defer unused.Close()
	defer begun.Close()
	r.client = &http.Client{Transport: &http.Transport{}}
	r.answer(t, chatPath, ask("a")) // This connection stays open too, and the others were accepted before it.
	select {
	case err := <-terminate():
		assert.NoError(t, err)
	case <-time.After(4 * time.Second): // http.Server alone gives an unused connection five
		t.Error("the drain waits")
	}

	r, terminate = serve(t, Options{Drain: time.Nanosecond})
	defer r.dial(t, ask("a"), 0).Close()
	assert.NoError(t, <-terminate())
}
