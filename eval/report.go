package eval

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/specdec/specdec/internal/journal"
)

const (
	reportFile  = "report.json"
	answersFile = "answers.jsonl"
	csvFile     = "report.csv"
	htmlFile    = "report.html"

	texFile        = "report.tex"
	categoriesFile = "categories.csv"
	positionsFile  = "positions.csv"
	traceFile      = "trace.jsonl"
)

// The files that the first release wrote, and those that came later.
var (
	firstOutputs = []string{reportFile, answersFile, csvFile, htmlFile}
	laterOutputs = []string{texFile, categoriesFile, positionsFile, traceFile}
)

// A Report is an evaluation's figures. report.json holds it, after the models, suites and options behind it.
type Report struct {
	// Runs has one Run for each temperature, suite, drafter and setting, in that order.
	Runs []Run `json:"runs"`
	// Differences has one for each pair of a suite's runs.
	Differences []Difference `json:"differences"`
	Skipped     []Skip       `json:"skipped"`
	// Notes are what a reader of the figures must know.
	Notes []string `json:"notes"`

	setup *setup
}

// A Run is the figures of one drafter at one setting on one suite.
type Run struct {
	Suite       string  `json:"suite"`
	Temperature float64 `json:"temperature"`
	Draft       string  `json:"draft"`
	Setting
	Drafting
	// Prompts were answered, in at least one turn. Answers counts turns and samples, and Looping those of
	// them that end by repeating themselves.
	Prompts int `json:"prompts"`
	Answers int `json:"answers"`
	Looping int `json:"looping"`
	// Tokens is Answers + Rounds + Accepted: a round is a pass of the target after the prefill.
	Tokens   int `json:"tokens"`
	Rounds   int `json:"rounds"`
	Drafted  int `json:"drafted"`
	Accepted int `json:"accepted"`
	// RoundsWithDraft leaves out the rounds in which nothing was guessed.
	RoundsWithDraft int `json:"rounds_with_draft"`

	// AcceptanceLength is 1 + Accepted/Rounds, pooled, as DeepSpec and Spec-Bench have it.
	AcceptanceLength float64   `json:"acceptance_length"`
	Interval         *Interval `json:"acceptance_length_interval"`
	// PerPrompt is the mean of each answer's own length, as the DFlash benchmark and SPEED-Bench have it.
	PerPrompt         float64   `json:"acceptance_length_per_prompt"`
	PerPromptInterval *Interval `json:"acceptance_length_per_prompt_interval"`
	// WithoutLoops is AcceptanceLength over the answers that do not loop, and 0 if all do.
	WithoutLoops float64 `json:"acceptance_length_without_loops"`
	// WithDraft is 1 + Accepted/RoundsWithDraft, as vLLM has it.
	WithDraft float64 `json:"acceptance_length_with_draft"`
	// AcceptanceRate is Accepted/Drafted, as vLLM and llama.cpp have it.
	AcceptanceRate float64 `json:"acceptance_rate"`
	// TokensPerRound is the mean of each answer's tokens over its rounds, as SGLang and dflash-mlx have it.
	TokensPerRound float64 `json:"tokens_per_round"`
	// AcceptedPerRound is Accepted/Rounds, as Ollama has it.
	AcceptedPerRound float64 `json:"accepted_per_round"`
	// AcceptedShare is Accepted/Tokens, as dflash-mlx and SwiftLM have it.
	AcceptedShare float64 `json:"accepted_share"`
	// Histogram[n] counts the rounds that accepted n guesses.
	Histogram []int `json:"histogram"`
	// Joint[i] is the share of rounds that accepted guess i+1. Conditional[i] is its share among the rounds
	// that accepted the guess before.
	Joint       []float64  `json:"joint_by_position"`
	Conditional []float64  `json:"conditional_by_position"`
	Categories  []Category `json:"categories,omitempty"`
	// Failures is nil unless the run was traced.
	Failures *Failures `json:"failures,omitempty"`

	// Timing is zero for a replay.
	Timing
}

// Timing compares a live Run with plain decoding of the same answers.
type Timing struct {
	// Speedup is the ratio of the times after the first token, pooled.
	Speedup         float64   `json:"speedup,omitzero"`
	SpeedupInterval *Interval `json:"speedup_interval,omitzero"`
	// SpeedupDFlash is the ratio of the means of each answer's time per token.
	SpeedupDFlash float64 `json:"speedup_dflash,omitzero"`
	// SpeedupSpecBench is the ratio of the means of each prompt's tokens a second, prefill included.
	SpeedupSpecBench     float64 `json:"speedup_spec_bench,omitzero"`
	TokensPerSecond      float64 `json:"tokens_per_second,omitzero"`
	PlainTokensPerSecond float64 `json:"plain_tokens_per_second,omitzero"`
	// The times to the first token are means over answers.
	FirstTokenMS      float64 `json:"first_token_ms,omitzero"`
	PlainFirstTokenMS float64 `json:"plain_first_token_ms,omitzero"`
	// The parts of a round are means over rounds.
	DraftMS    float64 `json:"draft_ms,omitzero"`
	VerifyMS   float64 `json:"verify_ms,omitzero"`
	RollbackMS float64 `json:"rollback_ms,omitzero"`
	// BreakEven is the acceptance length at which rounds of this cost would match plain decoding.
	BreakEven float64 `json:"break_even_length,omitzero"`
}

