package eval

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/known"
)

func TestASweepHasTheRunsOfEachTemperatureAlone(t *testing.T) {
	model, _ := newParrot(t)
	swept := replayOptions(t, 4)
	swept.Temperatures = []float64{0, 1.5}
	runs := evaluate(t, model, swept).Runs
	require.Len(t, runs, 4)
	for i, temperature := range swept.Temperatures {
		o := replayOptions(t, 4)
		o.Sampling.Temperature = temperature
		for n, run := range evaluate(t, model, o).Runs {
			assert.Equal(t, []any{run.Temperature, run.Histogram, run.Interval}, []any{temperature, runs[2*i+n].Histogram, runs[2*i+n].Interval})
		}
		comparison, err := Compare(o.Out, swept.Out, 0)
		require.NoError(t, err)
		assert.True(t, comparison.Passed)
	}
}

func TestAGrownEvaluationEqualsAFreshOne(t *testing.T) {
	model, target := newParrot(t)
	o := replayOptions(t, 6)
	o.Drafters, o.Suites[0].Prompts = o.Drafters[1:], slices.Delete(o.Suites[0].Prompts, 1, 4)
	evaluate(t, model, o)
	for i, grow := range []func(){
		func() { o.Suites[0] = smallSuite(6) },
		func() { o.Drafters = slices.Insert(o.Drafters, 0, draft.Drafter(mimic{layer: 1, right: 3})) },
		func() { o.Settings = []Setting{{Block: 3}, {}} },
		func() { o.Temperatures = []float64{1, 0} },
		func() { o.Trace = true },
		func() { o.Samples, o.Suites = 2, append(o.Suites, smallSuite(1)) },
	} {
		grow()
		*target = parrot{}
		evaluate(t, model, o)
		grown, fresh := target.passes, o
		fresh.Out, fresh.Batch, *target = t.TempDir(), 1, parrot{}
		evaluate(t, model, fresh)
		requireSameOutputs(t, fresh.Out, o.Out)
		if i == 1 || i == 2 {
			assert.Equal(t, len(readAnswers(t, o.Out)), grown, "a saved answer needs only a prefill")
		}
		plots := func(dir string) int { found, _ := filepath.Glob(filepath.Join(dir, "*.svg")); return len(found) }
		assert.Equal(t, plots(fresh.Out), plots(o.Out))
	}
}

func TestRunsThatAreNotGivenAgainStayInTheReport(t *testing.T) {
	model, _ := newParrot(t)
	for _, replay := range []bool{false, true} {
		both := replayOptions(t, 4)
		both.Replay = replay
		evaluate(t, model, both)

		o := both
		o.Out, o.Drafters, o.Command = t.TempDir(), both.Drafters[:1], "first"
		first := evaluate(t, model, o).Runs[0]
		ctx, interrupt := context.WithCancel(t.Context())
		o.Drafters, o.Command, o.Progress = both.Drafters[1:], "second", func(done, _ int) {
			if done == 2 {
				interrupt()
			}
		}
		_, err := Evaluate(ctx, model, o)
		require.ErrorIs(t, err, context.Canceled)
		o.Progress = nil
		report := evaluate(t, model, o)
		assert.Equal(t, readAnswers(t, both.Out), readAnswers(t, o.Out))
		assert.Equal(t, first.Timing, report.Runs[0].Timing, "it is not timed again")
		assert.Equal(t, "second", report.setup.Command)
		assert.Contains(t, report.setup.Earlier[0], "first")
	}
}

func TestATemperatureThatIsNotGivenAgainStaysInTheReport(t *testing.T) {
	model, _ := newParrot(t)
	both, o := replayOptions(t, 2), replayOptions(t, 2)
	both.Temperatures = []float64{0, 1}
	evaluate(t, model, both)
	for _, o.Sampling.Temperature = range both.Temperatures {
		evaluate(t, model, o)
	}
	requireSameOutputs(t, both.Out, o.Out)
	o.Settings = []Setting{{Block: 2}}
	_, err := Evaluate(t.Context(), model, o)
	assert.ErrorContains(t, err, "also holds the suite small at temperature 0")
}

func TestAKillWhileGrowingLosesNothing(t *testing.T) {
	model, target := newParrot(t)
	small, large := replayOptions(t, 2), replayOptions(t, 3)
	evaluate(t, model, small)
	want := evaluate(t, model, large)
	stage := func(name string) {
		require.NoError(t, os.WriteFile(filepath.Join(small.Out, storeFolder, name+nextSuffix), []byte(readFile(t, large.Out, storeFolder, name)), 0o666))
	}
	*target = parrot{}
	stage(resultsFile)
	assert.Equal(t, 2, evaluate(t, model, small).Runs[0].Prompts)
	stage(resultsFile)
	stage(setupFile)
	large.Out = small.Out
	assert.Equal(t, want.Runs, evaluate(t, model, large).Runs)
	assert.Zero(t, target.passes)
}

func TestAShardDoesNotGrowIntoAnother(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 3)
	o.Shard, o.Temperatures = Shard{1, 2}, []float64{0, 1}
	evaluate(t, model, o)
	o.Suites[0] = smallSuite(4)
	_, err := Evaluate(t.Context(), model, o)
	assert.ErrorContains(t, err, "would move to other shards")
}

