package eval

import (
	"context"
	"encoding/csv"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/journal"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// dieLogits gives tokens 70, 71 and so on those probabilities.
func dieLogits(probabilities []float64) []float32 {
	logits := make([]float32, 80)
	for i := range logits {
		logits[i] = float32(math.Inf(-1))
	}
	for i, p := range probabilities {
		logits[70+i] = float32(math.Log(p))
	}
	return logits
}

// A die is a target whose tokens are independent, so that acceptance can be worked out on paper.
type die struct {
	parrot
	probabilities []float64
}

func (d *die) Forward(_ context.Context, pass target.Pass) (out target.Output, _ error) {
	for range pass.Logits {
		out.Logits = append(out.Logits, dieLogits(d.probabilities)...)
		for range 300 - 80 {
			out.Logits = append(out.Logits, float32(math.Inf(-1)))
		}
	}
	return out, nil
}

// A gambler drafts one token from its own probabilities.
type gambler struct{ logits []float32 }

func (gambler) Info() draft.Info                     { return draft.Info{Name: "gambler", Block: 2} }
func (g gambler) NewSession() (draft.Session, error) { return g, nil }
func (gambler) Commit([]int32, capture.States) error { return nil }
func (gambler) Close()                               {}

func (g gambler) Score(_ context.Context, text []int32, visit func([]float32)) error {
	if len(text) > 1 {
		visit(g.logits)
	}
	return nil
}

func (g gambler) Propose(_ context.Context, requests []draft.Request) error {
	for _, r := range requests {
		token, _ := new(sample.Sampler).Choose(g.logits, sample.Settings{Temperature: r.Noise.Temperature, Seed: r.Noise.Seed}, r.Position+1)
		r.Tree.Add(token, draft.Anchor, float32(math.Exp(float64(g.logits[token]))))
	}
	return nil
}

func readTrace(t *testing.T, dir string) (lines []traceLine) {
	for line, err := range journal.Read[traceLine](filepath.Join(dir, traceFile)) {
		require.NoError(t, err)
		lines = append(lines, line)
	}
	return lines
}

func TestEachRuleAcceptsAsTheoryHasIt(t *testing.T) {
	p, q := []float64{0.5, 0.3, 0.2}, []float64{0.15, 0.45, 0.4}
	model, _ := newParrot(t)
	model.Target = &die{probabilities: p}
	o := Options{Job: smallJob(t, 2), Drafters: []draft.Drafter{gambler{dieLogits(q)}}, Replay: true, Trace: true}
	o.Suites[0].Prompts = o.Suites[0].Prompts[1:]
	o.Sampling.Temperature, o.Samples, o.MaxTokens, o.Settings = 1, 30, 300, []Setting{{Rule: Shared}, {Rule: Argmax}, {Rule: Rejection}}
	runs := evaluate(t, model, o).Runs

	shared, entropy := 0.0, 0.0 // Daliri, Musco and Suresh, "Coupling without Communication", have the first.
	for i := range p {
		sum := 0.0
		for j := range p {
			sum += max(p[j]/p[i], q[j]/q[i])
		}
		shared, entropy = shared+1/sum, entropy-p[i]*math.Log(p[i])
	}
	for i, want := range []float64{shared, 0.3, 0.15 + 0.3 + 0.2} {
		assert.InDelta(t, want, runs[i].AcceptanceRate, 0.02, runs[i].Rule)
	}

	f := runs[1].Failures
	assert.Equal(t, runs[1].AcceptanceLength, f.Ceilings[0].AcceptanceLength, "the best of one is the chain")
	assert.InDelta(t, 1.5, f.Ceilings[1].AcceptanceLength, 0.02)
	assert.InDelta(t, 2, f.Ceilings[2].AcceptanceLength, 0.01)
	assert.Equal(t, Bucket{"1 to 2", runs[1].Drafted, runs[1].Drafted - runs[1].Accepted}, f.ByEntropy[3])
	assert.Equal(t, Calibration{"0.4 to 0.6", runs[1].Drafted, f.Calibration[3].Chance, runs[1].AcceptanceRate}, f.Calibration[3])
	assert.InDelta(t, 0.45, f.Calibration[3].Chance, 1e-6)
	for _, line := range readTrace(t, o.Out) {
		require.InDelta(t, entropy, line.Entropy, 1e-4)
		if line.Corrected {
			require.Equal(t, map[int32]int{71: 1, 72: 2, 70: 3}[line.Token], *line.Rank)
			require.NotEqual(t, line.Token, line.Guesses[0].Token)
		}
	}
}

func TestATraceFollowsTheAnswersAndChangesNoCount(t *testing.T) {
	model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen3"), specdec.Options{Threads: 1})
	require.NoError(t, err)
	defer model.Close()
	o := Options{Job: smallJob(t, 2), Settings: []Setting{{Rule: Argmax}, {Tree: 9}}, Drafters: []draft.Drafter{nil}}
	o.Sampling, o.MaxTokens = specdec.Sampling{Temperature: 3, TopK: 200}, 12
	for _, name := range []string{filepath.Join("..", "draft", "dflash", "testdata", "zlab"), fixture.Dir("qwen3"), specdec.DraftRecycle} {
		drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: name})
		require.NoError(t, err)
		o.Drafters = append(o.Drafters, drafter)
	}
	evaluate(t, model, o)
	want, traces := readAnswers(t, o.Out), []string{}
	for _, o.Replay = range []bool{false, true} {
		o.Out, o.Trace = t.TempDir(), true
		evaluate(t, model, o)
		require.Equal(t, want, readAnswers(t, o.Out))
		traces = append(traces, readFile(t, o.Out, traceFile))
	}
	assert.Equal(t, traces[0], traces[1])

	lines := readTrace(t, o.Out)
	for _, a := range want {
		for _, r := range a.Runs {
			text := a.Tokens[:1:1]
			for i, line := range lines[:len(r.Accepted)] {
				require.Len(t, line.Guesses, r.Drafted[i])
				for _, guess := range line.Guesses {
					if guess.Accepted {
						text = append(text, guess.Token)
					}
				}
				text = append(text, line.Token)
			}
			assert.Equal(t, a.Tokens, text)
			lines = lines[len(r.Accepted):]
		}
	}
	assert.Empty(t, lines)
	assert.Contains(t, readFile(t, o.Out, htmlFile), ` data-g1="guessed &#34;`)
}

