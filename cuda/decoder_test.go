package cuda

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func (d *device) handle() *target.Device { return opaque.New[target.Device](backend.NewHandle(d)) }

func openModel(tb testing.TB, d *device, name string) *specdec.Model {
	tb.Helper()
	model, err := specdec.OpenModel(tb.Context(), name, specdec.Options{Device: d.handle(), Quant: models.BF16})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, model.Close()) })
	return model
}

// onHost hides that a model is built in, so that logits and captures go through the host and nothing is pipelined.
func onHost(model *specdec.Model) *specdec.Model {
	return &specdec.Model{Target: struct{ target.Target }{model.Target}, Tokenizer: model.Tokenizer}
}

func newDecoder(tb testing.TB, model *specdec.Model, drafter draft.Drafter, options specdec.Options) *specdec.Decoder {
	tb.Helper()
	decoder, err := specdec.NewDecoder(model, drafter, options)
	require.NoError(tb, err)
	tb.Cleanup(decoder.Close)
	return decoder
}

// An answer is a Result without its timings.
type answer struct {
	tokens            []int32
	logprobs, prompt  []specdec.Logprob
	captures          []float32
	drafted, accepted []int
	reused            int
}

// answers starts a request every few rounds, and runs all to their ends.
func answers(tb testing.TB, decoder *specdec.Decoder, every int, requests ...specdec.Request) []answer {
	tb.Helper()
	var all []*specdec.Generation
	for round := 0; len(all) < len(requests) || slices.ContainsFunc(all, func(g *specdec.Generation) bool { return !g.Done() }); round++ {
		for len(all) < len(requests) && round >= every*len(all) {
			g, err := decoder.Start(requests[len(all)])
			require.NoError(tb, err)
			all = append(all, g)
		}
		require.NoError(tb, decoder.Round(tb.Context()))
	}
	var got []answer
	for _, g := range all {
		chunk, err := g.Take()
		require.NoError(tb, err)
		r := chunk.Result
		got = append(got, answer{
			r.Tokens, r.Logprobs, r.PromptLogprobs, chunk.Captures.AppendTo(nil), r.Stats.DraftedByRound, r.Stats.AcceptedByRound, r.Stats.ReusedTokens,
		})
	}
	return got
}

func request(first int32, tokens int, sampling specdec.Sampling) specdec.Request {
	return specdec.Request{Tokens: []int32{first, 17, 80, 5}, MaxTokens: tokens, IgnoreEnd: true, Sampling: sampling}
}

func TestChoosingOnTheDeviceChangesNoAnswer(t *testing.T) {
	requests := []specdec.Request{
		request(1, 22, specdec.Sampling{}),
		request(2, 5, specdec.Sampling{Temperature: 1, Seed: 1}),
		request(3, 4, specdec.Sampling{Temperature: 0.8, TopK: 20, TopP: 0.9, Seed: 2}),
		request(4, 3, specdec.Sampling{Temperature: 2, TopK: backend.MaxTopK + 1, RepetitionPenalty: 1.3, Seed: 3}),
		request(5, 3, specdec.Sampling{}),
		request(6, 9, specdec.Sampling{Temperature: 1, TopP: 0.8, RepetitionPenalty: 1.3, FrequencyPenalty: 0.4, LogitBias: map[int32]float32{9: 6, 11: 5}}),
	}
	requests[5].Logprobs, requests[5].TopLogprobs, requests[5].StopTokens, requests[5].MinTokens = true, 4, []int32{9}, 7
	requests[4].Logprobs, requests[4].PromptLogprobs, requests[4].Layers = true, true, []int{2, 0}
	onEachRig(t, func(t *testing.T, r rig) {
		model := openModel(t, r.open(t), fixture.Dir("qwen35"))
		want := answers(t, newDecoder(t, onHost(model), nil, specdec.Options{}), 0, requests...)
		assert.Equal(t, want, answers(t, newDecoder(t, model, nil, specdec.Options{}), 3, requests...))
	})
}