func TestAnEvaluationOfVersion1Grows(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 4)
	o.MaxTokens, o.Sampling.Temperature, o.Sampling.Seed, o.Settings = 12, 1, 7, []Setting{{}, {Tree: 5}}
	fresh := o.Out
	evaluate(t, model, o)
	o.Out = t.TempDir()
	require.NoError(t, os.CopyFS(o.Out, os.DirFS(filepath.Join("testdata", "v1", "evaluation"))))
	var first int
	o.Note = func(message string) { _, _ = fmt.Sscanf(message, "growing: %d of", &first) }
	evaluate(t, model, o)
	assert.Equal(t, 2, first)
	requireSameOutputs(t, fresh, o.Out)
}

func TestARefusalSaysHowToReadASuiteAsBefore(t *testing.T) {
	const row = `{"instruction":"A","context":"B","system":"S"}`
	model, _ := newParrot(t)
	o := replayOptions(t, 1)
	o.Suites[0] = parse(t, "s.jsonl", row, SuiteOptions{Field: "instruction"})
	evaluate(t, model, o)
	before := o.Out
	o.Suites[0] = parse(t, "s.jsonl", row, SuiteOptions{})
	_, err := Evaluate(t.Context(), model, o)
	require.ErrorContains(t, err, "--field instruction takes that alone")
	o.Out = t.TempDir()
	evaluate(t, model, o)
	_, err = Compare(before, o.Out, 0)
	require.ErrorContains(t, err, "--field instruction takes that alone")
}

func TestAnyChangedWeightIsNoticed(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(fixture.Dir("qwen3"))))
	open := func() *specdec.Model {
		model, err := specdec.OpenModel(t.Context(), dir, specdec.Options{Threads: 1})
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, model.Close()) })
		return model
	}
	before, o := open(), Options{Job: smallJob(t, 1), Drafters: []draft.Drafter{lookup()}, Replay: true, Record: t.TempDir()}
	o.MaxTokens = 4
	assert.Equal(t, "BF16", evaluate(t, before, o).setup.Model.Weights)

	weights := []byte(readFile(t, before.Files[0]))
	weights[8+binary.LittleEndian.Uint64(weights)+2000] ^= 1
	require.NoError(t, os.WriteFile(before.Files[0]+".new", weights, 0o666))
	require.NoError(t, os.Rename(before.Files[0]+".new", before.Files[0]))
	after := open()
	require.Equal(t, before.Digest, after.Digest, "the samples miss it")
	for _, o.Out = range []string{o.Out, t.TempDir()} {
		_, err := Evaluate(t.Context(), after, o)
		assert.ErrorContains(t, err, "differs in the model's weights")
	}
}

func TestTheDateIsPinned(t *testing.T) {
	model, _ := newParrot(t)
	var err error
	model.Tokenizer, err = specdec.OpenTokenizer(t.Context(), fixture.Dir("llama"), specdec.Options{
		ChatTemplate: `{{ strftime_now("%d %B %Y") }}{% for m in messages %}{{ m.content }}{% endfor %}`,
	})
	require.NoError(t, err)
	o := replayOptions(t, 1)
	assert.Equal(t, "2024-07-26", evaluate(t, model, o).setup.Template.Date)
	o.Date = time.Now().UTC().AddDate(0, 0, -40)
	day := o.Date.Format(time.DateOnly)
	_, err = Evaluate(t.Context(), model, o)
	require.ErrorContains(t, err, "the date that the template prints (2024-07-26, then "+day)

	o.Out = t.TempDir()
	evaluate(t, model, o)
	o.Date = time.Time{}
	assert.Equal(t, day, evaluate(t, model, o).setup.Template.Date)

	// The first release noted no date.
	path := filepath.Join(o.Out, storeFolder, setupFile)
	require.NoError(t, os.WriteFile(path, []byte(strings.Replace(readFile(t, path), `"date": "`+day+`",`, "", 1)), 0o666))
	assert.Equal(t, day, evaluate(t, model, o).setup.Template.Date)
}

func TestARefusalShowsWhereLongValuesDiffer(t *testing.T) {
	var found changes
	long := strings.Repeat("Be kind. ", 30)
	found.add("the system message", long+"Be brief."+long, long+"Be thorough."+long)
	found.list("the runs", []string{long, "a"}, []string{long, "b"})
	assert.Regexp(t, `Be brief.* then .*Be thorough`, found[0])
	assert.Equal(t, "the runs (only the first has a, and only the second has b)", found[1])
}

// renamed is a drafter under another name.
type renamed struct {
	draft.Drafter
	name string
}

func (r renamed) Info() draft.Info {
	info := r.Drafter.Info()
	info.Name = r.name
	return info
}

func TestARefusalSaysWhereTheFirstBundledDrafterIs(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 4)
	today := o.Drafters[0]
	first := renamed{today, known.FirstBundledDrafter}
	o.Drafters = []draft.Drafter{first}
	evaluate(t, model, o)
	o.Drafters, o.Samples = []draft.Drafter{today}, 2
	_, err := Evaluate(t.Context(), model, o)
	require.ErrorContains(t, err, "no longer bundled")
	o.Drafters = append(o.Drafters, first)
	assert.Len(t, evaluate(t, model, o).Runs, 2)
}
