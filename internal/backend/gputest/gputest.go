// Package gputest makes the CPU pass for a GPU, so that tests without one reach the code that serves it.
package gputest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// A Card is the CPU as a backend.Static and a greedy backend.Chooser, on an injected clock. A pass of any size
// takes it a millisecond, during which the host can work.
type Card struct {
	backend.Backend
	Clock, IdleFrom time.Time
	// The first ColdPasses with guesses take twenty times as long.
	ColdPasses int
	// FloatsRead counts the values that have come to the host. ReadErr, if set, fails each such read.
	FloatsRead int
	ReadErr    error
	// Rows counts those of all passes, without padding.
	Rows int
	// Free, if not 0, is what the Card says is available.
	Free int
	// Refuse, if set, is asked before each allocation.
	Refuse func(bytes int) bool

	warming               bool
	watched               []backend.Buffer
	watchBelow, peakBytes int
}

// New returns a Card that is closed with the test.
func New(tb testing.TB) *Card {
	device, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, device.Close()) })
	return &Card{Backend: backend.Of(device)}
}

// Device is the Card as models take it.
func (c *Card) Device() *target.Device { return opaque.New[target.Device](backend.NewHandle(c)) }

// Available implements backend.Finite.
func (c *Card) Available() (int, bool) { return c.Free, c.Free > 0 }

// Alloc implements backend.Memory.
func (c *Card) Alloc(bytes int) (backend.Buffer, error) {
	if c.Refuse != nil && c.Refuse(bytes) {
		return nil, fmt.Errorf("%w for %d bytes", backend.ErrOutOfMemory, bytes)
	}
	buffer, err := c.Backend.Alloc(bytes)
	if err == nil && bytes < c.watchBelow {
		c.watched = append(c.watched, buffer)
		c.peakBytes = max(c.peakBytes, c.LiveBytes())
	}
	return buffer, err
}

// Watch has LiveBytes and PeakBytes count the buffers below some size that are allocated from now on.
func (c *Card) Watch(below int) { c.watchBelow = below }

// LiveBytes is the size of the watched buffers that are not freed.
func (c *Card) LiveBytes() (bytes int) {
	for _, buffer := range c.watched {
		bytes += buffer.Bytes() // The CPU's are empty once freed.
	}
	return bytes
}

// PeakBytes is the most that LiveBytes has been.
func (c *Card) PeakBytes() int { return c.peakBytes }

// Begin implements backend.Operations.
func (c *Card) Begin(spans []backend.Span) {
	for _, span := range spans {
		c.Rows += len(span.Parents)
	}
	c.Backend.Begin(spans)
}

// Buckets implements backend.Static.
func (c *Card) Buckets() []int { return []int{1, 4, 16, 64, 256} }

// Warming implements backend.Static.
func (c *Card) Warming() (warming bool) {
	warming, c.warming = c.warming, false
	return warming
}

// Read implements backend.Memory.
func (c *Card) Read(src backend.Tensor) ([]float32, error) {
	if c.ReadErr != nil {
		return nil, c.ReadErr
	}
	c.FloatsRead += src.Rows * src.Cols
	return c.Backend.Read(src)
}

// Choose implements backend.Chooser.
func (c *Card) Choose(tokens, logits backend.Tensor, _ []sample.Draw) {
	values, _ := c.Backend.Read(logits)
	var chosen []int32
	for row := range slices.Chunk(values, logits.Cols) {
		token, _ := sample.Argmax(row)
		chosen = append(chosen, token)
	}
	c.WriteInts(tokens, chosen)
}

func later(a, b time.Time) time.Time { return a.Add(max(0, b.Sub(a))) }

// Fetch implements backend.Chooser.
func (c *Card) Fetch(src backend.Tensor) (backend.Arrival, error) {
	took := time.Millisecond
	if src.Rows > 1 && c.ColdPasses > 0 {
		took, c.warming, c.ColdPasses = 20*took, true, c.ColdPasses-1
	}
	done := later(c.Clock, c.IdleFrom).Add(took)
	c.IdleFrom = done
	values, err := c.ReadInts(src)
	values = slices.Clone(values)
	return func(dst []int32) ([]int32, error) {
		c.Clock = later(c.Clock, done)
		return append(dst, values...), nil
	}, err
}
