package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/specdec/specdec/eval"
)

// recall takes from the record's own job whatever the command line leaves unsaid. A --suite starts a new job in a
// record, but a capture has answers for only one.
func (e *evalCmd) recall(c *console, job *eval.Job, typed map[string]int) error {
	if e.Record == "" {
		return nil
	}
	saved, isCapture, err := eval.RecordedJob(e.Record)
	if errors.Is(err, fs.ErrNotExist) || err == nil && typed["suite"] > 0 && !isCapture {
		return nil
	}
	if err != nil {
		return err
	}
	if job.Suites, err = e.Job.Suites.recall(saved.Suites, job.Suites); err != nil {
		return err
	}
	for flag, take := range map[string]func(){
		"max-tokens":  func() { job.MaxTokens = saved.MaxTokens },
		"samples":     func() { job.Samples = saved.Samples },
		"temperature": func() { job.Temperatures = saved.Temperatures },
		"top-k":       func() { job.Sampling.TopK = saved.Sampling.TopK },
		"top-p":       func() { job.Sampling.TopP = saved.Sampling.TopP },
		"min-p":       func() { job.Sampling.MinP = saved.Sampling.MinP },
		"seed":        func() { job.Sampling.Seed = saved.Sampling.Seed },
		"stop":        func() { job.Stop = saved.Stop },
		"date":        func() { job.Date = saved.Date },
	} {
		// The model's own sampling is applied later, but a list of temperatures would win over it.
		if typed[flag] == 0 && (typed["sampling"] == 0 || flag != "temperature") {
			take()
		}
	}
	// A raw prompt has no template, so --raw and the template's settings override each other.
	if typed["raw"]+typed["system"]+typed["thinking"] == 0 {
		job.Raw = saved.Raw
	}
	if !job.Raw && typed["system"] == 0 {
		job.System = saved.System
	}
	if !job.Raw && typed["thinking"] == 0 {
		job.Thinking = saved.Thinking
	}
	if s, to := saved.Sampling, &job.Sampling; typed["sampling"] == 0 { // No flag sets these.
		to.RepetitionPenalty, to.PresencePenalty, to.FrequencyPenalty, to.LogitBias = s.RepetitionPenalty, s.PresencePenalty, s.FrequencyPenalty, s.LogitBias
	}
	var names []string
	for _, suite := range job.Suites {
		names = append(names, fmt.Sprintf("%d of %s", len(suite.Prompts), suite.Name))
	}
	c.note(fmt.Sprintf("%s remembers its prompts (%s), limits and sampling; flags override them", e.Record, strings.Join(names, ", ")))
	return nil
}

// recall picks among a record's prompts as the flags say. Of suites that were named with no limit, it keeps those
// prompts that the record has.
func (f *suiteFlags) recall(saved, named []eval.Suite) (_ []eval.Suite, err error) {
	options := f.options()
	if len(f.Suite) > 0 {
		for i := range named {
			n := slices.IndexFunc(saved, func(s eval.Suite) bool { return s.Name == named[i].Name })
			if n >= 0 && options.Limit == 0 && options.PerCategory == 0 && options.Protocol == "" && holds(named[i], saved[n]) {
				named[i] = saved[n]
			}
		}
		return named, nil
	}
	for i := range saved {
		if f.NoWrapper {
			saved[i].Wrapper = ""
		}
		if options.Protocol != "" {
			saved[i].Protocol = options.Protocol
		}
		subset := eval.SuiteOptions{Limit: options.Limit, PerCategory: options.PerCategory}
		if saved[i].Protocol == eval.SpecBench {
			subset.Protocol = eval.SpecBench // It groups categories. DFlash's would shuffle the prompts again.
		}
		if saved[i], err = saved[i].Subset(subset); err != nil {
			return nil, err
		}
	}
	return saved, nil
}

// holds reports whether a suite has all the prompts of a part.
func holds(suite, part eval.Suite) bool {
	turns := map[string][]string{}
	for _, p := range suite.Prompts {
		turns[p.ID] = p.Turns
	}
	return !slices.ContainsFunc(part.Prompts, func(p eval.Prompt) bool { return !slices.Equal(turns[p.ID], p.Turns) })
}
