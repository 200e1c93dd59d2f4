package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/specdec/specdec"
)

// Patience with clients.
const (
	headerTimeout = 10 * time.Second
	stallTimeout  = 30 * time.Second // for a body to arrive, and for each write
	lingerTimeout = 5 * time.Second  // for the rest of a refused request's body
	idleTimeout   = 2 * time.Minute
)

// Serve answers on a listener until ctx ends, and then drains: it closes the listener and idle connections, and waits
// for running requests. Those that outlast Options.Drain get an error, and so does the caller.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	requests, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	open := connections{states: map[net.Conn]http.ConnState{}}
	web := &http.Server{
		Handler: s, BaseContext: func(net.Listener) context.Context { return requests }, ConnState: open.track,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: stallTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(s.options.Logger.Handler(), slog.LevelError),
	}
	if s.options.Logger.Handler() == slog.DiscardHandler {
		web.ErrorLog = nil // A panic is still worth a line.
	}
	defer web.Close()
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	open.drain()
	if shutDown(web, s.options.Drain) || open.drain() == 0 {
		return nil
	}
	abort(specdec.ErrClosed)
	shutDown(web, time.Second) // to tell them
	return fmt.Errorf("requests were still running after %v, and were cut off", s.options.Drain)
}

func shutDown(web *http.Server, patience time.Duration) (drained bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return !errors.Is(web.Shutdown(ctx), context.DeadlineExceeded)
}

// connections lets a drain close those that have sent no request yet. Pools and load balancers open them ahead of need,
// and http.Server.Shutdown takes them for busy.
type connections struct {
	mu       sync.Mutex
	states   map[net.Conn]http.ConnState
	draining bool
}

func (c *connections) track(connection net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case state == http.StateNew && c.draining:
		_ = connection.Close() // It has nothing to lose.
	case state == http.StateClosed:
		delete(c.states, connection)
	default:
		c.states[connection] = state
	}
}

// drain closes the unused connections, now and from now on. It returns how many are in a request.
func (c *connections) drain() (active int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.draining = true
	for connection, state := range c.states {
		switch state {
		case http.StateNew:
			_ = connection.Close() // It has nothing to lose.
			delete(c.states, connection)
		case http.StateActive:
			active++
		}
	}
	return active
}
