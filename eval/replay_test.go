package eval

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/journal"
)

func requireReplayEqualsLive(t *testing.T, model *specdec.Model, options Options) *Report {
	options.Replay, options.Out = false, t.TempDir()
	evaluate(t, model, options)
	live := readAnswers(t, options.Out)
	options.Replay, options.Out = true, t.TempDir()
	report := evaluate(t, model, options)
	require.NotEmpty(t, live)
	require.Equal(t, live, readAnswers(t, options.Out))
	return report
}

func TestReplayGivesTheLiveCountsForEveryKindOfDrafter(t *testing.T) {
	block := func(name string) string { return filepath.Join("..", "draft", "dflash", "testdata", name) }
	model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen3"), specdec.Options{Threads: 1})
	require.NoError(t, err)
	defer model.Close()
	hybrid, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen35"), specdec.Options{Threads: 1})
	require.NoError(t, err)
	defer hybrid.Close()
	for name, options := range map[string]specdec.Options{
		"eagle3":           {Draft: "../draft/stepwise/testdata/deepspec"},
		"mtp":              {Draft: "../draft/stepwise/testdata/mtp"},
		"lookup":           {Draft: specdec.DraftLookup},
		"standalone":       {Draft: fixture.Dir("qwen3")},
		"dflash":           {Draft: block("zlab")},
		"dflash, windowed": {Draft: block("zlab"), DraftWindow: 9, DraftSink: 2},
		"dflash, lookup":   {Draft: block("zlab"), Lookup: true},
		"dflash2":          {Draft: block("zlab-dflash2")},
		"dspark":           {Draft: block("deepspec-dspark")},
	} {
		model := model
		if name == "mtp" {
			model = hybrid
		}
		drafter, err := model.OpenDrafter(t.Context(), options)
		require.NoError(t, err)
		for _, sampling := range []specdec.Sampling{{}, {Temperature: 6, TopK: 250, Seed: 2}} {
			t.Run(fmt.Sprint(name, " at ", sampling.Temperature), func(t *testing.T) {
				o := Options{Job: smallJob(t, 2), Drafters: []draft.Drafter{drafter}, Settings: []Setting{{Block: 3}, {}, {Block: 2, Tree: 48}, {Tree: 12}}}
				o.Sampling, o.MaxTokens = sampling, 24
				report := requireReplayEqualsLive(t, model, o)
				accepted := 0
				for _, run := range report.Runs {
					assert.Positive(t, run.Drafted)
					accepted += run.Accepted
				}
				if name != "lookup" {
					assert.Positive(t, accepted, "equal counts of zero would prove little")
				}
			})
		}
	}
}

func TestReplayGivesTheLiveCountsHoweverAnAnswerEnds(t *testing.T) {
	model, _ := newParrot(t)
	stop := model.Tokenizer.Decode([]int32{70, 73})
	long := smallSuite(2)
	long.Prompts[0].Turns[0] = string(slices.Repeat([]byte("z"), parrotContext-40))
	for name, change := range map[string]func(*Options){
		"end token":     func(o *Options) { o.MaxTokens = 200 },
		"one token":     func(o *Options) { o.MaxTokens = 1 },
		"stop string":   func(o *Options) { o.Stop = []string{stop} },
		"full context":  func(o *Options) { o.Suites, o.Raw, o.MaxTokens = []Suite{long}, true, 999 },
		"penalties":     func(o *Options) { o.Sampling = specdec.Sampling{Temperature: 1, TopP: 0.9, FrequencyPenalty: 1} },
		"many samples":  func(o *Options) { o.Sampling.Temperature, o.Samples, o.Batch = 1, 3, 2 },
		"system, plain": func(o *Options) { o.System, o.Drafters = "Be brief.", append(o.Drafters, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			o := replayOptions(t, 6)
			o.Drafters, o.Settings = append(o.Drafters, mimic{layer: 2, right: 99, tiring: true}), []Setting{{Block: 2}, {}, {Tree: 9}}
			change(&o)
			requireReplayEqualsLive(t, model, o)
		})
	}
}

