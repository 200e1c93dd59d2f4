package eval

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// listedItems is how much of a long list a terminal shows.
const listedItems = 10

// A table is shown in the terminal, report.html and report.tex.
type table struct {
	Header []string
	Rows   [][]string
	// Labels is how many columns hold names. The rest hold figures.
	Labels int
}

// A column makes a cell of the run with that index in Report.Runs.
type column struct {
	title string
	cell  func(index int, run Run) string
}

func figure(title, format string, of func(Run) float64) column {
	return column{title, func(_ int, run Run) string { return fmt.Sprintf(format, of(run)) }}
}

func (r *Report) table(suite int, columns []column) table {
	columns = append([]column{
		{"drafter", func(_ int, run Run) string { return printable(run.variant().drafter()) }},
		{"setting", func(_ int, run Run) string { return run.variant().setting() }},
	}, columns...)
	runs, first := r.suiteRuns(suite)
	t := table{Rows: make([][]string, len(runs)), Labels: 2}
	for _, c := range columns {
		t.Header = append(t.Header, c.title)
		for i, run := range runs {
			t.Rows[i] = append(t.Rows[i], c.cell(first+i, run))
		}
	}
	return t
}

// A topic is the columns of a table, and a detail the table.
type topic struct {
	title   string
	columns []column
}

type detail struct {
	Title string
	Table table
}

// filledTables leaves out the columns, rows and tables that have no figure.
func (r *Report) filledTables(suite int, topics []topic) (details []detail) {
	runs, first := r.suiteRuns(suite)
	for _, topic := range topics {
		t := r.table(suite, slices.DeleteFunc(topic.columns, func(c column) bool {
			return !slices.ContainsFunc(span(0, len(runs)), func(i int) bool { return c.cell(first+i, runs[i]) != "" })
		}))
		if t.Rows = slices.DeleteFunc(t.Rows, func(row []string) bool { return strings.Join(row[t.Labels:], "") == "" }); len(t.Rows) > 0 {
			details = append(details, detail{topic.title, t})
		}
	}
	return details
}

// appendFigures adds the columns of a table with the same rows.
func (t *table) appendFigures(other table) {
	t.Header = append(t.Header, other.Header[other.Labels:]...)
	for i, row := range other.Rows {
		t.Rows[i] = append(t.Rows[i], row[other.Labels:]...)
	}
}

// split cuts a table into parts with at most so many columns of figures and rows. Each part repeats the names.
func (t table) split(columns, rows int) (parts []table) {
	figures := len(t.Header) - t.Labels
	count := max(1, (figures+columns-1)/columns)
	for n := range count {
		cut := func(row []string) []string {
			return slices.Concat(row[:t.Labels], row[t.Labels+(n*figures+count-1)/count:t.Labels+((n+1)*figures+count-1)/count])
		}
		for chunk := range slices.Chunk(t.Rows, rows) {
			part := table{Header: cut(t.Header), Labels: t.Labels}
			for _, row := range chunk {
				part.Rows = append(part.Rows, cut(row))
			}
			parts = append(parts, part)
		}
	}
	return parts
}

// acceptanceTable leads with the average of the suite's protocol.
func (r *Report) acceptanceTable(suite int) table {
	runs, _ := r.suiteRuns(suite)
	columns := []column{
		{"pooled length", func(_ int, run Run) string { return withInterval("%.2f", run.AcceptanceLength, run.Interval) }},
		figure("per prompt", "%.2f", func(run Run) float64 { return run.PerPrompt }),
	}
	if r.setup.Suites[suite].Protocol == DFlash {
		columns = []column{
			{"per prompt (DFlash)", func(_ int, run Run) string { return withInterval("%.2f", run.PerPrompt, run.PerPromptInterval) }},
			figure("pooled length", "%.2f", func(run Run) float64 { return run.AcceptanceLength }),
		}
	}
	if runs[0].Looping > 0 && runs[0].Looping < runs[0].Answers {
		columns = append(columns, figure("no loops", "%.2f", func(run Run) float64 { return run.WithoutLoops }))
	}
	columns = append(columns, figure("accepted/drafted", "%.1f%%", func(run Run) float64 { return 100 * run.AcceptanceRate }))
	if best := r.best(suite); len(runs) > 1 {
		columns = append(columns, column{"pooled, minus best", func(index int, _ Run) string {
			if index == best {
				return "best"
			}
			gap := r.gap(index, best)
			return withInterval("%+.2f", gap.AcceptanceLength, gap.Interval)
		}})
	}
	return r.table(suite, columns)
}

