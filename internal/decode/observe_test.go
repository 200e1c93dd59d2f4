package decode

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/target"
)

// A watcher guesses a small tree where it is awake, and keeps all that it observes.
type watcher struct {
	awake func(position int) bool
	rows  []observedRow
}

type observedRow struct {
	text, best []int32
	logProbs   []float32
}

func (w *watcher) Info() draft.Info                     { return draft.Info{Name: "watcher", Block: 3, Ranks: 3} }
func (w *watcher) NewSession() (draft.Session, error)   { return w, nil }
func (w *watcher) Commit([]int32, capture.States) error { return nil }
func (w *watcher) Close()                               {}

func (w *watcher) Propose(_ context.Context, requests []draft.Request) error {
	for _, r := range requests {
		if w.awake(r.Position) {
			r.Tree.Nodes = append(r.Tree.Nodes, draft.Node{Token: 7, Parent: draft.Anchor}, draft.Node{Token: 8, Parent: draft.Anchor}, draft.Node{Token: 9, Parent: 1})
		}
	}
	return nil
}

func (w *watcher) Observe(ranked draft.Ranked) {
	texts := [][]int32{slices.Clone(ranked.Text)}
	for _, guess := range ranked.Guesses {
		texts = append(texts, slices.Concat(texts[guess.Parent+1], []int32{guess.Token}))
	}
	for i, text := range texts {
		best, logProbs := ranked.After(i - 1)
		w.rows = append(w.rows, observedRow{text, slices.Clone(best), slices.Clone(logProbs)})
	}
}

// check compares each observed row with a plain run of its text.
func (w *watcher) check(t *testing.T, plain *Loop) {
	for _, row := range w.rows {
		want := finish(t, plain, Request{Prompt: row.text, MaxTokens: 1, WantLogprobs: true, TopLogprobs: 3}, func(*Generation) {})
		require.Len(t, row.best, 3)
		for i, top := range want.Logprobs[0].Top {
			require.Equal(t, top.ID, row.best[i], "after %v", row.text)
			require.InDelta(t, top.Value, row.logProbs[i], 1e-3)
		}
	}
}

type wrapped struct{ target.Target }

func TestAnObserverSeesEachOfItsRowsOnBothExecutors(t *testing.T) {
	model, c := openOnCard(t, "qwen3", "")
	for _, target := range []target.Target{model, wrapped{model}} {
		w := &watcher{awake: func(int) bool { return true }}
		l, want := loopOn(t, c, target, w), 0
		l.PrefillRows = 3
		var observed []*Generation
		for i, speculation := range []Speculation{{Tree: 4}, {Block: 1}, {Block: 2}, {Tree: 3}} {
			g := l.NewGeneration(Request{
				Prompt: []int32{1, 17, 80, 5, int32(i)}, MaxTokens: 8, IgnoreEnd: true, Speculation: speculation,
				WantPromptLogprobs: i%2 == 0,
			})
			require.NoError(t, l.Add(g))
			if !speculation.off() {
				observed = append(observed, g)
			}
		}
		for l.Unfinished() > 0 {
			require.NoError(t, l.Round(t.Context()))
		}
		for _, g := range observed {
			want += 1 + g.Stats.Rounds + g.Stats.Drafted
		}
		require.Len(t, w.rows, want)
		w.check(t, loopOn(t, c, model, nil))
	}
}

