package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/checksum"
)

const (
	defaultBatch = 16
	maxSamples   = 1000
)

// A Job is what Evaluate and Capture share: the prompts, how they are answered, and where the output goes.
type Job struct {
	Suites []Suite
	// Out is the folder to write. Work is saved there prompt by prompt, and the same call resumes it.
	// An evaluation there grows by more prompts, suites, samples, temperatures, drafters and settings.
	// A folder that holds the work of other weights, prompts or options is refused.
	Out string

	// Raw continues each prompt as it is, with no chat template. Turns are then joined by blank lines.
	Raw bool
	// System is the system message of prompts that have none of their own.
	System string
	// Thinking switches on the template's thinking mode.
	Thinking bool
	// Date is the day that the template sees. The default is that of the work in Out, or else 26 July 2024.
	Date time.Time

	// MaxTokens limits each answer. The default is that of the suite's Protocol, or else 256.
	MaxTokens int
	Stop      []string
	// Sampling may not have a Processor. Each prompt, turn and sample derives its own seed from Seed.
	Sampling specdec.Sampling
	// Temperatures, if any, take the place of Sampling's: every suite is answered at each.
	Temperatures []float64
	// Samples is how often each prompt is answered; 1 by default.
	Samples int

	Shard Shard
	// Batch is how many answers are generated at once where nothing is timed; 16 by default.
	Batch int

	// Command is the command line that reports name, if there is one.
	Command string
	// Progress, if set, is told how many samples of prompts are done: at the start, and after each.
	Progress func(done, total int)
	// Note, if set, gets messages for the user, such as a capture's size or that a prompt was skipped.
	Note func(message string)
}

// A plan is a checked Job for a model.
type plan struct {
	Job
	model *specdec.Model
	setup *setup
	// sections has the prompts of each of the setup's suites, or nil for one that only saved results have.
	sections []*Suite
}

func newPlan(ctx context.Context, model *specdec.Model, job Job) (*plan, error) {
	if model == nil || model.Target == nil || model.Tokenizer == nil {
		return nil, errors.New("prompts are text, so the model needs a target and a tokenizer")
	}
	if len(job.Temperatures) == 0 {
		job.Temperatures = []float64{job.Sampling.Temperature}
	}
	if err := job.check(); err != nil {
		return nil, err
	}
	job.Samples, job.Batch = cmp.Or(job.Samples, 1), cmp.Or(job.Batch, defaultBatch)
	if job.Progress == nil {
		job.Progress = func(int, int) {}
	}
	if job.Note == nil {
		job.Note = func(string) {}
	}
	p := &plan{Job: job, model: model}
	var err error
	p.setup, err = p.describe(ctx)
	return p, err
}

func (j *Job) check() error {
	switch {
	case j.Out == "":
		return invalid("no folder is named for the output")
	case len(j.Suites) == 0:
		return invalid("there is no suite")
	case j.MaxTokens < 0 || j.Batch < 0:
		return invalid("the token limit is %d and the batch %d, and neither can be negative", j.MaxTokens, j.Batch)
	case j.Samples < 0 || j.Samples > maxSamples:
		return invalid("there are %d samples, and must be from 1 to %d", j.Samples, maxSamples)
	case j.Raw && (j.System != "" || j.Thinking):
		return invalid("a system message and thinking need the chat template, which raw prompts leave out")
	case j.Sampling.Processor != nil:
		return invalid("a logit processor cannot be saved with the results, so a run could not be checked or resumed")
	}
	for i := range j.Suites {
		if err := j.Suites[i].check(); err != nil {
			return err
		}
	}
	for i, temperature := range j.Temperatures {
		if err := j.samplingAt(temperature).Check(); err != nil {
			return optionsError{err}
		}
		if slices.Contains(j.Temperatures[:i], temperature) {
			return invalid("temperature %g is given twice", temperature)
		}
	}
	return j.Shard.check()
}