// A counter counts a drafter's sessions, and the proposals that follow a change of position.
type counter struct {
	draft.Drafter
	sessions, moves, position int
}

func (c *counter) NewSession() (draft.Session, error) {
	c.sessions++
	return c.Drafter.NewSession()
}

func (c *counter) Propose(ctx context.Context, requests []draft.Request) error {
	if requests[0].Position != c.position {
		c.moves, c.position = c.moves+1, requests[0].Position
	}
	return c.Drafter.Propose(ctx, requests)
}

func TestSweepRunsTheTargetOnceAndVisitsEachPositionOnce(t *testing.T) {
	model, target := newParrot(t)
	counted := &counter{Drafter: ngram.New(ngram.Options{})}
	o := replayOptions(t, 8)
	o.Drafters, o.Settings = []draft.Drafter{counted, mimic{layer: 1}}, []Setting{{Block: 2}, {Block: 4}, {}, {Tree: 32}}
	run := evaluate(t, model, o).Runs[0]

	rows := 0
	for _, a := range readAnswers(t, o.Out) {
		rows += a.PromptLength + len(a.Tokens) - 1
	}
	assert.Equal(t, rows, target.rows)
	assert.Less(t, target.passes, run.Tokens/2, "answers share passes")
	assert.Equal(t, run.Answers, counted.sessions)
	assert.Less(t, counted.moves, run.Tokens)
	assert.NoDirExists(t, filepath.Join(o.Out, storeFolder, "record"))
}

func TestAKeptRecordSparesTheTarget(t *testing.T) {
	model, target := newParrot(t)
	o := replayOptions(t, 4)
	o.Record = t.TempDir()
	first := evaluate(t, model, o)
	again := func() *Report {
		o.Out, *target = t.TempDir(), parrot{}
		return evaluate(t, model, o)
	}

	assert.Equal(t, first.Runs, again().Runs)
	assert.Zero(t, target.passes)

	require.NoError(t, os.Remove(filepath.Join(o.Record, readEntries(t, o.Record)[0].File)))
	assert.Equal(t, first.Runs, again().Runs)
	assert.Equal(t, 1, target.passes, "one prefill replaces a lost file")

	o.Drafters[0] = mimic{layer: 2, right: 3}
	assert.Equal(t, first.Runs, again().Runs)
	assert.Equal(t, first.Runs[0].Answers, target.passes, "a prefill each makes the layer that the record lacks")

	o.Suites = []Suite{smallSuite(5)}
	answers := again().Runs[0].Answers
	assert.Len(t, readEntries(t, o.Record), answers, "a new prompt joins the record")

	o.Out, model.Digest = t.TempDir(), "retrained"
	_, err := Evaluate(t.Context(), model, o)
	assert.ErrorContains(t, err, "the model's weights (parrot-1, then retrained)")
}

func TestACaptureServesAsARecordAndStaysAsItIs(t *testing.T) {
	model, target := newParrot(t)
	captured := CaptureOptions{Job: smallJob(t, 3), Layers: []int{2, 1}, Answers: GeneratedAnswers}
	_, err := Capture(t.Context(), model, captured)
	require.NoError(t, err)
	o := replayOptions(t, 3)
	want := evaluate(t, model, o)

	o.Out, o.Record, *target = t.TempDir(), captured.Out, parrot{}
	assert.Equal(t, want.Runs, evaluate(t, model, o).Runs)
	assert.Zero(t, target.passes)

	o.Out, o.MaxTokens = t.TempDir(), 41
	_, err = Evaluate(t.Context(), model, o)
	assert.ErrorContains(t, err, "has no answer to small, prompt p1 with these options; it has 3 prompts of small (greedy, up to 40 tokens)")
}

func writeGuesses(t *testing.T, record string, guess func(text []int32, anchor int) any) *Guesses {
	path := filepath.Join(t.TempDir(), "guesses.jsonl")
	file, err := os.Create(path)
	require.NoError(t, err)
	defer file.Close()
	for _, e := range readEntries(t, record) {
		var guesses []any
		for anchor := e.PromptLength; anchor < len(e.Tokens); anchor++ {
			guesses = append(guesses, guess(e.Tokens, anchor))
		}
		require.NoError(t, journal.NewEncoder(file).Encode(map[string]any{"token_ids": e.Tokens, "guesses": guesses}))
	}
	guesses, err := OpenGuesses(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, guesses.Close()) })
	return guesses
}

