package eval

import (
	"cmp"
	"encoding/csv"
	"io"
	"slices"
	"strconv"
	"strings"
)

// writeCSV writes a row for each run, with the names of report.json. A replay leaves the times empty.
func (r *Report) writeCSV(w io.Writer) error {
	rows := make([]csvRow, len(r.Runs))
	for i, run := range r.Runs {
		rows[i].addRun(run)
	}
	return writeRows(w, rows)
}

// writeCategories writes a row for each category of each run, and one for all its prompts.
func (r *Report) writeCategories(w io.Writer) error {
	var rows []csvRow
	for i, run := range r.Runs {
		for _, c := range r.categoriesAndAll(i) {
			var row csvRow
			row.addSetting(run)
			row.addConditions(run)
			row.addCategory(c, r.Runs[r.best(i/len(r.setup.Variants))].label(), r.timed())
			rows = append(rows, row)
		}
	}
	return writeRows(w, rows)
}

// writePositions writes a row for each position of a guess in each run.
func (r *Report) writePositions(w io.Writer) error {
	var rows []csvRow
	position := func(run Run, i, reached, accepted int) (row csvRow) {
		row.addSetting(run)
		row.addConditions(run)
		row.integer("position", i+1)
		row.integer("reached", reached)
		row.integer("accepted", accepted)
		row.number("joint", share(accepted, run.Rounds))
		row.number("conditional", share(accepted, reached))
		return row
	}
	for _, run := range r.Runs {
		reached := run.Rounds
		for i := range run.positions() {
			rows, reached = append(rows, position(run, i, reached, reached-run.Histogram[i])), reached-run.Histogram[i]
		}
	}
	if rows == nil { // Plain decoding has no positions.
		return csv.NewWriter(w).WriteAll([][]string{position(Run{}, 0, 0, 0).names})
	}
	return writeRows(w, rows)
}

// positions is how many guesses deep the run's drafter could go.
func (r Run) positions() int {
	if r.variant().capped() {
		return min(len(r.Joint), max(r.LongestChain-1, len(slices.DeleteFunc(slices.Clone(r.Joint), func(joint float64) bool { return joint == 0 }))))
	}
	return len(r.Joint)
}

func writeRows(w io.Writer, rows []csvRow) error {
	lines := [][]string{rows[0].names}
	for _, row := range rows {
		lines = append(lines, row.cells)
	}
	return csv.NewWriter(w).WriteAll(lines)
}

type csvRow struct {
	names, cells []string
	blank        bool // whether the cells now being added have no value
}

func (c *csvRow) addSetting(run Run) {
	c.text("suite", run.Suite)
	c.text("draft", run.Draft)
	c.integer("block", run.Block)
	c.integer("tree", run.Tree)
	c.add("controller", strconv.FormatBool(run.Controller))
}

func (c *csvRow) addConditions(run Run) {
	c.number("temperature", run.Temperature)
	c.add("rule", run.Rule.String())
	c.integer("draft_block", run.DraftBlock)
	c.integer("longest_chain", run.LongestChain)
}

func (c *csvRow) addCategory(category Category, best string, timed bool) {
	gap := cmp.Or(category.MinusBest, &Difference{})
	c.text("category", cmp.Or(category.Name, noCategory))
	c.integer("prompts", category.Prompts)
	c.estimate("acceptance_length", category.AcceptanceLength, category.Interval)
	c.estimate("acceptance_length_per_prompt", category.PerPrompt, category.PerPromptInterval)
	c.text("baseline", best)
	c.estimate("difference", gap.AcceptanceLength, gap.Interval)
	c.blank = !timed
	c.estimate("speedup", category.Speedup, category.SpeedupInterval)
	c.estimate("speedup_difference", gap.Speedup, gap.SpeedupInterval)
}

// addRun puts new columns last, since scripts may take the others by number.
func (c *csvRow) addRun(run Run) {
	c.addSetting(run)
	c.integer("prompts", run.Prompts)
	c.integer("answers", run.Answers)
	c.integer("looping", run.Looping)
	c.integer("tokens", run.Tokens)
	c.integer("rounds", run.Rounds)
	c.integer("drafted", run.Drafted)
	c.integer("accepted", run.Accepted)
	c.estimate("acceptance_length", run.AcceptanceLength, run.Interval)
	c.estimate("acceptance_length_per_prompt", run.PerPrompt, run.PerPromptInterval)
	c.number("acceptance_length_without_loops", run.WithoutLoops)
	c.number("acceptance_rate", run.AcceptanceRate)
	c.number("tokens_per_round", run.TokensPerRound)
	c.number("accepted_per_round", run.AcceptedPerRound)
	c.number("accepted_share", run.AcceptedShare)
	c.blank = run.Timing == Timing{}
	c.estimate("speedup", run.Speedup, run.SpeedupInterval)
	c.number("speedup_dflash", run.SpeedupDFlash)
	c.number("speedup_spec_bench", run.SpeedupSpecBench)
	c.number("tokens_per_second", run.TokensPerSecond)
	c.number("plain_tokens_per_second", run.PlainTokensPerSecond)
	c.number("first_token_ms", run.FirstTokenMS)
	c.number("plain_first_token_ms", run.PlainFirstTokenMS)
	c.number("draft_ms", run.DraftMS)
	c.number("verify_ms", run.VerifyMS)
	c.number("rollback_ms", run.RollbackMS)
	c.number("break_even_length", run.BreakEven)
	c.blank = false
	c.addConditions(run)
	c.integer("shortlist", run.Shortlist)
	c.integer("rounds_with_draft", run.RoundsWithDraft)
	c.number("acceptance_length_with_draft", run.WithDraft)
}

func (c *csvRow) add(name, cell string) {
	if c.blank {
		cell = ""
	}
	c.names, c.cells = append(c.names, name), append(c.cells, cell)
}

// text keeps a spreadsheet from running a name as a formula.
func (c *csvRow) text(name, value string) {
	if strings.IndexAny(strings.TrimSpace(value), "=+-@") == 0 {
		value = "'" + value
	}
	c.add(name, value)
}

func (c *csvRow) integer(name string, value int) { c.add(name, strconv.Itoa(value)) }

func (c *csvRow) number(name string, value float64) {
	c.add(name, strconv.FormatFloat(value, 'f', -1, 64))
}

func (c *csvRow) estimate(name string, value float64, interval *Interval) {
	c.number(name, value)
	if interval == nil {
		c.add(name+"_low", "")
		c.add(name+"_high", "")
		return
	}
	c.number(name+"_low", interval.Low)
	c.number(name+"_high", interval.High)
}
