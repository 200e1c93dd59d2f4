package specdec_test

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/target"
)

// A clockedDevice seems to take a millisecond for any pass, so the controller decides alike in every run.
type clockedDevice struct {
	backend.Backend
	clock time.Time

	// The latest pass is steady unless it is the request's first with so many guesses, reaches a new page, or warns.
	steady     bool
	rows, page int
	seen       [specdec.MaxTree + 1]bool
}

func (c *clockedDevice) Begin(spans []backend.Span) {
	c.clock, c.rows = c.clock.Add(time.Millisecond), len(spans[0].Parents)
	page := (spans[0].Length + c.rows - 1) / backend.PageSlots
	c.steady = c.seen[c.rows] && page <= c.page
	c.seen[c.rows], c.page = spans[0].Length > 0, max(c.page, page)
	c.Backend.Begin(spans)
}

func allocations() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

// allocatingRounds lists the steady rounds that allocate, after earlier requests have let scratch memory
// grow to its size.
func allocatingRounds(t *testing.T, name, draft string, speculation specdec.Speculation) (allocating []int) {
	device := &clockedDevice{Backend: backend.Of(oneThreadDevice(t))}
	model := openFixture(t, name, specdec.Options{Device: opaque.New[target.Device](backend.NewHandle(device))})
	drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: draft})
	require.NoError(t, err)
	options := cold
	options.Warn = func(string) { device.steady = false }
	decoder, err := specdec.NewDecoder(model, drafter, options)
	require.NoError(t, err)
	defer decoder.Close()
	decoder.SetClock(func() time.Time { return device.clock })
	debug.FreeOSMemory() // Otherwise the runtime returns earlier runs' memory meanwhile, and allocates to do so.

	const firstRounds = 3 // They make the request's own lists.
	ctx, steady, drafted := t.Context(), 0, 0
	for i, speculation := range []specdec.Speculation{{Tree: 128}, speculation, speculation} {
		request := specdec.Request{Prompt: "a", MaxTokens: 300, IgnoreEnd: true, Speculation: speculation}
		if draft == specdec.DraftRecycle && i > 0 { // It would guess a text that it has seen in too few rounds.
			request.Sampling = specdec.Sampling{Temperature: 2, Seed: uint64(i)}
		}
		generation, err := decoder.Start(request)
		require.NoError(t, err)
		*device, allocating, steady, drafted = clockedDevice{Backend: device.Backend, clock: device.clock}, nil, 0, 0
		for round := 0; !generation.Done(); round++ {
			before := allocations()
			err := decoder.Round(ctx)
			after := allocations()
			require.NoError(t, err)
			if round < firstRounds || !device.steady || generation.Done() {
				continue
			}
			steady, drafted = steady+1, drafted+min(device.rows-1, 1)
			if after > before {
				allocating = append(allocating, round)
			}
		}
	}
	require.Greater(t, steady, 30)
	require.True(t, drafted > 10 || speculation.Block == 1, "only %d rounds had guesses", drafted)
	return allocating
}

func TestASteadyRoundAllocatesNothing(t *testing.T) {
	for _, name := range []string{"qwen3", "qwen3moe", "qwen35"} {
		for _, c := range []struct {
			draft       string
			speculation specdec.Speculation
		}{
			{specdec.DraftLookup, specdec.Speculation{Block: 1}}, {specdec.DraftLookup, specdec.Speculation{}}, {specdec.DraftLookup, specdec.Speculation{Tree: 8}},
			{specdec.DraftRecycle, specdec.Speculation{}}, {specdec.DraftRecycle, specdec.Speculation{Tree: 8}},
		} {
			t.Run(fmt.Sprintf("%s, %+v", name, c), func(t *testing.T) {
				// The count is the whole process's, so a run that the runtime has disturbed gets two more tries.
				allocating := allocatingRounds(t, name, c.draft, c.speculation)
				for try := 0; try < 2 && len(allocating) > 0; try++ {
					allocating = allocatingRounds(t, name, c.draft, c.speculation)
				}
				assert.Empty(t, allocating)
			})
		}
	}
}
