package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/eval"
	"github.com/specdec/specdec/internal/known"
)

// guessesPrefix marks a value of --draft as a file of guesses.
const guessesPrefix = "file:"

type evalCmd struct {
	Out        string      `placeholder:"DIR" help:"The folder for the reports. Without it, only the table is kept."`
	Replay     bool        `help:"Run the target once a prompt and score every drafter against that: the live counts, and no times."`
	Record     string      `placeholder:"DIR" help:"Keep the replay's record here, and reuse what is there, with its suites and limits. Implies --replay."`
	Trace      bool        `help:"Write every round's guesses to trace.jsonl, and report where drafts fail."`
	JSON       bool        `name:"json" help:"Print report.json in place of the table."`
	Draft      []string    `group:"Speculation" default:"auto" sep:"none" help:"auto, none, ngram, recycle, a drafter's name or path, or file:GUESSES.jsonl. May be repeated."`
	Block      []int       `group:"Speculation" placeholder:"N" help:"Rows of a chain, or of a tree's longest path, anchor included. It only cuts the drafter's block, which is the default."`
	DraftBlock []int       `group:"Speculation" placeholder:"N" help:"Run each block drafter at this block_size in place of its own."`
	Tree       []int       `group:"Speculation" placeholder:"N" help:"Rows of a tree; 0 for a chain. Each is tried with each block."`
	Rule       []eval.Rule `group:"Speculation" placeholder:"NAME" help:"At a temperature: shared (ours, the default), argmax (z-lab's) or rejection (DeepSpec's, which implies --replay)."`
	Controller bool        `group:"Speculation" help:"Run under the controller, whose counts vary with timing. Unlike generate, it adds no lookup."`
	WarmUp     []string    `group:"Speculation" sep:"none" placeholder:"FILE" help:"A suite that recycle answers first, whole. Each prompt then begins with that memory, and not cold. May be repeated."`
	Window     windowFlags `embed:""`
	Job        jobFlags    `embed:""`
}

func (e *evalCmd) Help() string {
	return `A live run times each drafter against plain decoding, and exits with 3 if a token differs.
Results are saved prompt by prompt, so the same command resumes after an interruption. More prompts, drafters
or settings in the same --out reuse what is there.

Examples:
  specdec eval --draft auto --draft ngram --out runs/first
  specdec eval --suite gsm8k.jsonl --limit 100 --replay --block 4,8,16 --tree 0,32 --out runs/sweep
  specdec eval --suite question.jsonl --per-category 10 --temperature 0,1 --replay --trace --out runs/paper
  specdec eval --suite question.jsonl --protocol spec-bench --shard 2/8 --out runs/shard2`
}

func (e *evalCmd) Validate() error {
	switch {
	case slices.Contains(e.Draft, "") || slices.Contains(e.Draft, guessesPrefix):
		return errors.New("--draft is empty: use auto, none, ngram, recycle, a drafter's name or path, or file:GUESSES.jsonl")
	case slices.Contains(e.WarmUp, ""):
		return errors.New("--warm-up is empty")
	case slices.Contains(e.Block, 0):
		return errors.New("--block counts the anchor, so it must be 1 or more")
	case slices.ContainsFunc(e.DraftBlock, func(block int) bool { return block < 1 || block > 256 }):
		return errors.New("--draft-block must be from 1 to 256")
	case e.Job.Shard != "" && e.Out == "":
		return errors.New("--shard needs --out, for specdec merge to read")
	}
	return nil
}

func (e *evalCmd) Run(ctx context.Context, c *console, parsed *kong.Context) error {
	job, progress, err := e.Job.job(c, e.Out)
	if job.Command = commandLine(parsed); err == nil {
		err = e.recall(c, &job, typedFlags(parsed))
	}
	if err == nil {
		err = e.Job.orBuiltIn(c, &job)
	}
	if err != nil {
		return evalError(err)
	}
	defer progress.clear()
	whole := e.Job.Suites.options()
	warmUp, err := e.Job.Suites.read(c, e.WarmUp, eval.SuiteOptions{Field: whole.Field, Template: whole.Template})
	if err != nil {
		return evalError(err)
	}
	if e.Out == "" {
		if job.Out, err = os.MkdirTemp("", "specdec-eval-"); err != nil {
			return err
		}
		defer os.RemoveAll(job.Out)
	}
	model, err := e.Job.open(ctx, c, &job)
	if err != nil {
		return err
	}
	defer model.Close()
	replay := e.Replay || e.Record != "" || slices.Contains(e.Rule, eval.Rejection)
	options := eval.Options{Job: job, Settings: e.settings(), Replay: replay, Record: e.Record, WarmUp: warmUp, Trace: e.Trace}
	options.Drafters, err = e.openDrafters(ctx, c, model, job.Out)
	for _, drafter := range options.Drafters {
		if guesses, ok := drafter.(*eval.Guesses); ok {
			defer guesses.Close()
		}
	}
	if err != nil {
		return err
	}
	report, err := eval.Evaluate(ctx, model.Model, options)
	if progress.clear(); err != nil {
		if ctx.Err() != nil && e.Out != "" {
			c.note("the same command resumes from " + e.Out)
		}
		return evalError(err)
	}
	if err := printReport(c, report, job.Out, e.JSON); err != nil || e.Out == "" {
		return err
	}
	c.note("the report is " + filepath.Join(e.Out, "report.html"))
	return nil
}