func (j *Job) samplingAt(temperature float64) specdec.Sampling {
	sampling := j.Sampling
	sampling.Temperature = temperature
	return sampling
}

func (p *plan) describe(ctx context.Context) (s *setup, err error) {
	m, sampling := p.model, p.samplingAt(p.Temperatures[0])
	s = &setup{Version: formatVersion, Device: "unknown", Shard: p.Shard, provenance: provenance{Software: softwareVersion(), Command: p.Command}}
	s.Model = modelInfo{
		Name: m.Name, Revision: m.Revision, Digest: m.Digest,
		Format: cmp.Or(string(m.Quant), "as stored"), Weights: cmp.Or(strings.ToUpper(string(m.Quant)), m.Stored),
	}
	if s.Model.Checksum, err = checksum.Of(ctx, m.Files); err != nil {
		return nil, err
	}
	if m.Device != nil {
		s.Device = m.Device.Name()
	}
	s.decoding = decoding{
		Seed: sampling.Seed, Samples: p.Samples, Stop: p.Stop, Sampling: describeSampling(sampling),
		Temperature: sampling.Temperature, TopK: sampling.TopK, TopP: cmp.Or(sampling.TopP, 1), MinP: sampling.MinP,
	}
	suites := p.describeSuites()
	for _, temperature := range p.Temperatures {
		for i, info := range suites {
			info.Temperature, info.Sampling = temperature, describeSampling(p.samplingAt(temperature))
			s.Suites, p.sections = append(s.Suites, info), append(p.sections, &p.Suites[i])
		}
	}
	s.Template, err = p.describeTemplate()
	return s, err
}

// describeSuites leaves out their sampling.
func (p *plan) describeSuites() (all []suiteInfo) {
	for i := range p.Suites {
		suite := &p.Suites[i]
		info := suiteInfo{
			Name: strings.ToValidUTF8(cmp.Or(suite.Name, "suite"), "?"), Kind: suite.kind, Hash: suite.hash(), Prompts: len(suite.Prompts),
			Wrapper: suite.Wrapper, Protocol: suite.Protocol, MaxTokens: cmp.Or(p.MaxTokens, suite.Protocol.maxTokens()), Notes: suite.Notes,
		}
		for slices.ContainsFunc(all, func(other suiteInfo) bool { return other.Name == info.Name }) {
			info.Name += fmt.Sprint("#", i+1)
		}
		for n, prompt := range suite.Prompts {
			info.prompts = append(info.prompts, promptRef{strings.ToValidUTF8(prompt.ID, "\uFFFD"), suite.hashOf(suite.Prompts[n : n+1])[:16]})
		}
		all = append(all, info)
	}
	return all
}

// noteUnchecked tells that a folder has no checksum to hold the model to.
func (p *plan) noteUnchecked(dir string, saved modelInfo) {
	if saved.Checksum == "" && p.setup.Model.Checksum != "" {
		p.Note(dir + " is from a release that only sampled the weights, so a small change to them since then would go unnoticed")
	}
}

// describeSampling is stored in records, so its wording must never change.
func describeSampling(s specdec.Sampling) string {
	parts := []string{"greedy"}
	add := func(name string, value, idle float64) {
		if value != 0 && value != idle {
			parts = append(parts, fmt.Sprint(name, " ", value))
		}
	}
	if s.Temperature > 0 {
		parts = nil
		add("temperature", s.Temperature, 0)
		add("top-k", float64(s.TopK), 0)
		add("top-p", s.TopP, 1)
		add("min-p", s.MinP, 0)
	}
	add("repetition penalty", s.RepetitionPenalty, 1)
	add("presence penalty", s.PresencePenalty, 0)
	add("frequency penalty", s.FrequencyPenalty, 0)
	if len(s.LogitBias) > 0 {
		parts = append(parts, "logit bias "+hashOf(fmt.Sprint(s.LogitBias)))
	}
	return strings.Join(parts, ", ")
}