func TestAnObserverSeesNoLogitsOfOverlappingPasses(t *testing.T) {
	model, c := openOnCard(t, "qwen3", "")
	w, other := &watcher{awake: func(position int) bool { return position%2 == 0 }}, loopOn(t, c, model, nil)
	want := finish(t, other, cardRequest(150), func(*Generation) {})
	l, pipelined := loopOn(t, c, model, slowly{w, func() { c.Clock = c.Clock.Add(100 * time.Microsecond) }}), 0
	got := finish(t, l, cardRequest(150), func(*Generation) {
		if l.pipeline.busy() { // another Decoder's pass overwrites the model's scratch memory
			pipelined++
			clock, idleFrom := c.Clock, c.IdleFrom
			finish(t, other, cardRequest(1), func(*Generation) {})
			c.Clock, c.IdleFrom = clock, idleFrom
		}
	})
	assert.Equal(t, want.Tokens, got.Tokens)
	assert.Greater(t, pipelined, 50)
	assert.Greater(t, len(w.rows), 10)
	w.check(t, other)
}

// slowly spends time on each draft.
type slowly struct {
	draft.Drafter
	spend func()
}

func (s slowly) Propose(ctx context.Context, requests []draft.Request) error {
	s.spend()
	return s.Drafter.Propose(ctx, requests)
}

// A learner is a simulation that observes, at a cost in plain steps for each row.
type learner struct {
	*simulation
	rowCost float64
	rows    int
}

func (l *learner) Info() draft.Info                   { return draft.Info{Name: "learner", Block: 16, Ranks: 2} }
func (l *learner) NewSession() (draft.Session, error) { return l, nil }

func (l *learner) Observe(ranked draft.Ranked) {
	l.rows += 1 + len(ranked.Guesses)
	l.spend(l.rowCost * float64(1+len(ranked.Guesses)))
}

func (l *learner) run(t *testing.T, speculation Speculation) (*Generation, time.Duration) {
	g := finish(t, l.decoder(t, l), Request{Prompt: []int32{0}, MaxTokens: 1500, Speculation: speculation}, func(*Generation) {})
	return g, l.clock.Sub(time.Time{})
}

func TestAnObserverThatNeverHelpsCostsUnderThreePercent(t *testing.T) {
	for name, pass := range devices {
		for _, rowCost := range []float64{0.002, 0.1} {
			for _, claimed := range []float64{0.05, 0.5} {
				l := &learner{simulation: &simulation{pass: pass, draft: 0.02, right: always(0), claimed: always(claimed)}, rowCost: rowCost}
				_, plain := l.run(t, Speculation{Block: 1})
				_, took := l.run(t, Speculation{})
				t.Logf("%s, %g a row, claiming %g: %.3f", name, rowCost, claimed, float64(took)/float64(plain))
				assert.Less(t, float64(took), 1.03*float64(plain))
				assert.Greater(t, l.rows, 100, "it goes on learning")
			}
		}
	}
}

func TestARestEndsSoonAfterAnObserverHasImproved(t *testing.T) {
	for _, improves := range []int{40, 100, 250} {
		chance := func(position int) float64 { return 0.02 + 0.9*float64(min(1, position/improves)) }
		claimed := func(position int) float64 { return max(chance(position), 0.8-float64(position/8)) } // A costly start earns a long rest.
		slow := func(rows int) float64 { return 1 + 0.4*float64(rows-1) }
		l := &learner{simulation: &simulation{pass: slow, draft: 0.02, right: chance, claimed: claimed}}
		g, _ := l.run(t, Speculation{})
		first := improves + slices.IndexFunc(g.Notes[improves:], func(n Note) bool { return n.Guessed })
		assert.InDelta(t, improves+8, first, 8)
	}
}

// mute promises to observe, and has sessions that cannot.
type mute struct {
	*simulation
	ranks int
}

func (m mute) Info() draft.Info { return draft.Info{Name: "mute", Ranks: m.ranks} }

func TestADrafterThatCannotObserveIsRefused(t *testing.T) {
	s := &simulation{}
	l := s.decoder(t, mute{s, 1})
	require.ErrorContains(t, l.Add(l.NewGeneration(cardRequest(1))), "no draft.Observer")
	_, err := New(Config{Target: zeros{s}, Drafter: mute{s, draft.MaxRanks + 1}})
	require.ErrorContains(t, err, "the limit is 64")
}
