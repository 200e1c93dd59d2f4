package recycle_test

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/draft/recycle"
	"github.com/specdec/specdec/internal/toy"
)

func newDrafter() *recycle.Drafter { return recycle.New(recycle.Options{}) }

func TestContract(t *testing.T) { contract.Run(t, newDrafter(), 0) }

func TestHints(t *testing.T) { contract.RunHints(t, newDrafter()) }

func TestEarlierAnswers(t *testing.T) { contract.RunMemory(t, newDrafter()) }

// teach shows a drafter one round, in which each row has two successors.
func teach(tb testing.TB, d draft.Drafter, scope draft.Scope, text string, guesses []draft.Node, successors string, logProbs ...float32) {
	session, err := d.NewSession()
	require.NoError(tb, err)
	defer session.Close()
	session.(draft.Scoped).Begin(scope)
	session.(draft.Observer).Observe(draft.Ranked{
		Text: []rune(text), Guesses: guesses, Tokens: []rune(successors), LogProbs: slices.Repeat(logProbs, 1+len(guesses)), Width: 2,
	})
}

func TestRejectedRowsAreRecycledWithinTheirSalt(t *testing.T) {
	d, ours := newDrafter(), draft.Scope{Salt: "ours"}
	teach(t, d, ours, "a", []draft.Node{{Token: 'x', Parent: draft.Anchor}, {Token: 'y', Parent: 0}}, "b1y2z3", -0.01, -5)
	assert.Equal(t, "yz", contract.Serve(t, d, ours, "?x")[:2])
	assert.Empty(t, contract.Serve(t, d, draft.Scope{Salt: "theirs"}, "?x"))

	copied := draft.Scope{Salt: "copy", CopyOf: "ours"}
	assert.Equal(t, "yz", contract.Serve(t, d, copied, "!x")[:2])
	teach(t, d, copied, "k", nil, "LM", -0.01, -5)
	assert.Equal(t, "L", contract.Serve(t, d, copied, "k")[:1])
	assert.NotContains(t, contract.Serve(t, d, ours, "k"), "L")
}

func TestALongerContextOutweighsTheLastToken(t *testing.T) {
	d := newDrafter()
	teach(t, d, draft.Scope{}, "ax", nil, "12", -0.1, -3)
	teach(t, d, draft.Scope{}, "bx", nil, "34", -0.1, -3)
	assert.Equal(t, "1", contract.Serve(t, d, draft.Scope{}, "?ax")[:1])
	assert.Equal(t, "3", contract.Serve(t, d, draft.Scope{}, "!bx")[:1])
}

func TestLogitsThatAreNotFiniteTeachNothing(t *testing.T) {
	d, never := newDrafter(), float32(math.Inf(-1))
	teach(t, d, draft.Scope{}, "a", nil, "12", float32(math.NaN()), -1)
	teach(t, d, draft.Scope{}, "a", nil, "12", never, never)
	assert.Empty(t, contract.Serve(t, d, draft.Scope{}, "a"))
	teach(t, d, draft.Scope{}, "a", nil, "12", 0, never)
	assert.Equal(t, "111", contract.Serve(t, d, draft.Scope{}, "a"))
}

// markov is a target whose logits depend mostly on the last token, and a little on the position.
func markov() *specdec.Model {
	target := toy.NewTarget(200)
	target.Logits = func(history []int32, logits []float32) {
		byToken, byPosition := rand.New(rand.NewPCG(uint64(history[len(history)-1]), 0)), rand.New(rand.NewPCG(uint64(len(history)), 1))
		for i := range logits {
			logits[i] = float32(3*byToken.NormFloat64() + 0.8*byPosition.NormFloat64())
		}
	}
	return &specdec.Model{Target: target}
}

// An audit checks each tree's form and adds up its chances. It can hide the noise.
type audit struct {
	draft.Drafter
	t       *testing.T
	deaf    bool
	claimed float64
}

