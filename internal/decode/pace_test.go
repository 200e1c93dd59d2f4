package decode

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/target"
)

// A slowCore is a target on a simulated clock, with about the costs of a small model on two cores.
type slowCore struct {
	zeros
	clock time.Time
}

func (s *slowCore) Forward(_ context.Context, pass target.Pass) (target.Output, error) {
	s.clock = s.clock.Add(18 * time.Millisecond)
	for _, row := range pass.Rows {
		s.clock = s.clock.Add(2*time.Millisecond + time.Duration(row.Position)*time.Microsecond)
	}
	return target.Output{Logits: make([]float32, 3*len(pass.Logits))}, nil
}

func (s *slowCore) loop(t *testing.T, newcomers bool) (l *Loop, add func(prompt, answer int) *Generation) {
	l, err := New(Config{Target: s, Newcomers: newcomers, Now: func() time.Time { return s.clock }})
	require.NoError(t, err)
	return l, func(prompt, answer int) *Generation {
		g := l.NewGeneration(Request{Prompt: make([]int32, prompt), MaxTokens: answer, Started: s.clock})
		require.NoError(t, l.Add(g))
		return g
	}
}

// rounds runs until a Generation is done, and returns how long each round took.
func rounds(t *testing.T, l *Loop, g *Generation) (took []time.Duration) {
	for !g.Done {
		start := l.Now()
		require.NoError(t, l.Round(t.Context()))
		took = append(took, l.Now().Sub(start))
	}
	return took
}

func TestALongPromptHoldsUpNoNewcomer(t *testing.T) {
	l, add := new(slowCore).loop(t, true)
	paced := add(8000, 1)
	assert.Less(t, slices.Max(rounds(t, l, paced)), 450*time.Millisecond)

	l, add = new(slowCore).loop(t, false)
	whole := add(8000, 1)
	assert.Len(t, rounds(t, l, whole), 32, "with nobody to wait, chunks stay whole")
	assert.Less(t, paced.Stats.FirstToken.Seconds(), 1.06*whole.Stats.FirstToken.Seconds())
}

func TestAShortPromptPassesLongOnesAndNoneStarves(t *testing.T) {
	l, add := new(slowCore).loop(t, true)
	oldest := add(3000, 1)
	add(2000, 1)
	for !oldest.Done {
		before := oldest.committed
		require.Len(t, rounds(t, l, add(2, 1)), 1)
		require.True(t, oldest.Done || oldest.committed > before)
	}
}

func TestAShortPromptDoesNotWaitForTheLongOneThatStartsLikeIt(t *testing.T) {
	tt := toy.NewTarget(3)
	l, err := New(Config{Target: tt, PrefillRows: 64, Now: func() time.Time { return time.Time{} }})
	require.NoError(t, err)
	var short *Generation
	for _, prompt := range [][]int32{slices.Repeat([]int32{1}, 2000), make([]int32, 3000), make([]int32, 20)} {
		short = l.NewGeneration(Request{Prompt: prompt, MaxTokens: 1})
		require.NoError(t, l.Add(short))
	}
	require.True(t, short.follows())
	require.Len(t, rounds(t, l, short), 2)
}

func TestAStreamKeepsFlowingBesideALongPrompt(t *testing.T) {
	l, add := new(slowCore).loop(t, true)
	usual := rounds(t, l, add(10, 20))[10]
	add(10, 0)
	long := add(8000, 1)
	gaps := rounds(t, l, long)[1:]
	slices.Sort(gaps)
	assert.Less(t, gaps[len(gaps)*99/100], 4*(usual+2*time.Millisecond))
	assert.Greater(t, gaps[len(gaps)/2], 2*usual, "the prompt has most of the time")
}
