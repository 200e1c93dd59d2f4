package eval

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"html"
	"html/template"
	"io"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/specdec/specdec"
)

//go:embed report.html.tmpl
var pageTemplate string

// A page is what report.html shows. It has no script: style rules colour the answers for the chosen run.
type page struct {
	Model           string
	Facts, Commands [][2]string
	Traced          bool
	Notes           []string
	Skipped         []Skip
	Variants        []string
	Chosen          int
	Suites          []suitePage
}

type suitePage struct {
	Name, Caption, Verdict        string
	BestRow                       int // from 1, and 0 for none
	Acceptance, Speed, Categories table
	Failures, Details             []detail
	Plots                         []template.HTML
	Answers                       iter.Seq[answerView]
}

type answerView struct {
	Name, Category, Prompt, Opening, Finish string
	Looping                                 bool
	Tokens                                  int
	Lengths                                 []string // by variant
	Text                                    template.HTML
}

func (r *Report) writeHTML(w io.Writer, s *store, plots []suitePlot) error {
	layout, err := template.New("report").Funcs(template.FuncMap{"parts": pageParts}).Parse(pageTemplate)
	if err != nil {
		return err
	}
	p := page{Model: r.setup.Model.Name, Facts: r.setup.facts(), Commands: r.setup.commands(), Traced: r.setup.Trace, Notes: r.Notes, Skipped: r.Skipped, Chosen: r.best(0)}
	for _, v := range r.setup.Variants {
		p.Variants = append(p.Variants, v.title())
	}
	var unread error
	for suite := range r.setup.Suites {
		p.Suites = append(p.Suites, r.suitePage(suite))
		p.Suites[suite].Answers = answerViews(s.results(suite, &unread))
	}
	for _, plot := range plots {
		// The plot library escapes the text that it draws.
		inline := plot.svg[bytes.Index(plot.svg, []byte("<svg")):]
		p.Suites[plot.suite].Plots = append(p.Suites[plot.suite].Plots, template.HTML(inline))
	}
	err = layout.Execute(w, p)
	return errors.Join(err, unread)
}

// pageParts cuts a table that would be wider than the page.
func pageParts(t table) []table { return t.split(16, max(len(t.Rows), 1)) }

func (r *Report) suitePage(suite int) suitePage {
	info := r.setup.Suites[suite]
	runs, first := r.suiteRuns(suite)
	p := suitePage{Name: r.setup.title(suite)}
	p.Caption = fmt.Sprintf("%s; up to %d tokens each; suite hash %.12s", r.suiteCaption(suite), info.MaxTokens, info.Hash)
	if runs[0].Answers == 0 {
		return p
	}
	p.Acceptance = r.acceptanceTable(suite)
	if r.timed() {
		p.Speed = r.speedTable(suite)
	}
	p.Categories, p.Failures, p.Details = r.categoryTable(suite, math.MaxInt), r.failureTables(suite), r.details(suite)
	if len(runs) > 1 {
		p.BestRow, p.Verdict = r.best(suite)-first+1, r.verdict(suite)
	}
	return p
}

// verdict says which run accepts most, whether its lead is beyond noise, and which run is fastest.
func (r *Report) verdict(suite int) string {
	runs, first := r.suiteRuns(suite)
	best := r.best(suite)
	var rivals []string
	for i, run := range runs {
		if first+i != best && !r.gap(best, first+i).Interval.excludesZero() {
			rivals = append(rivals, run.label())
		}
	}
	verdict := fmt.Sprintf("Longest pooled acceptance: %s (%.2f). ", r.Runs[best].label(), r.Runs[best].AcceptanceLength)
	if len(rivals) == 0 {
		verdict += "Its lead over each other run is more than the choice of prompts explains."
	} else {
		verdict += fmt.Sprintf("These prompts cannot tell it from: %s.", strings.Join(rivals, "; "))
	}
	if r.timed() {
		fastest := slices.MaxFunc(runs, func(a, b Run) int { return cmp.Compare(a.Speedup, b.Speedup) })
		verdict += fmt.Sprintf("\nFastest: %s (%.2f times plain decoding).", fastest.label(), fastest.Speedup)
	}
	return verdict
}

