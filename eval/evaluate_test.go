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
	"github.com/specdec/specdec/internal/journal"
)

func readFile(tb testing.TB, parts ...string) string {
	text, err := os.ReadFile(filepath.Join(parts...))
	require.NoError(tb, err)
	return string(text)
}

func requireSameOutputs(t *testing.T, want, got string) {
	for _, name := range []string{reportFile, answersFile, "report.csv", "report.html", "report.tex", "categories.csv", "positions.csv"} {
		require.Equal(t, readFile(t, want, name), readFile(t, got, name), name)
	}
}

func TestAnswersAreThoseOfAnEngineGivenTheirSeed(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 4)
	o.Sampling, o.Samples, o.System = specdec.Sampling{Temperature: 1, Seed: 9}, 2, "Be brief."
	evaluate(t, model, o)
	engine, err := specdec.NewEngine(model, nil, specdec.Options{})
	require.NoError(t, err)
	defer engine.Close()

	var order []string
	var history []specdec.Message
	seeds := map[uint64]bool{}
	for _, a := range readAnswers(t, o.Out) {
		if a.Turn == 1 {
			history = []specdec.Message{{Role: "system", Content: "Be brief."}}
		}
		history = append(history, specdec.Message{Role: "user", Content: a.Prompt})
		want, err := engine.Complete(t.Context(), specdec.Request{Messages: history, MaxTokens: 40, Sampling: specdec.Sampling{Temperature: 1, Seed: a.Seed}})
		require.NoError(t, err)
		assert.Equal(t, want.Tokens, a.Tokens)
		assert.Equal(t, want.Text, a.Text)
		assert.Len(t, want.PromptTokens, a.PromptLength)
		history = append(history, specdec.Message{Role: "assistant", Content: a.Text})
		order, seeds[a.Seed] = append(order, fmt.Sprint(a.ID, ".", a.Sample, a.Turn)), true
	}
	assert.Equal(t, "p1.1 1|p1.1 2|p1.2 1|p1.2 2|p2.1 1|p2.2 1|p3.1 1|p3.2 1|p4.1 1|p4.1 2|p4.2 1|p4.2 2", strings.Join(order, "|"))
	assert.Len(t, seeds, len(order))
}

func TestLiveRunFailsOnAChangedToken(t *testing.T) {
	model, target := newParrot(t)
	o := replayOptions(t, 2)
	o.Replay, target.fickle = false, true
	_, err := Evaluate(t.Context(), model, o)
	require.ErrorIs(t, err, ErrMismatch)
	assert.ErrorContains(t, err, "small, prompt p1")
	assert.ErrorContains(t, err, "from token 2 of the answer")
	assert.NoFileExists(t, filepath.Join(o.Out, reportFile))
}

func TestControllerRunIsLabelled(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 2)
	o.Replay, o.Settings = false, []Setting{{Controller: true}}
	report := evaluate(t, model, o)
	assert.True(t, report.Runs[0].Controller)
	assert.Contains(t, report.Notes[0], "do not repeat exactly")
}

func TestAnInterruptedRunResumesToTheSameOutputs(t *testing.T) {
	model, target := newParrot(t)
	whole := replayOptions(t, 9)
	whole.Sampling.Temperature, whole.Batch = 1, 2
	evaluate(t, model, whole)
	allRows := target.rows

	o := whole
	o.Out = t.TempDir()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	o.Progress = func(done, _ int) {
		if done == 5 {
			interrupt()
		}
	}
	_, err := Evaluate(ctx, model, o)
	require.ErrorIs(t, err, context.Canceled)
	_, err = ReadReport(o.Out)
	require.ErrorContains(t, err, "not finished")

	// A kill may also leave half a line.
	results := filepath.Join(o.Out, storeFolder, resultsFile)
	saved := readFile(t, results)
	require.NoError(t, os.WriteFile(results, []byte(saved[:len(saved)-50]), 0o666))
	var progress []int
	o.Progress, *target = func(done, _ int) { progress = append(progress, done) }, parrot{}
	evaluate(t, model, o)
	assert.Equal(t, []int{4, 5, 6, 7, 8, 9}, progress)
	assert.Less(t, target.rows, allRows)
	requireSameOutputs(t, whole.Out, o.Out)
}

// retrained is a drafter with other weights.
type retrained struct{ draft.Drafter }

func (r retrained) Info() draft.Info {
	info := r.Drafter.Info()
	info.Digest = "other"
	return info
}

