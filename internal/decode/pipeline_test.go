package decode

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func openOnCard(t *testing.T, name string, rollback cache.Policy) (family.Model, *gputest.Card) {
	card := gputest.New(t)
	return fixtureOn(t, card.Device(), name, rollback), card
}

func fixtureOn(t *testing.T, device *target.Device, name string, rollback cache.Policy) family.Model {
	source, err := models.Open(fixture.Dir(name), models.Options{Device: device, Rollback: rollback})
	require.NoError(t, err)
	defer source.Close()
	model, err := family.Load(source)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func loopOn(t *testing.T, c *gputest.Card, model target.Target, drafter draft.Drafter) *Loop {
	l, err := New(Config{Target: model, Drafter: drafter, PrefixBytes: 512 << 20, Warn: func(string) {}, Now: func() time.Time { return c.Clock }})
	require.NoError(t, err)
	t.Cleanup(func() { l.Close(context.Canceled) })
	return l
}

// A seer knows the text. Where it is awake, two of its three guesses are right.
type seer struct {
	card     *gputest.Card
	cost     time.Duration
	text     []int32
	awake    func(position int) bool
	sessions []*diary
}

// A diary is a session that keeps all that it is given.
type diary struct {
	tokens   []int32
	captures []float32
}

func (s *seer) Info() draft.Info { return draft.Info{Name: "seer", Layers: []int{0, 2}, Block: 4} }

func (s *seer) NewSession() (draft.Session, error) {
	s.sessions = append(s.sessions, &diary{})
	return s.sessions[len(s.sessions)-1], nil
}

func (s *seer) Propose(_ context.Context, requests []draft.Request) error {
	s.card.Clock = s.card.Clock.Add(s.cost)
	for _, r := range requests {
		for i := 0; i < 3 && r.Position+1+i < len(s.text) && s.awake(r.Position); i++ {
			r.Tree.Add(s.text[r.Position+1+i]^int32(i/2), i-1, 1-0.9*float32(i/2))
		}
	}
	return nil
}

func (d *diary) Commit(tokens []int32, states capture.States) error {
	d.tokens, d.captures = append(d.tokens, tokens...), states.AppendTo(d.captures)
	return nil
}

func (d *diary) Fork(int) (draft.Session, error) { return nil, nil }
func (d *diary) Bytes() int                      { return 0 }
func (d *diary) Close()                          {}

// finish runs a request, and calls between after each round.
func finish(t *testing.T, l *Loop, request Request, between func(*Generation)) *Generation {
	g := l.NewGeneration(request)
	require.NoError(t, l.Add(g))
	for !g.Done {
		require.NoError(t, l.Round(t.Context()))
		between(g)
	}
	return g
}

func cardRequest(tokens int) Request {
	return Request{Prompt: []int32{1, 17, 80, 5}, MaxTokens: tokens, IgnoreEnd: true}
}

func TestARestingDrafterIsPipelinedAndMissesNothing(t *testing.T) {
	for _, rollback := range []cache.Policy{cache.Replay, cache.Reset} {
		model, c := openOnCard(t, "qwen35", rollback)
		request, capturing, other := cardRequest(200), cardRequest(200), loopOn(t, c, model, nil)
		capturing.Layers = []int{0, 2}
		want := finish(t, other, capturing, func(*Generation) {})
		s := &seer{
			card: c, cost: 200 * time.Microsecond, text: want.Tokens,
			awake: func(position int) bool { return position >= 10 && position < 40 },
		}

		const stop = 170
		d, pipelined, rejectedSince, ran := loopOn(t, c, model, s), 0, 0, 0
		finish(t, d, request, func(g *Generation) {
			if m := &d.round.members[0]; pipelined > 0 && m.guesses >= len(m.path) {
				rejectedSince++
			}
			if len(d.pipeline.next.members) == 0 {
				return
			}
			if pipelined++; pipelined%4 == 0 { // another Decoder's pass overwrites the model's scratch memory
				clock, idleFrom := c.Clock, c.IdleFrom
				capturing.MaxTokens = 1
				finish(t, other, capturing, func(*Generation) {})
				c.Clock, c.IdleFrom = clock, idleFrom
			}
			if len(g.Tokens) >= stop {
				d.Abandon(g, context.Canceled)
				ran = len(g.Tokens)
			}
		})
		assert.Greater(t, pipelined, 50)
		assert.Greater(t, rejectedSince, 2)
		got := s.sessions[0]
		assert.Equal(t, s.text[:ran], got.tokens, "the step in flight ran the last token")
		assert.Equal(t, want.Captured[:ran*2*model.Info().Hidden], got.captures)
	}
}

func TestTheControllerWeighsWhatACardHides(t *testing.T) {
	const tokens = 500
	model, c := openOnCard(t, "qwen3", "")
	request := cardRequest(tokens)
	text := finish(t, loopOn(t, c, model, nil), request, func(*Generation) {}).Tokens
	// took is in milliseconds, with the host busy for that long between rounds.
	took := func(s *seer, host time.Duration) float64 {
		start := c.Clock
		s.card, s.text = c, text
		finish(t, loopOn(t, c, model, s), request, func(*Generation) { c.Clock = c.Clock.Add(host) })
		return c.Clock.Sub(start).Seconds() * 1000
	}
	always, soon := func(int) bool { return true }, func(position int) bool { return position > 20 }

	assert.Less(t, took(&seer{cost: 1500 * time.Microsecond, awake: always}, time.Millisecond), 1.05*tokens,
		"three tokens take 3.5 ms, since only a plain round hides the host's time")
	assert.Less(t, took(&seer{cost: 100 * time.Microsecond, awake: soon}, 900*time.Microsecond), 0.92*tokens,
		"after a rest three tokens take 2 ms, and a plain round 1 however briefly the host waits for it")
	c.ColdPasses = 3
	assert.Less(t, took(&seer{cost: 100 * time.Microsecond, awake: soon}, 0), 3*19+0.45*tokens,
		"three tokens take 1.1 ms once the card is warm")
}

func TestPenaltiesMasksAndLogprobsStayOnTheCardAndPipelined(t *testing.T) {
	const tokens = 60
	model, c := openOnCard(t, "qwen3", "")
	request := cardRequest(tokens)
	request.Settings, request.WantLogprobs, request.TopLogprobs = sample.Settings{Temperature: 0.7, TopK: 6, Seed: 3}, true, 3
	request.Penalties = sample.Penalties{Bias: map[int32]float32{7: 30, 9: 4, 17: 5}, Repetition: 1.2, Presence: 0.1, Frequency: 0.3}
	request.StopTokens, request.MinTokens = []int32{7}, tokens-10
	want := finish(t, loopOn(t, c, struct{ target.Target }{model}, nil), request, func(*Generation) {})
	require.Len(t, want.Answer(), tokens-9, "the favoured token is banned until the answer may end")

	l, other, pipelined := loopOn(t, c, model, nil), loopOn(t, c, model, nil), 0
	c.FloatsRead = 0
	got := finish(t, l, request, func(*Generation) {
		if l.pipeline.busy() { // Another Decoder's pass overwrites the model's scratch memory.
			pipelined++
			finish(t, other, cardRequest(1), func(*Generation) {})
		}
	})
	assert.Equal(t, want.Tokens, got.Tokens)
	assert.Equal(t, want.Logprobs, got.Logprobs)
	assert.Greater(t, pipelined, tokens-15)
	assert.Zero(t, c.FloatsRead)

	request.Block = 4
	s := &seer{card: c, text: want.Tokens, awake: func(int) bool { return true }}
	got = finish(t, loopOn(t, c, model, s), request, func(*Generation) {})
	assert.Greater(t, got.Stats.Accepted, tokens/3)
	assert.Equal(t, want.Tokens, got.Tokens)
	assert.Equal(t, want.Logprobs, got.Logprobs)
}
