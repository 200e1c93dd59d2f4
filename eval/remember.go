package eval

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"time"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/journal"
)

const jobFile = "job.json"

// A savedJob is job.json: all that a record or capture was asked for, so that a replay need not be told again.
type savedJob struct {
	Version      int       `json:"version"`
	Raw          bool      `json:"raw"`
	System       string    `json:"system"`
	Thinking     bool      `json:"thinking"`
	Date         time.Time `json:"date,omitzero"`
	MaxTokens    int       `json:"max_tokens"`
	Stop         []string  `json:"stop"`
	Samples      int       `json:"samples"`
	Temperatures []float64 `json:"temperatures"`
	TopK         int       `json:"top_k"`
	TopP         float64   `json:"top_p"`
	MinP         float64   `json:"min_p"`
	Seed         uint64    `json:"seed"`
	Repetition   float64   `json:"repetition_penalty"`
	Presence     float64   `json:"presence_penalty"`
	Frequency    float64   `json:"frequency_penalty"`
	// Bias is text, since JSON has no -Inf.
	Bias   map[int32]string `json:"logit_bias,omitempty"`
	Suites []savedSuite     `json:"suites"`
}

type savedSuite struct {
	Name     string        `json:"name"`
	Kind     string        `json:"recognised_as,omitempty"`
	Wrapper  string        `json:"wrapper,omitempty"`
	Protocol Protocol      `json:"protocol,omitempty"`
	Notes    []string      `json:"notes,omitempty"`
	Prompts  []savedPrompt `json:"prompts"`
}

type savedPrompt struct {
	ID       string            `json:"id"`
	Category string            `json:"category,omitempty"`
	History  []specdec.Message `json:"history,omitempty"`
	Turns    []string          `json:"turns"`
	Source   json.RawMessage   `json:"source,omitempty"`
}

// remember writes the job to a record's or capture's folder.
func (p *plan) remember(dir string) error {
	s := p.Sampling
	saved := savedJob{
		formatVersion, p.Raw, p.System, p.Thinking, p.Date, p.MaxTokens, p.Stop, p.Samples, p.Temperatures,
		s.TopK, s.TopP, s.MinP, s.Seed, s.RepetitionPenalty, s.PresencePenalty, s.FrequencyPenalty, map[int32]string{}, nil,
	}
	for token, bias := range s.LogitBias {
		saved.Bias[token] = fmt.Sprint(bias)
	}
	for _, suite := range p.Suites {
		prompts := make([]savedPrompt, len(suite.Prompts))
		for i, prompt := range suite.Prompts {
			prompts[i] = savedPrompt{prompt.ID, prompt.Category, prompt.History, prompt.Turns, prompt.Source}
		}
		saved.Suites = append(saved.Suites, savedSuite{suite.Name, suite.kind, suite.Wrapper, suite.Protocol, suite.Notes, prompts})
	}
	return journal.WriteFile(filepath.Join(dir, jobFile), func(w io.Writer) error { return journal.NewEncoder(w).Encode(saved) })
}

// RecordedJob returns the suites, limits, template options and sampling of the last job that added to a record, or
// of a capture with generated answers. IsCapture tells that the folder has answers for that job alone.
// The error matches fs.ErrNotExist if the folder remembers no job.
func RecordedJob(dir string) (job Job, isCapture bool, err error) {
	var s savedJob
	var m manifest
	if err := journal.ReadJSON(filepath.Join(dir, jobFile), formatVersion, &s); err != nil {
		return Job{}, false, err
	}
	if err := m.read(dir); err != nil {
		return Job{}, false, err
	}
	job = Job{Raw: s.Raw, System: s.System, Thinking: s.Thinking, Date: s.Date, MaxTokens: s.MaxTokens, Stop: s.Stop, Samples: s.Samples, Temperatures: s.Temperatures}
	job.Sampling = specdec.Sampling{
		TopK: s.TopK, TopP: s.TopP, MinP: s.MinP, Seed: s.Seed,
		RepetitionPenalty: s.Repetition, PresencePenalty: s.Presence, FrequencyPenalty: s.Frequency, LogitBias: map[int32]float32{},
	}
	for token, text := range s.Bias {
		bias, err := strconv.ParseFloat(text, 32)
		if err != nil {
			return Job{}, false, fmt.Errorf("%s is damaged: %w", filepath.Join(dir, jobFile), err)
		}
		job.Sampling.LogitBias[token] = float32(bias)
	}
	for _, saved := range s.Suites {
		suite := Suite{Name: saved.Name, Wrapper: saved.Wrapper, Protocol: saved.Protocol, Notes: saved.Notes, kind: saved.Kind}
		for _, p := range saved.Prompts {
			suite.Prompts = append(suite.Prompts, Prompt{ID: p.ID, Category: p.Category, History: p.History, Turns: p.Turns, Source: p.Source})
		}
		job.Suites = append(job.Suites, suite)
	}
	return job, m.Job != nil, nil
}
