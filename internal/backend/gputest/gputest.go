// Package gputest makes the CPU pass for a GPU, so that tests without one reach the code that serves it.
package gputest

import (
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

	warming bool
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