func TestGuessesScoreAsTheDrafterThatMadeThem(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 5)
	o.Record, o.Drafters = t.TempDir(), []draft.Drafter{mimic{right: 2}}
	want := evaluate(t, model, o).Runs[0]
	ahead := func(text []int32, anchor int) (int32, int32) {
		first := parrotNext(text[anchor], anchor)
		return first, parrotNext(first, anchor+1)
	}
	chain := writeGuesses(t, o.Record, func(text []int32, anchor int) any {
		first, second := ahead(text, anchor)
		return []int32{first, second, 1, 1, 1, 1, 1}
	})
	tree := writeGuesses(t, o.Record, func(text []int32, anchor int) any {
		first, second := ahead(text, anchor)
		return guessTree{Tokens: []int32{1, first, second}, Parents: []int{-1, -1, 1}}
	})

	o.Out, o.Drafters, o.Settings = t.TempDir(), []draft.Drafter{chain, tree}, []Setting{{}, {Tree: 4}}
	runs := evaluate(t, model, o).Runs
	want.Draft = chain.Info().Name
	assert.Equal(t, want, runs[0])
	assert.Zero(t, runs[2].Accepted, "a chain takes the tree's first branch, which is wrong")
	assert.Equal(t, want.Accepted, runs[3].Accepted)

	o.Out, o.Settings = t.TempDir(), nil
	assert.Equal(t, runs[3].Histogram, evaluate(t, model, o).Runs[1].Histogram, "by default a file's trees are scored whole")
	o.Out, o.Settings = t.TempDir(), []Setting{{Block: 2}}
	assert.Contains(t, strings.Join(evaluate(t, model, o).Notes, ""), "holds trees, but without --tree")

	stray := o
	stray.Drafters = []draft.Drafter{writeGuesses(t, o.Record, func([]int32, int) any { return []int32{1000000} })}
	_, err := Evaluate(t.Context(), model, stray)
	assert.ErrorContains(t, err, "line 1 guesses token 1000000, outside the model's vocabulary of 300")

	o.Out, o.Record, o.MaxTokens = t.TempDir(), "", 3
	_, err = Evaluate(t.Context(), model, o)
	assert.ErrorContains(t, err, "has no line with this text's token_ids")
	o.Replay = false
	_, err = Evaluate(t.Context(), model, o)
	assert.ErrorIs(t, err, ErrOptions)
}

func TestBadGuessesAreNamedByLine(t *testing.T) {
	for line, want := range map[string]string{
		`{"token_ids":[1],"guesses":[[1.5]]}`:                           "must be a list of token ids",
		`{"token_ids":[1],"guesses":[7]}`:                               "must be a list of token ids",
		`{"token_ids":[1],"guesses":[{"tokens":[1],"parents":[0]}]}`:    "neither -1 nor an earlier guess",
		`{"token_ids":[1],"guesses":[{"tokens":[1,2],"parents":[-1]}]}`: `as many "parents"`,
		`{"token_ids":[1],"guesses":[[5,-100]]}`:                        "with no padding",
		`{"guesses":[]}`:                                                `it needs "token_ids"`,
		`{"version":2,"token_ids":[1],"guesses":[]}`:                    "use a newer specdec",
	} {
		_, err := OpenGuesses(writeFile(t, "guesses.jsonl", "\n"+line+"\n"))
		assert.ErrorContains(t, err, "guesses.jsonl: line 2")
		assert.ErrorContains(t, err, want)
	}
}

func FuzzGuesses(f *testing.F) {
	f.Add(`[1,2]`)
	f.Add(`{"tokens":[1,2,3],"parents":[-1,0,0]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var tree guessTree
		if tree.UnmarshalJSON([]byte(text)) == nil {
			require.Len(t, tree.Parents, len(tree.Tokens))
			require.LessOrEqual(t, tree.depth(), len(tree.Tokens))
		}
	})
}
