// Package gputest makes the CPU pass for a GPU, so that tests without one reach the code that serves it.
package gputest

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// A Card is the CPU as a backend.Static and a backend.Chooser, on an injected clock. A pass of any size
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
	watched, states       []backend.Buffer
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
		if _, caller, _, _ := runtime.Caller(1); !strings.Contains(caller, "internal/exec/") {
			c.states = append(c.states, buffer)
			c.peakBytes = max(c.peakBytes, liveBytes(c.states))
		}
	}
	return buffer, err
}

// Watch has LiveBytes and PeakBytes count the buffers below some size that are allocated from now on.
func (c *Card) Watch(below int) { c.watchBelow = below }

// LiveBytes is the size of the watched buffers that are not freed.
func (c *Card) LiveBytes() int { return liveBytes(c.watched) }

func liveBytes(buffers []backend.Buffer) (bytes int) {
	for _, buffer := range buffers {
		bytes += buffer.Bytes() // The CPU's are empty once freed.
	}
	return bytes
}

// PeakBytes is the most that LiveBytes has been, without the executors' scratch memory, which no budget covers.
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
func (c *Card) Choose(tokens, logits backend.Tensor, draws []sample.Draw) {
	for i, draw := range draws {
		token, _ := new(sample.Sampler).Draw(c.row(logits, i), draw)
		c.WriteInts(tokens.Slice(i, 1), []int32{token})
	}
}

func (c *Card) row(t backend.Tensor, i int) []float32 {
	values, _ := c.Backend.Read(t.Slice(i, 1))
	return values
}

// Edit implements backend.Chooser.
func (c *Card) Edit(out, logits backend.Tensor, rows []backend.RowEdits) {
	for i, edits := range rows {
		own := c.row(logits, i)
		edited := slices.Clone(own)
		for _, e := range slices.Concat(edits.Shared, edits.Own) {
			edited[e.Token] = e.Apply(own[e.Token])
		}
		for token := range edited {
			if edits.Masked && (token/64 >= len(edits.Mask) || edits.Mask[token/64]>>(token%64)&1 == 0) {
				edited[token] = float32(math.Inf(-1))
			}
		}
		c.Write(out.Slice(i, 1), edited)
	}
}

// Weigh implements backend.Chooser.
func (c *Card) Weigh(op backend.Weigh) {
	for i := range op.Logits.Rows {
		logits := c.row(op.Logits, i)
		token, _ := c.ReadInts(op.Tokens.Slice(i, 1))
		ids, values := make([]int32, op.IDs.Cols), slices.Repeat([]float32{float32(math.Inf(-1))}, op.Values.Cols)
		values[0] = logits[max(token[0], 0)]
		for rank, best := range sample.Top(nil, logits, len(ids)) {
			ids[rank], values[1+rank] = best.ID, best.Logit
		}
		mass, words := sample.Mass(logits, values[1]), make([]int32, backend.MassWords)
		words[0], words[1] = int32(mass), int32(mass>>32)
		c.WriteInts(op.IDs.Slice(i, 1), ids)
		c.Write(op.Values.Slice(i, 1), values)
		c.WriteInts(op.Masses.Slice(i, 1), words)
	}
}

// Flush implements backend.Chooser.
func (c *Card) Flush() error { return c.Sync() }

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
