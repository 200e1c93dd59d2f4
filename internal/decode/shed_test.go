package decode

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
)

// dearSessions is a simulated drafter whose sessions cost a twentieth of a row for each token, even while it rests.
type dearSessions struct{ *simulation }

func (d dearSessions) NewSession() (draft.Session, error) { return d, nil }

func (d dearSessions) Commit(tokens []int32, states capture.States) error {
	d.spend(0.005 * float64(len(tokens)))
	return d.simulation.Commit(tokens, states)
}

func TestACrowdGivesUpSessionsThatDoNotPay(t *testing.T) {
	s := &simulation{pass: twoCores, draft: 0.45, right: varied, claimed: varied}
	plain := serve(t, s.decoder(t, nil), 1024, 64, Speculation{})
	l := s.decoder(t, dearSessions{s})
	learning := serve(t, l, 1024, 64, Speculation{}) / plain
	later := serve(t, l, 1024, 64, Speculation{}) / plain
	t.Logf("%.3f of plain, and then %.3f", learning, later)
	assert.Greater(t, learning, 0.98, "sessions that were kept would cost 5%")
	assert.Greater(t, later, 0.99)

	g := l.NewGeneration(Request{Prompt: []int32{0}, MaxTokens: 200})
	require.NoError(t, l.Add(g))
	rounds(t, l, g)
	assert.Positive(t, g.Stats.Accepted, "a lone request drafts again")
}
