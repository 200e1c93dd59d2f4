package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/specdec/specdec/eval"
)

// jobFlags are those that eval and capture share.
type jobFlags struct {
	Suites    suiteFlags  `embed:""`
	Shard     string      `group:"Suites" placeholder:"I/N" help:"Run share I of N, counting from 1."`
	MaxTokens *int        `group:"Sampling" placeholder:"N" help:"The most tokens in an answer. The default is 256, or the protocol's."`
	Samples   int         `group:"Sampling" default:"1" help:"Answers to each prompt, each with its own seed."`
	Batch     int         `group:"Model" default:"16" help:"Answers generated at once where nothing is timed."`
	Sampling  sweepFlags  `embed:""`
	Template  promptFlags `embed:""`
	Date      time.Time   `group:"Prompt" format:"2006-01-02" placeholder:"YYYY-MM-DD" help:"The date for a chat template that prints one. The default is 2024-07-26."`
	Model     modelFlags  `embed:""`
}

// sweepFlags are samplingFlags with any number of temperatures.
type sweepFlags struct {
	Source      samplingSource `group:"Sampling" name:"sampling" placeholder:"model" help:"As for generate."`
	Temperature []float64      `group:"Sampling" placeholder:"T" help:"Answer every prompt at each of these. The default is 0, which is greedy."`
	TopK        int            `group:"Sampling" placeholder:"K" help:"As for generate."`
	TopP        float64        `group:"Sampling" default:"1" help:"As for generate."`
	MinP        float64        `group:"Sampling" placeholder:"P" help:"As for generate."`
	Seed        uint64         `group:"Sampling" default:"0" help:"Each prompt, turn and sample derives its own seed from this."`
	Stop        []string       `group:"Sampling" sep:"none" placeholder:"TEXT" help:"End an answer before this text. May be repeated."`
}

// hottest is the flags at their highest temperature.
func (f *sweepFlags) hottest() *samplingFlags {
	return &samplingFlags{Source: f.Source, Temperature: slices.Max(orZero(f.Temperature)), TopK: f.TopK, TopP: f.TopP, MinP: f.MinP, Seed: f.Seed}
}

func (f *sweepFlags) Validate() error { return f.hottest().Validate() }

func (f *jobFlags) Validate() error {
	switch {
	case f.MaxTokens != nil && *f.MaxTokens < 1:
		return errors.New("--max-tokens must be 1 or more")
	case f.Samples < 1 || f.Batch < 1:
		return errors.New("--samples and --batch must be 1 or more")
	}
	return nil
}

// job reads the suites that are named, so that a fault in one shows before a model loads.
func (f *jobFlags) job(c *console, out string) (job eval.Job, p *progress, err error) {
	p = &progress{console: c, unit: "prompts"}
	if f.Samples > 1 || len(f.Sampling.Temperature) > 1 {
		p.unit = "samples"
	}
	job = eval.Job{
		Out: out, Raw: f.Template.Raw, System: f.Template.System, Thinking: f.Template.Thinking, Date: f.Date,
		Stop: f.Sampling.Stop, Sampling: f.Sampling.hottest().sampling(), Samples: f.Samples, Batch: f.Batch,
		Progress: p.update, Note: p.note,
	}
	for _, temperature := range f.Sampling.Temperature {
		if !slices.Contains(job.Temperatures, temperature) {
			job.Temperatures = append(job.Temperatures, temperature)
		}
	}
	f.Sampling.hottest().noteIgnored(c)
	if f.MaxTokens != nil {
		job.MaxTokens = *f.MaxTokens
	}
	if f.Shard != "" {
		if job.Shard, err = eval.ParseShard(f.Shard); err != nil {
			return job, p, err
		}
	}
	job.Suites, err = f.Suites.read(c, f.Suites.Suite, f.Suites.options())
	return job, p, err
}

// orBuiltIn gives a job without suites the built-in one.
func (f *jobFlags) orBuiltIn(c *console, job *eval.Job) (err error) {
	if len(job.Suites) == 0 {
		job.Suites, err = f.Suites.read(c, []string{""}, f.Suites.options())
	}
	return err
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