func TestResumingRefusesAnyChangeAndLosesNothing(t *testing.T) {
	first := replayOptions(t, 3)
	model, _ := newParrot(t)
	evaluate(t, model, first)
	saved := readFile(t, first.Out, storeFolder, resultsFile)
	for want, change := range map[string]func(*Options, *specdec.Model){
		"the model's weights":           func(_ *Options, m *specdec.Model) { m.Digest = "other" },
		"the model's format":            func(_ *Options, m *specdec.Model) { m.Quant = "q4" },
		"weights or options of ngram":   func(o *Options, _ *specdec.Model) { o.Drafters[1] = retrained{lookup()} },
		"also holds the run ngram":      func(o *Options, _ *specdec.Model) { o.Drafters, o.Samples = o.Drafters[:1], 2 },
		"has changed in p3":             func(o *Options, _ *specdec.Model) { o.Suites[0].Prompts[2].Turns[0] += "!" },
		"prompts in small (3, then 2)":  func(o *Options, _ *specdec.Model) { o.Suites[0] = smallSuite(2) },
		"the seed (0, then 1)":          func(o *Options, _ *specdec.Model) { o.Sampling.Seed = 1 },
		"greedy, then greedy, presence": func(o *Options, _ *specdec.Model) { o.Sampling.PresencePenalty = 1 },
		"the most tokens":               func(o *Options, _ *specdec.Model) { o.MaxTokens++ },
		"the stop strings":              func(o *Options, _ *specdec.Model) { o.Stop = []string{"x"} },
		"the system message":            func(o *Options, _ *specdec.Model) { o.System = "Hello." },
		"thinking":                      func(o *Options, _ *specdec.Model) { o.Thinking = true },
		"the mode":                      func(o *Options, _ *specdec.Model) { o.Replay = false },
		"the shard":                     func(o *Options, _ *specdec.Model) { o.Shard = Shard{1, 2} },
	} {
		o := replayOptions(t, 3)
		model, _ := newParrot(t)
		o.Out = first.Out
		change(&o, model)
		_, err := Evaluate(t.Context(), model, o)
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, saved, readFile(t, first.Out, storeFolder, resultsFile))

	model.Name, first.Batch = "moved/parrot", 1
	evaluate(t, model, first)
}

func TestAUsersFilesAreNotOverwritten(t *testing.T) {
	model, _ := newParrot(t)
	for _, name := range []string{"answers.jsonl", "report.csv", "report.html", "report.json", "report.tex", "categories.csv", "trace.jsonl"} {
		o := replayOptions(t, 1)
		o.Out = filepath.Dir(writeFile(t, name, "mine"))
		_, err := Evaluate(t.Context(), model, o)
		require.ErrorContains(t, err, "holds "+name)
		assert.Equal(t, "mine", readFile(t, o.Out, name))
	}
}

func TestAnEmptyShardCanRunAgain(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 1)
	o.Shard = Shard{2, 2}
	assert.Equal(t, evaluate(t, model, o).Runs, evaluate(t, model, o).Runs)
}

func TestTwoRunsCannotShareAFolder(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 1)
	lock, err := journal.Lock(filepath.Join(o.Out, storeFolder))
	require.NoError(t, err)
	defer lock.Close()
	_, err = Evaluate(t.Context(), model, o)
	assert.ErrorContains(t, err, "another run is writing")
}

func TestAPromptLongerThanTheContextIsSkipped(t *testing.T) {
	model, _ := newParrot(t)
	for _, replay := range []bool{false, true} {
		o := replayOptions(t, 4)
		o.Replay = replay
		o.Suites[0].Prompts[0].Turns[0] = strings.Repeat("long ", parrotContext)
		o.Suites[0].Prompts[3].Turns[1] = strings.Repeat("long ", parrotContext)
		report := evaluate(t, model, o)
		require.Len(t, report.Skipped, 2)
		assert.Contains(t, report.Skipped[0].String(), "small, prompt p1: the prompt is too long")
		assert.Contains(t, report.Skipped[1].String(), "prompt p4, turn 2")
		assert.Equal(t, 3, report.Runs[0].Prompts)
		assert.Equal(t, 3, report.Runs[0].Answers)

		o.Out, o.Suites[0].Prompts = t.TempDir(), o.Suites[0].Prompts[:1]
		_, err := Evaluate(t.Context(), model, o)
		assert.ErrorContains(t, err, "every prompt was skipped")
	}
}

func TestBadOptionsAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	model, _ := newParrot(t)
	for want, change := range map[string]func(*Options){
		"there is no suite":    func(o *Options) { o.Suites = nil },
		"there is no drafter":  func(o *Options) { o.Drafters = nil },
		"an ID of its own":     func(o *Options) { o.Suites[0].Prompts[1].ID = "p1" },
		"has no turns":         func(o *Options) { o.Suites[0].Prompts[1].Turns = nil },
		"is not JSON":          func(o *Options) { o.Suites[0].Prompts[1].Source = []byte("{") },
		"count from 1":         func(o *Options) { o.Shard = Shard{0, 2} },
		"cannot be replayed":   func(o *Options) { o.Settings = []Setting{{Controller: true}} },
		"block is -1":          func(o *Options) { o.Settings = []Setting{{Block: -1}} },
		"temperature is -1":    func(o *Options) { o.Sampling.Temperature = -1 },
		"the limit is 128":     func(o *Options) { o.Settings = make([]Setting, 65) },
		"two different":        func(o *Options) { o.Drafters = append(o.Drafters, retrained{lookup()}) },
		"only a replay":        func(o *Options) { o.Replay, o.Record = false, "somewhere" },
		"need the chat templa": func(o *Options) { o.Raw, o.Thinking = true, true },
	} {
		o := replayOptions(t, 2)
		change(&o)
		_, err := Evaluate(t.Context(), model, o)
		assert.ErrorIs(t, err, ErrOptions)
		assert.ErrorContains(t, err, want)
		assert.NoDirExists(t, o.Out)
	}
}

