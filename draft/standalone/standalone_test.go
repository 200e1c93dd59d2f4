package standalone_test

import (
	"cmp"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/draft/standalone"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/target"
)

func open(t *testing.T, name string, buckets ...int) *specdec.Model {
	model, err := specdec.OpenModel(t.Context(), fixture.Dir(name), specdec.Options{Threads: 1, Buckets: buckets})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func newDrafter(t *testing.T, small target.Target) draft.Drafter {
	d, err := standalone.New(small, small)
	require.NoError(t, err)
	return d
}

func TestContract(t *testing.T) {
	t.Run("dense", func(t *testing.T) { contract.Run(t, newDrafter(t, open(t, "llama").Target), 0) })
	t.Run("hybrid", func(t *testing.T) { contract.Run(t, newDrafter(t, open(t, "qwen35").Target), 0) })
	t.Run("hybrid under reset", func(t *testing.T) {
		model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen35"), specdec.Options{Threads: 1, Rollback: cache.Reset})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, model.Close()) })
		contract.Run(t, newDrafter(t, model.Target), 0)
	})
	t.Run("four rows a pass", func(t *testing.T) { contract.Run(t, newDrafter(t, open(t, "mistral", 4).Target), 0) })
}

// deaf hides the noise from a drafter, which then guesses its argmax.
type deaf struct{ draft.Drafter }

func (d deaf) Propose(ctx context.Context, requests []draft.Request) error {
	for i := range requests {
		requests[i].Noise = draft.Noise{}
	}
	return d.Drafter.Propose(ctx, requests)
}

func generate(t *testing.T, model *specdec.Model, d draft.Drafter, temperature float64) *specdec.Result {
	engine, err := specdec.NewEngine(model, d, specdec.Options{})
	require.NoError(t, err)
	defer engine.Close()
	result, err := engine.Complete(t.Context(), specdec.Request{
		Tokens: []int32{1, 2, 3}, MaxTokens: 200, IgnoreEnd: true,
		Sampling: specdec.Sampling{Temperature: temperature, Seed: 1}, Speculation: specdec.Speculation{Block: 16},
	})
	require.NoError(t, err)
	return result
}

func TestAModelIsAlwaysRightAboutItself(t *testing.T) {
	for _, name := range []string{"llama", "qwen35"} {
		stats := generate(t, open(t, name), newDrafter(t, open(t, name).Target), 0).Stats
		assert.Greater(t, stats.Drafted, stats.Rounds, name)
		assert.Equal(t, stats.Drafted, stats.Accepted, name)
	}
}

func TestSharedNoiseBeatsArgmaxGuesses(t *testing.T) {
	model, d := open(t, "llama"), newDrafter(t, open(t, "llama").Target)
	shared, argmax := generate(t, model, d, 1), generate(t, model, deaf{d}, 1)
	assert.Equal(t, argmax.Tokens, shared.Tokens)
	assert.Greater(t, shared.Stats.Accepted, 2*argmax.Stats.Accepted)
}

// altered is a model with another Info, or sequences that cannot fork, or a pass that fails.
type altered struct {
	target.Target
	vocabulary, context int
	rigid               bool
	passesLeft          *int
}

func (a altered) Info() target.Info {
	info := a.Target.Info()
	info.Vocabulary, info.Context = cmp.Or(a.vocabulary, info.Vocabulary), cmp.Or(a.context, info.Context)
	return info
}

func (a altered) NewSequence() (target.Sequence, error) {
	sequence, err := a.Target.NewSequence()
	if a.rigid {
		return struct{ target.Sequence }{sequence}, err
	}
	return sequence, err
}

func (a altered) Forward(ctx context.Context, pass target.Pass) (target.Output, error) {
	out, err := a.Target.Forward(ctx, pass)
	if a.passesLeft != nil {
		if *a.passesLeft--; *a.passesLeft == -1 {
			return out, errors.New("the device failed")
		}
	}
	return out, err
}

func TestUnfitModelsAreRefused(t *testing.T) {
	small := open(t, "llama").Target
	_, err := standalone.New(small, altered{Target: small, vocabulary: 32000})
	require.ErrorContains(t, err, "tokenizers differ")
	_, err = standalone.New(altered{Target: small, rigid: true}, small)
	require.ErrorContains(t, err, "target.Forker")
}

func TestPaddedVocabulariesFit(t *testing.T) {
	small := open(t, "llama").Target
	text := contract.RandomText(t, 1, 10, nil, 0)
	for _, size := range []int{240, 320} {
		d, err := standalone.New(small, altered{Target: small, vocabulary: size})
		require.NoError(t, err)
		text.Tokens[3] = int32(size - 1)
		r := text.Request(text.Session(t, d, 9), 9)
		r.Guesses, r.Branch = 32, true
		nodes := contract.Propose(t, d, r)
		require.Len(t, nodes, 32)
		for _, node := range nodes {
			assert.Less(t, int(node.Token), size)
		}
	}
}

func TestGuessesEndWithTheSmallModelsContext(t *testing.T) {
	d := newDrafter(t, altered{Target: open(t, "llama").Target, context: 9})
	text := contract.RandomText(t, 1, 10, nil, 0)
	assert.Len(t, contract.Propose(t, d, text.Request(text.Session(t, d, 8), 8)), 1)
	assert.Empty(t, contract.Propose(t, d, text.Request(text.Session(t, d, 9), 9)))
}

func TestAnAnchorThatIsNotCommittedIsTakenBack(t *testing.T) {
	text := contract.RandomText(t, 1, 12, nil, 0)
	for _, name := range []string{"llama", "qwen35"} {
		d := newDrafter(t, open(t, name).Target)
		s := text.Session(t, d, 9)
		for _, n := range []int{9, 11} {
			want := contract.Propose(t, d, text.Request(text.Session(t, d, n), n))
			assert.Equal(t, want, contract.Propose(t, d, text.Request(s, n)), name)
			other := text.Request(s, n)
			other.Anchor += 50
			assert.NotEqual(t, want, contract.Propose(t, d, other), name)
			text.Commit(t, s, n, 11)
		}
	}
}

func TestASessionSurvivesAFailedPass(t *testing.T) {
	text := contract.RandomText(t, 1, 301, nil, 0)
	for passes := range 2 {
		d := newDrafter(t, altered{Target: open(t, "llama").Target, passesLeft: &passes})
		r := text.Request(text.Session(t, d, 300), 300)
		require.ErrorContains(t, d.Propose(t.Context(), []draft.Request{r}), "the device failed")
		assert.Equal(t, contract.Propose(t, d, text.Request(text.Session(t, d, 300), 300)), contract.Propose(t, d, r))
	}
}