func (a *audit) Propose(ctx context.Context, requests []draft.Request) error {
	if a.deaf {
		requests[0].Noise = draft.Noise{}
	}
	err := a.Drafter.Propose(ctx, requests)
	contract.CheckTree(a.t, requests[0])
	for _, node := range requests[0].Tree.Nodes {
		a.claimed += float64(node.Chance)
	}
	return err
}

func (a *audit) run(temperature float64) specdec.Stats {
	engine, err := specdec.NewEngine(markov(), a, specdec.Options{})
	require.NoError(a.t, err)
	defer engine.Close()
	result, err := engine.Complete(a.t.Context(), specdec.Request{
		Tokens: []int32{1}, MaxTokens: 600, Speculation: specdec.Speculation{Tree: 32}, Sampling: specdec.Sampling{Temperature: temperature},
	})
	require.NoError(a.t, err)
	return result.Stats
}

func TestRecyclingBeatsLookupWithChancesThatComeTrue(t *testing.T) {
	for _, temperature := range []float64{0, 1} {
		recycling := &audit{Drafter: newDrafter(), t: t}
		got, lookup := recycling.run(temperature), (&audit{Drafter: ngram.New(ngram.Options{}), t: t}).run(temperature)
		t.Logf("%.2f against %.2f; claimed %.0f of %d", got.AcceptanceLength(), lookup.AcceptanceLength(), recycling.claimed, got.Accepted)
		assert.Greater(t, got.AcceptanceLength(), 1.3*lookup.AcceptanceLength())
		assert.InEpsilon(t, got.Accepted, recycling.claimed, 0.3)
	}
}

func TestTheTargetsNoiseHelps(t *testing.T) {
	hearing, deaf := &audit{Drafter: newDrafter(), t: t}, &audit{Drafter: newDrafter(), t: t, deaf: true}
	assert.Greater(t, hearing.run(1).AcceptanceLength(), 1.05*deaf.run(1).AcceptanceLength())
}

// busy returns a function that proposes a tree of 64 rows after a random text, and observes random successors.
func busy(b *testing.B, d draft.Drafter) (round func()) {
	random, text := rand.New(rand.NewPCG(1, 1)), contract.RandomText(b, 2, 1001, nil, 0)
	session := text.Session(b, d, 0)
	session.(draft.Scoped).Begin(draft.Scope{})
	text.Commit(b, session, 0, 1000)
	width, requests := d.Info().Ranks, []draft.Request{text.Request(session, 1000)}
	requests[0].Guesses, requests[0].Branch = 63, true
	ranked := draft.Ranked{Text: text.Tokens, Tokens: make([]int32, 64*width), LogProbs: make([]float32, 64*width), Width: width}
	for i := range ranked.Tokens {
		ranked.Tokens[i], ranked.LogProbs[i] = random.Int32N(240), -float32(i%width)
	}
	return func() {
		tree := requests[0].Tree
		tree.Nodes = tree.Nodes[:0]
		if err := d.Propose(context.Background(), requests); err != nil {
			b.Fatal(err)
		}
		ranked.Guesses = tree.Nodes
		session.(draft.Observer).Observe(ranked)
	}
}

// BenchmarkRound is the drafter's part of a round with a tree of 64.
func BenchmarkRound(b *testing.B) {
	round := busy(b, newDrafter())
	round()
	b.ReportAllocs()
	for b.Loop() {
		round()
	}
}

// BenchmarkMemory reports what one salt holds once its history is full.
func BenchmarkMemory(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for b.Loop() {
		before, d := heap(), newDrafter()
		teach(b, d, draft.Scope{}, "a", nil, "12", 0, -1)
		for range 95 {
			contract.Serve(b, d, draft.Scope{}, string(make([]rune, 1024)))
		}
		b.ReportMetric(heap()-before, "MiB")
		runtime.KeepAlive(d)
	}
}
