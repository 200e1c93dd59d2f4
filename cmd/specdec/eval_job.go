package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/specdec/specdec/eval"
)

// jobFlags are those that eval and capture share.
type jobFlags struct {
	Suite     []string      `group:"Suites" sep:"none" placeholder:"FILE" help:"JSON Lines, JSON, CSV, TSV or a prompt a line, gzipped or not. May be repeated. The default is 20 built-in prompts."`
	Field     string        `group:"Suites" placeholder:"NAME" help:"The field or column that holds the prompt, where that is in doubt."`
	Limit     int           `group:"Suites" placeholder:"N" help:"Use N prompts of each suite."`
	Protocol  string        `group:"Suites" default:"" enum:",dflash,spec-bench" placeholder:"NAME" help:"Take the subset, length and averaging of dflash or spec-bench."`
	NoWrapper bool          `group:"Suites" help:"Leave out the DFlash benchmark's wrappers for GSM8K, MATH-500 and HumanEval."`
	Shard     string        `group:"Suites" placeholder:"I/N" help:"Run share I of N, counting from 1."`
	MaxTokens *int          `group:"Sampling" placeholder:"N" help:"The most tokens in an answer. The default is 256, or the protocol's."`
	Samples   int           `group:"Sampling" default:"1" help:"Answers to each prompt, each with its own seed."`
	Batch     int           `group:"Model" default:"16" help:"Answers generated at once where nothing is timed."`
	Sampling  samplingFlags `embed:""`
	Template  promptFlags   `embed:""`
	Model     modelFlags    `embed:""`
}

func (f *jobFlags) Validate() error {
	switch {
	case f.MaxTokens != nil && *f.MaxTokens < 1:
		return errors.New("--max-tokens must be 1 or more")
	case f.Samples < 1 || f.Batch < 1:
		return errors.New("--samples and --batch must be 1 or more")
	}
	for _, path := range f.Suite {
		if path == "" {
			return errors.New("--suite is empty")
		}
	}
	return nil
}

// job reads the suites, so that a fault in one shows before a model loads.
func (f *jobFlags) job(c *console, out string) (job eval.Job, p *progress, err error) {
	p = &progress{console: c, unit: "prompts"}
	if f.Samples > 1 {
		p.unit = "samples"
	}
	job = eval.Job{
		Out: out, Raw: f.Template.Raw, System: f.Template.System, Thinking: f.Template.Thinking,
		Stop: f.Sampling.Stop, Sampling: f.Sampling.sampling(), Samples: f.Samples, Batch: f.Batch,
		Progress: p.update, Note: p.note,
	}
	f.Sampling.noteIgnored(c)
	if f.MaxTokens != nil {
		job.MaxTokens = *f.MaxTokens
	}
	if f.Shard != "" {
		if job.Shard, err = eval.ParseShard(f.Shard); err != nil {
			return job, p, err
		}
	}
	job.Suites, err = f.readSuites(orZero(f.Suite), eval.SuiteOptions{Field: f.Field, Limit: f.Limit, Protocol: eval.Protocol(f.Protocol)})
	return job, p, err
}

// open loads the model, and gives the job the model's sampling if the flags ask for it.
func (f *jobFlags) open(ctx context.Context, c *console, job *eval.Job) (*loaded, error) {
	model, err := f.Model.open(ctx, c)
	if err != nil {
		return nil, err
	}
	if job.Sampling, err = f.Sampling.Source.apply(c, model.Model, job.Sampling); err != nil {
		return nil, errors.Join(err, model.Close())
	}
	return model, nil
}

func (f *jobFlags) readSuites(paths []string, options eval.SuiteOptions) (suites []eval.Suite, err error) {
	for _, path := range paths {
		suite, err := eval.ReadSuite(path, options)
		if err != nil {
			return nil, err
		}
		if f.NoWrapper {
			suite.Wrapper = ""
		}
		suites = append(suites, suite)
	}
	return suites, nil
}

// logInterval is the least time between two lines of progress in a log.
const logInterval = 10 * time.Second

// A progress shows a bar on a terminal, and plain lines in a log.
type progress struct {
	console         *console
	unit            string
	bar             *progressbar.ProgressBar
	started, logged time.Time
	resumed         int // done before the start, and so no guide to the speed
}

func (p *progress) update(done, total int) {
	now, first := time.Now(), p.started.IsZero()
	if first {
		p.started, p.resumed = now, done
	}
	status := fmt.Sprintf("%d of %d %s", done, total, p.unit)
	if done > p.resumed && done < total {
		left := now.Sub(p.started) / time.Duration(done-p.resumed) * time.Duration(total-done)
		status += fmt.Sprintf(", about %v left", left.Round(time.Second))
	}
	if first && done < total && isTerminal(p.console.stderr) {
		p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(p.console.stderr),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionSetWidth(30), progressbar.OptionClearOnFinish())
	}
	if p.bar != nil {
		_ = p.bar.Set(done) // a bar that cannot be drawn is no reason to stop
		p.bar.Describe(status)
	} else if first || done == total || now.Sub(p.logged) >= logInterval {
		p.logged = now
		p.console.note(status)
	}
}

func (p *progress) note(message string) {
	p.clear()
	p.console.note(message)
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