func (r *Report) speedTable(suite int) table {
	columns := []column{{"speed-up", func(_ int, run Run) string { return withInterval("%.2f", run.Speedup, run.SpeedupInterval) }}}
	switch r.setup.Suites[suite].Protocol {
	case DFlash:
		columns = append(columns, figure("DFlash's", "%.2f", func(run Run) float64 { return run.SpeedupDFlash }))
	case SpecBench:
		columns = append(columns, figure("Spec-Bench's", "%.2f", func(run Run) float64 { return run.SpeedupSpecBench }))
	}
	t := r.table(suite, append(columns,
		figure("tokens/s", "%.1f", func(run Run) float64 { return run.TokensPerSecond }),
		figure("first token ms", "%.1f", func(run Run) float64 { return run.FirstTokenMS }),
		figure("draft ms", "%.2f", func(run Run) float64 { return run.DraftMS }),
		figure("verify ms", "%.2f", func(run Run) float64 { return run.VerifyMS }),
		figure("rollback ms", "%.2f", func(run Run) float64 { return run.RollbackMS }),
	))
	runs, _ := r.suiteRuns(suite)
	plain := make([]string, len(t.Header))
	plain[0] = "plain"
	plain[slices.Index(t.Header, "tokens/s")] = fmt.Sprintf("%.1f", runs[0].PlainTokensPerSecond)
	plain[slices.Index(t.Header, "first token ms")] = fmt.Sprintf("%.1f", runs[0].PlainFirstTokenMS)
	t.Rows = append(t.Rows, plain)
	return t
}

func withInterval(format string, value float64, interval *Interval) string {
	if interval == nil {
		return fmt.Sprintf(format, value)
	}
	return fmt.Sprintf(format+" ["+format+", "+format+"]", value, interval.Low, interval.High)
}

func (r *Report) suiteCaption(suite int) string {
	runs, _ := r.suiteRuns(suite)
	return fmt.Sprintf("%s, %s, %s", count(runs[0].Prompts, "prompt"), count(runs[0].Answers, "answer"), count(runs[0].Tokens, "token"))
}

// WriteTable writes the main figures and the notes of a Report that this package returned, for a terminal.
func (r *Report) WriteTable(w io.Writer) error {
	if r.setup == nil || len(r.Runs) != len(r.setup.Suites)*len(r.setup.Variants) {
		return invalid("the report lacks the runs that its evaluation gave it")
	}
	var text strings.Builder
	for suite := range r.setup.Suites {
		runs, _ := r.suiteRuns(suite)
		fmt.Fprintf(&text, "%s: %s\n\n", printable(r.setup.title(suite)), r.suiteCaption(suite))
		if runs[0].Answers == 0 {
			continue
		}
		r.acceptanceTable(suite).writeText(&text)
		if r.timed() {
			r.speedTable(suite).writeText(&text)
		}
		if t := r.categoryTable(suite, shownCategories); len(t.Rows) > 0 {
			t.writeText(&text)
		}
		if more := len(runs[0].Categories) - shownCategories; more > 0 {
			fmt.Fprintf(&text, "  %d more categories are in %s.\n\n", more, categoriesFile)
		}
		for _, d := range r.failureTables(suite) {
			fmt.Fprintf(&text, "  %s:\n", d.Title)
			d.Table.writeText(&text)
		}
	}
	var facts []string
	for _, fact := range r.setup.facts() {
		if slices.Contains([]string{"Weights", "Sampling", "Rule", "specdec"}, fact[0]) {
			facts = append(facts, fact[0]+": "+printable(fact[1]))
		}
	}
	fmt.Fprintf(&text, "%s.\n", strings.Join(facts, ". "))
	if r.setup.Command != "" {
		fmt.Fprintf(&text, "Command: %s\n", printable(r.setup.Command))
	}
	text.WriteString("Brackets are 95% bootstrap intervals over prompts.\n")
	for _, note := range r.Notes {
		fmt.Fprintln(&text, note)
	}
	for _, skip := range r.Skipped[:min(len(r.Skipped), listedItems)] {
		fmt.Fprintln(&text, "Skipped", skip)
	}
	if more := len(r.Skipped) - listedItems; more > 0 {
		fmt.Fprintf(&text, "Skipped %d more; see %s.\n", more, reportFile)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// writeText sets names to the left and figures to the right, which text/tabwriter cannot mix.
func (t table) writeText(w *strings.Builder) {
	rows := append([][]string{t.Header}, t.Rows...)
	widths := make([]int, len(t.Header))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		line := ""
		for i, cell := range row {
			if i < t.Labels {
				line += fmt.Sprintf("  %-*s", widths[i], cell)
			} else {
				line += fmt.Sprintf("  %*s", widths[i], cell)
			}
		}
		w.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	w.WriteByte('\n')
}

// printable quotes a name that would otherwise move a terminal's cursor or break a plot's XML.
func printable(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.Quote(name)
	}
	return name
}