func TestMergedShardsEqualOneRun(t *testing.T) {
	model, _ := newParrot(t)
	whole := replayOptions(t, 3)
	whole.Suites, whole.Sampling.Temperature, whole.Samples = append(whole.Suites, smallSuite(2)), 1, 2
	assert.Equal(t, "small#2", evaluate(t, model, whole).Runs[2].Suite)
	shard := func(index, count int, seed uint64) string {
		o := whole
		o.Out, o.Shard, o.Sampling.Seed = t.TempDir(), Shard{index, count}, seed
		evaluate(t, model, o)
		return o.Out
	}
	for _, count := range []int{2, 6} { // The sixth shard is empty.
		var dirs []string
		for index := count; index > 0; index-- {
			dirs = append(dirs, shard(index, count, 0))
		}
		out := t.TempDir()
		for range 2 {
			_, err := Merge(out, dirs...)
			require.NoError(t, err)
			requireSameOutputs(t, whole.Out, out)
		}
	}

	one, two, unfinished := shard(1, 2, 0), shard(2, 2, 0), shard(2, 2, 0)
	require.NoError(t, os.Truncate(filepath.Join(unfinished, storeFolder, resultsFile), 0))
	for want, dirs := range map[string][]string{
		"missing 1 shard: 2/2":     {one},
		"shard 1/2 is given twice": {one, two, shard(1, 2, 0)},
		"lacks 4 results":          {one, unfinished},
		"the seed":                 {one, shard(2, 2, 1)},
		"the number of shards":     {one, shard(2, 3, 0)},
		"holds no evaluation":      {one, t.TempDir()},
	} {
		out := filepath.Join(t.TempDir(), "out")
		_, err := Merge(out, dirs...)
		assert.ErrorContains(t, err, want)
		assert.NoDirExists(t, out)
	}
	_, err := Merge(one, one, two)
	assert.ErrorContains(t, err, "the shard (1/2, then 1/1)")

	results := filepath.Join(two, storeFolder, resultsFile)
	require.NoError(t, os.WriteFile(results, []byte(strings.Replace(readFile(t, results), `"text":"`, `"text":"new`, 1)), 0o666))
	_, err = Merge(whole.Out, one, two)
	assert.ErrorContains(t, err, "holds other results than the shards do")
}

func TestCompare(t *testing.T) {
	model, _ := newParrot(t)
	run := func(change func(*Options)) string {
		o := replayOptions(t, 12)
		change(&o)
		evaluate(t, model, o)
		return o.Out
	}
	compare := func(before, after string, maxDrop float64) *Comparison {
		c, err := Compare(before, after, maxDrop)
		require.NoError(t, err)
		return c
	}
	base := run(func(*Options) {})
	assert.True(t, compare(base, run(func(o *Options) { slices.Reverse(o.Drafters); o.Replay = false }), 0).Passed)

	worse := run(func(o *Options) { o.Drafters[0] = mimic{right: 2} })
	c := compare(base, worse, 0.02)
	assert.False(t, c.Passed)
	assert.Equal(t, []bool{true, false}, []bool{c.Runs[0].Dropped, c.Runs[1].Dropped})
	assert.Equal(t, "mimic2, block 8", c.Runs[0].NewRun)
	assert.InDelta(t, 3.0/4-1, c.Runs[0].Relative, 0.04)
	assert.Negative(t, c.Runs[0].Interval.High)
	assert.True(t, compare(base, worse, 0.3).Passed)
	assert.True(t, compare(worse, base, 0).Passed)

	c = compare(base, run(func(o *Options) { o.MaxTokens = 39 }), 0.5)
	assert.False(t, c.Passed)
	assert.NotEmpty(t, c.Changed)
	assert.Equal(t, []string{"the most tokens for small (40, then 39)"}, c.Differences)

	c = compare(base, run(func(o *Options) { o.Drafters = o.Drafters[:1] }), 0.5)
	assert.False(t, c.Passed)
	assert.Equal(t, []string{"small: ngram, block 16"}, c.Missing)

	_, err := Compare(base, run(func(o *Options) { o.Suites[0] = smallSuite(11) }), 0.02)
	assert.ErrorContains(t, err, "did not run the prompts")
	require.NoError(t, os.Truncate(filepath.Join(worse, answersFile), 2000))
	_, err = Compare(base, worse, 0.02)
	assert.ErrorContains(t, err, "cut short")
}