func (r *Report) details(suite int) []detail {
	runs, _ := r.suiteRuns(suite)
	var conditional, histogram []column
	longest := slices.MaxFunc(runs, func(a, b Run) int { return len(a.Histogram) - len(b.Histogram) })
	for i := range longest.Conditional {
		conditional = append(conditional, listed(fmt.Sprint(i+1), "%.2f", i, func(run Run) []float64 { return run.Conditional[:run.positions()] }))
	}
	for i := range longest.Histogram {
		histogram = append(histogram, listed(fmt.Sprint(i), "%d", i, func(run Run) []int { return run.Histogram[:run.positions()+1] }))
	}
	return r.filledTables(suite, []topic{
		{"Acceptance by position, given that the guess before was accepted", conditional},
		{"Rounds by the number of guesses accepted", histogram},
		{"Other tools' definitions", []column{
			figure("length in rounds with a draft (vLLM)", "%.2f", func(run Run) float64 { return run.WithDraft }),
			figure("tokens/rounds (SGLang)", "%.2f", func(run Run) float64 { return run.TokensPerRound }),
			figure("accepted/rounds (Ollama)", "%.2f", func(run Run) float64 { return run.AcceptedPerRound }),
			figure("accepted/tokens (dflash-mlx)", "%.1f%%", func(run Run) float64 { return 100 * run.AcceptedShare }),
		}},
	})
}

// listed shows item i of a list that some runs have too few of.
func listed[T any](title, format string, i int, of func(Run) []T) column {
	return column{title, func(_ int, run Run) string {
		if items := of(run); i < len(items) {
			return fmt.Sprintf(format, items[i])
		}
		return ""
	}}
}

func answerViews(results iter.Seq2[unit, result]) iter.Seq[answerView] {
	return func(yield func(answerView) bool) {
		for _, r := range results {
			for _, a := range r.Answers {
				if !yield(a.view()) {
					return
				}
			}
		}
	}
}

func (a *answer) view() answerView {
	v := answerView{
		Name: a.ID, Category: a.Category, Prompt: a.Prompt, Opening: fmt.Sprintf("%.160s", a.Prompt),
		Finish: a.FinishReason, Looping: a.Looping, Tokens: len(a.Tokens), Text: a.coloured(),
	}
	if a.Turn > 1 {
		v.Name += fmt.Sprint(", turn ", a.Turn)
	}
	if a.Sample > 1 {
		v.Name += fmt.Sprint(", sample ", a.Sample)
	}
	for _, r := range a.Runs {
		v.Lengths = append(v.Lengths, fmt.Sprintf("%.2f", ratio{float64(len(a.Tokens) - 1), float64(len(r.Accepted))}.or(1)))
	}
	return v
}

// coloured gives a token the class cN if it corrected a guess in run N, and tN if the target chose it with no
// guess to check. Any other token was accepted. In a traced run, data-gN says what was guessed.
func (a *answer) coloured() template.HTML {
	classes, tips := make([]string, len(a.Tokens)), make([]string, len(a.Tokens))
	classes[0] = " first"
	mark := func(token, run int, corrected bool) {
		classes[token] += fmt.Sprint(map[bool]string{true: " c", false: " t"}[corrected], run)
	}
	for n, r := range a.Runs {
		if r.Trace != nil {
			for c := range a.checked(r.Trace) {
				if mark(c.last, n, c.wrong != nil); c.wrong != nil {
					tips[c.last] += fmt.Sprintf(` data-g%d="%s"`, n, html.EscapeString(a.tip(c)))
				}
			}
			continue
		}
		token := 0
		for i, accepted := range r.Accepted {
			token += accepted + 1
			atLimit := accepted+1 == r.Block || token == len(a.Tokens)-1 && a.FinishReason == string(specdec.FinishLength)
			mark(token, n, accepted < r.Drafted[i] && !atLimit)
		}
	}
	var text strings.Builder
	for i, piece := range a.Pieces {
		if tips[i] != "" {
			// Focus shows the tip on a touch screen. White space needs a width to be pointed at.
			tips[i] += ` tabindex="-1"`
			if strings.Trim(piece, "\n") == "" {
				classes[i] += " blank"
			}
		}
		if classes[i] == "" || piece == "" && tips[i] == "" {
			text.WriteString(html.EscapeString(piece))
		} else {
			fmt.Fprintf(&text, `<span class="%s"%s>%s</span>`, classes[i][1:], tips[i], html.EscapeString(piece))
		}
	}
	return template.HTML(text.String())
}

// tip tells what was guessed in place of a round's last token.
func (a *answer) tip(c checkedRound) string {
	const shown = 5
	var guesses []string
	for _, i := range c.wrong[:min(len(c.wrong), shown)] {
		guess := strconv.Quote(a.Words[c.Tokens[i]])
		if c.Chances[i] > 0 {
			guess += fmt.Sprintf(" (%.2f)", c.Chances[i])
		}
		guesses = append(guesses, guess)
	}
	if more := len(c.wrong) - shown; more > 0 {
		guesses = append(guesses, fmt.Sprint(more, " more"))
	}
	tip := fmt.Sprintf("guessed %s\ntarget chose %q", strings.Join(guesses, ", "), a.Words[a.Tokens[c.last]])
	if c.Rank > 0 {
		tip += fmt.Sprint(", the drafter's no. ", c.Rank)
	}
	return tip + fmt.Sprintf("; entropy %.2f", a.Entropy[c.last])
}