// openDrafters opens each block drafter at each --draft-block. After an error it returns those that are open.
func (e *evalCmd) openDrafters(ctx context.Context, c *console, model *loaded, out string) (drafters []draft.Drafter, err error) {
	names, blocks := slices.Clone(e.Draft), orZero(e.DraftBlock)
	for _, name := range names {
		drafter, err := e.openDrafter(ctx, model, name, blocks[0])
		if err != nil {
			return drafters, err
		}
		drafters = append(drafters, drafter)
	}
	_, published := dflash.Published(model.Name)
	if i := slices.Index(names, specdec.DraftAuto); i >= 0 && !published && !known.IsBundled(model.Name, model.Digest) {
		if name := earlierChoice(eval.SavedDrafters(out), drafters, i); name != "" {
			c.note(fmt.Sprintf("%s was begun with %s, so auto goes on with that", e.Out, name))
			if drafters[i], err = e.openDrafter(ctx, model, name, blocks[0]); err != nil {
				return drafters, err
			}
			names[i] = name
		}
	}
	hasBlock := func(d draft.Drafter) bool { return d != nil && d.Info().DraftBlock > 0 }
	if len(e.DraftBlock) > 0 && !slices.ContainsFunc(drafters, hasBlock) {
		return drafters, usageError("--draft-block is for drafters that have a block size, and none of these has; --block limits any drafter's chain")
	}
	for i, name := range slices.Backward(names) {
		for n := 1; n < len(blocks) && hasBlock(drafters[i]); n++ {
			drafter, err := e.openDrafter(ctx, model, name, blocks[n])
			if err != nil {
				return drafters, err
			}
			drafters = slices.Insert(drafters, i+n, drafter)
		}
	}
	return drafters, nil
}

// earlierChoice names what auto took when saved results were begun, if that is not today's choice. The release that
// made them took lookup for a model without a published or bundled drafter.
func earlierChoice(saved []string, drafters []draft.Drafter, auto int) string {
	if len(saved) == 0 || slices.Contains(saved, drafters[auto].Info().Name) {
		return ""
	}
	for _, name := range saved {
		if !slices.ContainsFunc(drafters, func(d draft.Drafter) bool { return d != nil && d.Info().Name == name }) {
			return name
		}
	}
	return specdec.DraftLookup // Auto took the lookup that was also asked for by name.
}

// settings crosses the rules, trees and blocks. It is nil if none is given, and each drafter then has its default.
func (e *evalCmd) settings() (settings []eval.Setting) {
	sized := len(e.Block)+len(e.Tree) > 0
	if !sized && !e.Controller && len(e.Rule) == 0 {
		return nil
	}
	for _, rule := range orZero(e.Rule) {
		for _, tree := range orZero(e.Tree) {
			// Rejection is defined for chains. Beside other rules it leaves the trees to them.
			if rule == eval.Rejection && tree > 0 && len(e.Rule) > 1 && slices.Contains(e.Tree, 0) || e.Controller && !sized {
				continue
			}
			for _, block := range orZero(e.Block) {
				settings = append(settings, eval.Setting{Block: block, Tree: tree, Rule: rule})
			}
		}
		if e.Controller {
			settings = append(settings, eval.Setting{Controller: true, Rule: rule})
		}
	}
	return settings
}

// orZero gives an empty list one item, which stands for the default.
func orZero[T any](list []T) []T {
	if len(list) == 0 {
		return make([]T, 1)
	}
	return list
}

func (e *evalCmd) openDrafter(ctx context.Context, model *loaded, name string, block int) (draft.Drafter, error) {
	if path, ok := strings.CutPrefix(name, guessesPrefix); ok {
		return eval.OpenGuesses(path)
	}
	model.options.DraftBlock = block
	drafter, err := model.openDrafter(ctx, name, e.Window, false)
	if err != nil || drafter == nil || drafter.Info().Digest == "" || len(drafter.Info().Layers) == 0 && e.Window.DraftQuant == "" {
		return drafter, err
	}
	// The window changes the counts, so a resumed run must have the same.
	info := drafter.Info()
	if e.Window.DraftWindow > 0 {
		info.Digest += fmt.Sprint(" window ", e.Window.DraftWindow)
	}
	if e.Window.DraftSink > 0 {
		info.Digest += fmt.Sprint(" sink ", e.Window.DraftSink)
	}
	if e.Window.DraftQuant != "" {
		info.Digest += " in " + e.Window.DraftQuant
	}
	if e.Window.DraftLayers != nil {
		info.Digest += fmt.Sprint(" layers ", e.Window.DraftLayers)
	}
	return windowed{drafter, info}, nil
}

type windowed struct {
	draft.Drafter
	info draft.Info
}

func (w windowed) Info() draft.Info { return w.info }

func printReport(c *console, report *eval.Report, dir string, asJSON bool) error {
	if !asJSON {
		return report.WriteTable(c.stdout)
	}
	text, err := os.ReadFile(filepath.Join(dir, "report.json"))
	if err == nil {
		_, err = c.stdout.Write(text)
	}
	return err
}

// evalError gives an error of package eval its exit code.
func evalError(err error) error {
	switch {
	case errors.Is(err, eval.ErrOptions):
		return exitError{err, exitUsage}
	case errors.Is(err, eval.ErrMismatch):
		return exitError{err, exitMismatch}
	}
	return err
}
