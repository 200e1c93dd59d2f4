package decode

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
)

func (s *simulation) decoder(t *testing.T, drafter draft.Drafter) *Loop {
	s.clock, s.noise = time.Time{}, rand.New(rand.NewPCG(1, 2))
	d, err := New(Config{Target: zeros{s}, Drafter: drafter, Warn: func(string) {}, Now: func() time.Time { return s.clock }})
	require.NoError(t, err)
	return d
}

// serve gives the tokens a simulated second of clients that ask again as soon as they have an answer,
// so that the batch keeps changing and many rounds also run a prompt.
func serve(t *testing.T, d *Loop, requests, clients int, speculation Speculation) float64 {
	start, tokens := d.Now(), 0
	for started := 0; started < requests || d.Unfinished() > 0; {
		for ; started < requests && d.Unfinished() < clients; started++ {
			length := 100 + started*37%120
			require.NoError(t, d.Add(d.NewGeneration(Request{Prompt: make([]int32, 60+started*13%90), MaxTokens: length, Speculation: speculation})))
			tokens += length
		}
		require.NoError(t, d.Round(t.Context()))
	}
	return float64(tokens) / d.Now().Sub(start).Seconds()
}

func (s *simulation) servingSpeed(t *testing.T, drafter draft.Drafter, clients int, speculation Speculation) float64 {
	return serve(t, s.decoder(t, drafter), 64, clients, speculation)
}

func twoCores(rows int) float64 { return max(1+0.05*float64(rows-1), 0.5+0.1*float64(rows)) }

func TestTheControllerNarrowsSpeculationAsLoadGrows(t *testing.T) {
	for name, s := range map[string]simulation{
		"CPU": {pass: twoCores, draft: 0.45},
		"GPU": {pass: devices["cheap rows"], draft: 0.02},
	} {
		s.right, s.claimed = varied, varied
		for _, clients := range []int{4, 16, 32} {
			plain, controlled := s.servingSpeed(t, &s, clients, Speculation{Block: 1}), s.servingSpeed(t, &s, clients, Speculation{})
			best := plain
			for _, rows := range []int{4, 12} {
				best = max(best, s.servingSpeed(t, &s, clients, Speculation{Tree: rows}))
			}
			t.Logf("%s, %d clients: %.3f of plain, %.3f of the best fixed setting", name, clients, controlled/plain, controlled/best)
			assert.Greater(t, controlled/plain, 0.97)
			assert.Greater(t, controlled/best, 0.9)
		}
	}
}

// withLookup is a simulated drafter whose lookup costs nothing, and knows three tokens at every fourth position.
type withLookup struct{ *simulation }

func (withLookup) ProposeByLookup(_ context.Context, requests []draft.Request) error {
	for _, r := range requests {
		for i := 0; i < 3 && uniformAt(r.Position, 4) < 0.25; i++ {
			r.Tree.Add(0, i-1, 0.9)
		}
	}
	return nil
}

func TestLookupStandsInForADrafterThatDoesNotPay(t *testing.T) {
	s := &simulation{pass: twoCores, draft: 0.45, right: varied, claimed: varied}
	assert.Greater(t, s.servingSpeed(t, withLookup{s}, 8, Speculation{})/s.servingSpeed(t, s, 8, Speculation{Block: 1}), 1.05)
	assert.InEpsilon(t, s.servingSpeed(t, s, 1, Speculation{}), s.servingSpeed(t, withLookup{s}, 1, Speculation{}), 0.01)
}

// smallOnH100 has the costs that were measured for a 135M model: passes are padded, guesses take time to make,
// and a draft first catches up on the text.
func smallOnH100(right func(int) float64) *simulation {
	buckets, costs := []int{16, 32, 64, 96, 128, 256, 384, 512, 768}, []float64{1, 1.1, 1.25, 1.4, 1.55, 1.9, 2.3, 2.7, 3.6, 5}
	return &simulation{
		right: right, claimed: right, draft: 0.006,
		pass: func(rows int) float64 {
			i, _ := slices.BinarySearch(buckets, rows)
			return costs[i]
		},
		drafting: func(requests []draft.Request, unseen int) float64 {
			return 0.3 + 0.0012*float64(len(requests)*requests[0].Guesses+min(unseen, 200*len(requests)))
		},
	}
}

// A server outlives many loads, and what it learnt under one must not mislead it under the next.
func TestTheControllerFollowsAChangingLoad(t *testing.T) {
	for name, s := range map[string]*simulation{
		"GPU":            smallOnH100(varied),
		"GPU, hard text": smallOnH100(func(position int) float64 { return 0.5 * varied(position) }),
		"CPU":            {pass: twoCores, draft: 0.45, right: varied, claimed: varied},
	} {
		d := s.decoder(t, s)
		for _, clients := range []int{32, 8, 1, 64, 1, 32, 4, 16, 1, 64} {
			requests, other := 8*clients, *s
			plain := serve(t, other.decoder(t, &other), requests, clients, Speculation{Block: 1})
			best := max(plain, serve(t, other.decoder(t, &other), requests, clients, Speculation{Tree: 8}))
			controlled := serve(t, d, requests, clients, Speculation{})
			t.Logf("%s, then %d clients: %.3f of plain, %.3f of the better fixed setting", name, clients, controlled/plain, controlled/best)
			assert.Greater(t, controlled/plain, 0.98)
			assert.Greater(t, controlled/best, 0.9)
		}
	}
}