// With q equal to p every guess is accepted, which fails if the two are taken at different positions.
func TestRejectionAcceptsAllOfAModelsOwnDraft(t *testing.T) {
	model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen3"), specdec.Options{Threads: 1})
	require.NoError(t, err)
	defer model.Close()
	drafter, err := model.OpenDrafter(t.Context(), specdec.Options{Draft: fixture.Dir("qwen3")})
	require.NoError(t, err)
	o := Options{Job: smallJob(t, 1), Drafters: []draft.Drafter{drafter}, Settings: []Setting{{Block: 5, Rule: Rejection}, {Block: 5, Rule: Argmax}}, Replay: true}
	o.Sampling.Temperature, o.MaxTokens = 2, 21
	runs := evaluate(t, model, o).Runs
	assert.Equal(t, []float64{5, 1}, []float64{runs[0].AcceptanceLength, runs[0].AcceptanceRate})
	assert.Less(t, runs[1].AcceptanceLength, 3.0)
}

func TestKindsOfToken(t *testing.T) {
	a := answer{FinishReason: "stop", Words: map[int32]string{}}
	for i, word := range []string{"A", " pre", "fix", " 4", ").", "\n", "Then", "<end>"} {
		a.Tokens, a.Words[int32(i)] = append(a.Tokens, int32(i)), word
	}
	for i, want := range []string{kindWordStart, kindInWord, kindNumber, kindMark, kindSpace, kindWordStart, kindEnd} {
		assert.Equal(t, want, a.kind(i+1))
	}
}

func TestACategorysDifferenceIsThatOfItsPromptsAlone(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 8)
	report := evaluate(t, model, o)
	alone := replayOptions(t, 8)
	prompts := alone.Suites[0].Prompts
	alone.Suites[0].Prompts = []Prompt{prompts[1], prompts[3], prompts[5], prompts[7]}
	want := evaluate(t, model, alone).Differences[0]
	require.Equal(t, 0, report.best(0))
	assert.Equal(t, &want, report.Runs[1].Categories[1].MinusBest)

	cell := withInterval("%+.2f", want.AcceptanceLength, want.Interval)
	var terminal strings.Builder
	require.NoError(t, report.WriteTable(&terminal))
	assert.Contains(t, terminal.String(), cell)
	assert.Contains(t, readFile(t, o.Out, htmlFile), cell)
	assert.Contains(t, readFile(t, o.Out, texFile), strings.Replace(cell, " [", `$ {\scriptsize$[`, 1))
	for file, rows := range map[string]int{categoriesFile: 2 * 3, positionsFile: 7 + 15} {
		table, err := csv.NewReader(strings.NewReader(readFile(t, o.Out, file))).ReadAll()
		require.NoError(t, err)
		assert.Len(t, table, 1+rows)
	}
}

func TestTeXText(t *testing.T) {
	assert.Equal(t, `\textbackslash{}input\{a\_b\} 5\% \& \$\#\textasciitilde{} {[}-{}-x{]} Caf\'{e} \unichar{数}{6570}`, texText(`\input{a_b} 5% & $#~ [--x] Café 数`))
}

func TestACappedBlockIsNamedAndNotPlotted(t *testing.T) {
	model, _ := newParrot(t)
	o := replayOptions(t, 2)
	o.Drafters, o.Settings, o.Suites[0].Protocol = []draft.Drafter{lookup()}, []Setting{{Block: 16}, {Block: 32}}, SpecBench
	report := evaluate(t, model, o)
	assert.Contains(t, report.Notes, "ngram fills at most 16 rows, so block 32 was capped at 16.")
	assert.Contains(t, report.Notes, "small: the spec-bench protocol allows 1024 tokens an answer, and this run 40.")
	assert.Contains(t, readFile(t, o.Out, htmlFile), "block 32 (capped at 16)")
	assert.NoFileExists(t, filepath.Join(o.Out, report.plotFile(0, "block size")))
}