func TestAHybridsStateStaysRightWhenAnAnswerStopsWithAStepInFlight(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		model := openModel(t, r.open(t), fixture.Dir("qwen35"))
		warm, other := newDecoder(t, model, nil, specdec.Options{}), newDecoder(t, model, nil, specdec.Options{PrefixBytes: -1})
		first := request(1, 50, specdec.Sampling{Temperature: 1, Seed: 4})
		leaves, err := warm.Start(first)
		require.NoError(t, err)
		stays, err := warm.Start(request(2, 8, specdec.Sampling{}))
		require.NoError(t, err)
		for range 4 {
			require.NoError(t, warm.Round(t.Context()))
		}
		chunk, err := leaves.Take()
		require.NoError(t, err)
		leaves.Close()

		// Another Decoder of the model takes its turn while that step is in flight.
		next := request(0, 4, specdec.Sampling{})
		next.Tokens, next.Logprobs = first.Tokens, true
		for _, token := range chunk.Tokens {
			next.Tokens = append(next.Tokens, token.ID)
		}
		next.Tokens = append(next.Tokens, 9)
		want := answers(t, other, 0, next, request(2, 8, specdec.Sampling{}))

		got := answers(t, warm, 0, next)[0]
		assert.Equal(t, len(next.Tokens)-1, got.reused, "the step in flight ran the answer's last token")
		assert.Equal(t, want[0].logprobs, got.logprobs)
		chunk, err = stays.Take()
		require.NoError(t, err)
		assert.Equal(t, want[1].tokens, chunk.Result.Tokens)
	})
}

// proposals records what a drafter guesses, which shows any fault in the captures that it was given.
type proposals struct {
	draft.Drafter
	nodes []draft.Node
}

func (p *proposals) Propose(ctx context.Context, requests []draft.Request) error {
	err := p.Drafter.Propose(ctx, requests)
	for _, r := range requests {
		p.nodes = append(p.nodes, r.Tree.Nodes...)
	}
	return err
}

func TestCapturesOnTheDeviceGiveTheSameDrafts(t *testing.T) {
	long := request(1, 6, specdec.Sampling{})
	long.Tokens, long.Speculation = slices.Repeat([]int32{7, 90, 33, 4, 150, 8}, 10), specdec.Speculation{Tree: 12}
	wider := long // reuses the prompt, in a pass that captures more layers than the drafter's
	wider.Sampling = specdec.Sampling{Temperature: 0.5, Seed: 1}
	capturing := request(2, 4, specdec.Sampling{})
	capturing.Layers, capturing.Speculation = []int{0, 1, 2}, specdec.Speculation{Block: 4}

	onEachRig(t, func(t *testing.T, r rig) {
		model := openModel(t, r.open(t), fixture.Dir("qwen3"))
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: "../draft/dflash/testdata/zlab", DraftWindow: 40, DraftSink: 3, Lookup: true})
		require.NoError(t, err)
		want, got := &proposals{Drafter: drafter}, &proposals{Drafter: drafter}
		assert.Equal(t,
			answers(t, newDecoder(t, onHost(model), want, specdec.Options{}), 2, long, wider, capturing),
			answers(t, newDecoder(t, model, got, specdec.Options{}), 2, long, wider, capturing))
		require.NotEmpty(t, want.nodes)
		assert.ElementsMatch(t, want.nodes, got.nodes)
	})
}

func TestSteadyRoundsAreGraphsAndReadOnlyTokens(t *testing.T) {
	e := newEmulator(t)
	model := openModel(t, e.open(t), fixture.Dir("qwen3"))
	drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: "../draft/dflash/testdata/zlab"})
	require.NoError(t, err)
	decoder, r := newDecoder(t, model, drafter, specdec.Options{}), request(1, 50, specdec.Sampling{})
	r.Speculation.Block = 4
	_, err = decoder.Start(r)
	require.NoError(t, err)
	var replays int
	for range patience + 4 {
		replays = e.count("Replays")
		e.count("Downloaded")
		require.NoError(t, decoder.Round(t.Context()))
	}
	assert.GreaterOrEqual(t, e.count("Replays")-replays, 4)
	assert.Less(t, e.count("Downloaded"), 64*backend.ElementBytes, "less than one hidden state")
}

func TestADecoderWorksAgainAfterRunningOutOfMemory(t *testing.T) {
	d := newEmulator(t).open(t)
	decoder := newDecoder(t, openModel(t, d, fixture.Dir("qwen3")), nil, specdec.Options{PrefixBytes: -1})
	r := request(1, 3, specdec.Sampling{})
	want := answers(t, decoder, 0, r)

	free, _, err := d.stream.Memory()
	require.NoError(t, err)
	hog, err := d.Alloc(free - 100)
	require.NoError(t, err)
	_, err = decoder.Start(r)
	require.NoError(t, err)
	for round := 0; round < 10 && err == nil; round++ { // The Decoder first tries what it can.
		err = decoder.Round(t.Context())
	}
	require.ErrorIs(t, err, backend.ErrOutOfMemory)
	hog.Free()
	assert.Equal(t, want, answers(t, decoder, 0, r))
}
