package eval

import (
	"encoding/csv"
	"encoding/json"
	"encoding/xml"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
)

func TestUsersTextStaysText(t *testing.T) {
	const attack = `=1+1"></span><script>alert(1)</script>` + "\x1b[2J"
	model, _ := newParrot(t)
	model.Name = attack
	o := replayOptions(t, 2)
	suite := &o.Suites[0]
	suite.Name, suite.Prompts[0].ID, suite.Prompts[0].Category, suite.Prompts[0].Turns[0] = "="+"../"+attack, attack, attack, attack
	report := evaluate(t, model, o)

	page := readFile(t, o.Out, "report.html")
	assert.NotContains(t, page, "<script")
	assert.Contains(t, page, "&lt;script&gt;")
	assert.NotRegexp(t, `\b(src|href)="[^#]|url\(|ZgotmplZ`, page, "the page stands alone")

	table, err := csv.NewReader(strings.NewReader(readFile(t, o.Out, "report.csv"))).ReadAll()
	require.NoError(t, err)
	assert.Equal(t, "'"+suite.Name, table[1][0])

	var terminal strings.Builder
	require.NoError(t, report.WriteTable(&terminal))
	assert.NotContains(t, terminal.String(), "\x1b")

	plots, err := filepath.Glob(filepath.Join(o.Out, "*.svg"))
	require.NoError(t, err)
	assert.Len(t, plots, 2, "one block size makes no plot")
	for _, plot := range plots {
		for decoder := xml.NewDecoder(strings.NewReader(readFile(t, plot))); err == nil; {
			_, err = decoder.Token()
		}
		require.ErrorIs(t, err, io.EOF)
		err = nil
	}
}

func TestAnswersAreColouredForEachRun(t *testing.T) {
	a := answer{
		Tokens: make([]int32, 6), Pieces: []string{"a", "<b>", "c", "d", "&", "f"},
		Runs: []rounds{
			{Setting: Setting{Block: 4}, Accepted: []int{1, 2}, Drafted: []int{3, 2}},
			{Setting: Setting{Block: 4, Tree: 9}, Accepted: []int{3, 0}, Drafted: []int{8, 8}},
		},
	}
	assert.Equal(t, `<span class="first">a</span>&lt;b&gt;<span class="c0">c</span>d<span class="t1">&amp;</span><span class="t0 c1">f</span>`,
		string(a.coloured()))
}

// assertKeeps checks that a JSON text has every member of an earlier one, with the same value.
func assertKeeps(t *testing.T, earlier, now string) {
	var trim func(want, got any)
	trim = func(want, got any) {
		switch got := got.(type) {
		case map[string]any:
			for name, value := range got {
				if kept, ok := want.(map[string]any)[name]; ok {
					trim(kept, value)
				} else {
					delete(got, name)
				}
			}
		case []any:
			for i := range min(len(got), len(want.([]any))) {
				trim(want.([]any)[i], got[i])
			}
		}
	}
	var want, got any
	require.NoError(t, errors.Join(json.Unmarshal([]byte(earlier), &want), json.Unmarshal([]byte(now), &got)))
	trim(want, got)
	assert.Equal(t, want, got)
}

var writeSamples = flag.String("samples", "", "write samples of the stored formats to this new folder")

// The samples are never rewritten: a new version of a format gets a folder beside v1.
func TestSamplesOfVersion1StillServe(t *testing.T) {
	dir := *writeSamples
	if dir == "" {
		dir = t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", "v1"))))
	}
	model, target := newParrot(t)
	o := replayOptions(t, 2)
	o.MaxTokens, o.Sampling.Temperature, o.Sampling.Seed = 12, 1, 7
	captured := CaptureOptions{Job: o.Job, Layers: []int{1}, Answers: GeneratedAnswers}
	captured.Out, o.Out, o.Record = filepath.Join(dir, "capture"), filepath.Join(dir, "evaluation"), filepath.Join(dir, "record")
	if *writeSamples != "" {
		evaluate(t, model, o)
		_, err := Capture(t.Context(), model, captured)
		require.NoError(t, err)
		return
	}

	sample := filepath.Join("testdata", "v1", "evaluation")
	_, err := ReadReport(sample)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(o.Out, texFile), []byte("mine"), 0o666))
	want := evaluate(t, model, o)
	assert.Equal(t, "mine", readFile(t, o.Out, "earlier-"+texFile))
	assertKeeps(t, readFile(t, sample, reportFile), readFile(t, o.Out, reportFile))
	assert.Equal(t, readAnswers(t, sample), readAnswers(t, o.Out))
	for _, record := range []string{o.Record, captured.Out} {
		o.Out, o.Record = t.TempDir(), record
		assert.Equal(t, want.Runs, evaluate(t, model, o).Runs, record)
	}
	_, err = Capture(t.Context(), model, captured)
	require.NoError(t, err)
	assert.Zero(t, target.passes)

	comparison, err := Compare(sample, o.Out, 0)
	require.NoError(t, err)
	assert.True(t, comparison.Passed)
}

func TestSamplesOfVersion2StillServe(t *testing.T) {
	dir, sample := *writeSamples, filepath.Join("testdata", "v2")
	if dir == "" {
		dir = t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(sample)))
	}
	model, target := newParrot(t)
	o := replayOptions(t, 1)
	o.MaxTokens, o.Temperatures, o.Trace, o.Settings = 6, []float64{0, 1}, true, []Setting{{Block: 3, Rule: Argmax}}
	captured := CaptureOptions{Job: o.Job, Layers: []int{1}, Answers: GeneratedAnswers, BF16: true, LossMask: true}
	captured.Out, o.Out = filepath.Join(dir, "capture"), filepath.Join(dir, "evaluation")
	_, err := Capture(t.Context(), model, captured)
	require.NoError(t, err)
	want := evaluate(t, model, o)
	if *writeSamples != "" {
		return
	}
	assert.Zero(t, target.passes)
	assertKeeps(t, readFile(t, sample, "evaluation", reportFile), readFile(t, o.Out, reportFile))
	assert.Equal(t, readTrace(t, filepath.Join(sample, "evaluation")), readTrace(t, o.Out))
	e := readEntries(t, captured.Out)[0]
	tokens, _, err := capture.ReadFile(filepath.Join(captured.Out, e.File))
	require.NoError(t, err)
	assert.Equal(t, e.Tokens, tokens)

	o.Job, _, err = RecordedJob(filepath.Join(sample, "capture"))
	require.NoError(t, err)
	o.Out, o.Record = t.TempDir(), captured.Out
	assert.Equal(t, want.Runs, evaluate(t, model, o).Runs)
}

func TestOtherVersionsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"version":2}`: "use a newer specdec", `{"runs":[]}`: "has no version", `{"version":1}`: "damaged", `{"vers`: "damaged",
	} {
		_, err := ReadReport(filepath.Dir(writeFile(t, reportFile, text)))
		assert.ErrorContains(t, err, want)
	}
	_, err := ReadReport(t.TempDir())
	assert.ErrorIs(t, err, os.ErrNotExist)
}
