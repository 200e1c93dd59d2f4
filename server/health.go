package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/specdec/specdec"
)

const (
	defaultStall = 30 * time.Second
	// An Engine that has been idle for this long is tried, since its device may have gone meanwhile.
	quietTime = 10 * time.Second
	// After a failure, a trial is long enough to need new pages and a prompt's scratch memory, as a real request does.
	shortTrial, longTrial = 1, 100
)

// health judges the Engine by its rounds and by trial requests of its own. Clients' requests would not do: one may
// fail for its own reasons, and a load balancer sends none to a failing server, which could then never recover.
type health struct {
	engine          *specdec.Engine
	options         *Options
	trying, failing atomic.Bool
	trials          int32
	quiet           time.Duration // in place of quietTime, if not 0
}

// serve gives the last verdict, so it never waits for the Engine. It needs no key, so it names no cause.
func (h *health) serve(w http.ResponseWriter, _ *http.Request) {
	code, verdict := http.StatusServiceUnavailable, "failing"
	switch status := h.engine.Status(); {
	case status.Closed:
	case status.Busy > cmp.Or(h.options.Stall, defaultStall):
		verdict = "stalled"
	case h.failing.Load():
		h.doubt()
	default:
		code, verdict = http.StatusOK, "ok"
		if status.Idle > cmp.Or(h.quiet, quietTime) {
			h.start(shortTrial)
		}
	}
	writeJSON(w, code, map[string]string{"status": verdict})
}

// doubt follows a failure.
func (h *health) doubt() { h.start(longTrial) }

// start begins a trial with a prompt of some length, unless one is running.
func (h *health) start(length int) {
	if !h.trying.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer h.trying.Store(false)
		err := h.try(length)
		if errors.Is(err, specdec.ErrBusy) {
			return
		}
		if known := h.failing.Swap(err != nil); err != nil && !known && !errors.Is(err, specdec.ErrClosed) {
			h.options.OnError(fmt.Errorf("/health answers 503 until a trial request succeeds: %w", err))
		}
	}()
}

func (h *health) try(length int) error {
	const tokens = 3 // leave room for a draft
	if length == longTrial {
		h.trials++ // A prompt of its own gets nothing from the prefix cache.
	}
	limit, token := h.engine.Status().Context, h.trials%int32(h.engine.Model().Target.Info().Vocabulary)
	trial := specdec.Request{
		Tokens: slices.Repeat([]int32{token}, max(1, min(length, limit-tokens))), MaxTokens: min(tokens, limit-1), IgnoreEnd: true,
		Speculation: h.options.Defaults.Speculation, CacheSalt: "/health",
	}
	_, err := h.engine.Complete(context.Background(), trial)
	return err
}