// A Difference is one run's figure minus another's, paired by prompt.
type Difference struct {
	// Run and Baseline are indices in Report.Runs. In Report.Differences, Baseline is the lower.
	Run              int       `json:"run"`
	Baseline         int       `json:"baseline"`
	AcceptanceLength float64   `json:"acceptance_length"`
	Interval         *Interval `json:"acceptance_length_interval"`
	Speedup          float64   `json:"speedup,omitempty"`
	SpeedupInterval  *Interval `json:"speedup_interval,omitempty"`
}

// reportJSON is the layout of report.json.
type reportJSON struct {
	setup
	Report
}

// ReadReport reads report.json in an evaluation's folder.
func ReadReport(dir string) (*Report, error) {
	var file reportJSON
	path := filepath.Join(dir, reportFile)
	if err := journal.ReadJSON(path, formatVersion, &file); err != nil {
		if !hasContent(path) && hasContent(filepath.Join(dir, storeFolder, setupFile)) {
			return nil, fmt.Errorf("the evaluation in %s is not finished; run its command again", dir)
		}
		return nil, err
	}
	if len(file.Runs) == 0 || len(file.Runs) != len(file.Suites)*len(file.Variants) {
		return nil, fmt.Errorf("%s is damaged: it lacks a run for each suite and setting", path)
	}
	file.upgrade(file.Suites)
	for i := range file.Runs {
		file.Runs[i].Temperature = file.Suites[i/len(file.Variants)].Temperature
	}
	file.Report.setup = &file.setup
	return &file.Report, nil
}

// suiteRuns returns a suite's runs, and the index of the first.
func (r *Report) suiteRuns(suite int) (runs []Run, first int) {
	n := len(r.setup.Variants)
	return r.Runs[suite*n : (suite+1)*n], suite * n
}

func (r *Report) timed() bool { return r.setup.Mode == modeLive }

func (r Run) variant() variant {
	return variant{Draft: r.Draft, Setting: r.Setting, Drafting: r.Drafting}
}

func (r Run) label() string { return r.variant().title() }

// writeReports writes every output of a complete store. report.json comes last, as the sign of a finished run.
func writeReports(dir string, s *store) (*Report, error) {
	report, err := summarise(s)
	if err != nil {
		return nil, err
	}
	plots, err := report.plots()
	if err != nil {
		return nil, err
	}
	write := func(name string, to func(io.Writer) error) {
		if err == nil {
			err = journal.WriteFile(filepath.Join(dir, name), to)
		}
	}
	write(answersFile, s.writeAnswers)
	write(csvFile, report.writeCSV)
	write(categoriesFile, report.writeCategories)
	write(positionsFile, report.writePositions)
	write(texFile, report.writeTeX)
	if s.setup.Trace {
		write(traceFile, s.writeTrace)
	}
	removePlots(dir)
	for _, p := range plots {
		write(p.file, func(w io.Writer) error { _, err := w.Write(p.svg); return err })
	}
	write(htmlFile, func(w io.Writer) error { return report.writeHTML(w, s, plots) })
	if err == nil {
		err = journal.WriteJSON(filepath.Join(dir, reportFile), reportJSON{*s.setup, *report})
	}
	if err != nil {
		return nil, fmt.Errorf("writing the reports: %w", err)
	}
	return report, nil
}

// removePlots removes those of the folder's last report, whose suites may have had other numbers.
func removePlots(dir string) {
	last, err := ReadReport(dir)
	if err != nil {
		return
	}
	for suite := range last.setup.Suites {
		for _, kind := range plotKinds {
			_ = os.Remove(filepath.Join(dir, last.plotFile(suite, kind.topic))) // Most kinds were not drawn.
		}
	}
}

func (s *store) writeAnswers(w io.Writer) (err error) {
	encoder, swept := journal.NewEncoder(w), isSwept(s.setup.Suites)
	for suite, a := range s.answers(&err) {
		a.Pieces, a.Entropy, a.Words = nil, nil, nil
		for i := range a.Runs {
			a.Runs[i].Trace = nil
		}
		if swept {
			a.Temperature = &s.setup.Suites[suite].Temperature
		}
		if failed := encoder.Encode(a); failed != nil {
			return errors.Join(err, failed)
		}
	}
	return err
}
