package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/hub"
)

// These statuses are for a model's findings alone.
const (
	Doubtful Status = "doubtful" // something may be wrong
	Skipped  Status = "skipped"
)

// A ModelReport says whether one model runs rightly. It names a model on disk by the last part of its path alone.
type ModelReport struct {
	Environment
	Model     string `json:"model"`
	Revision  string `json:"revision,omitempty"`
	Digest    string `json:"digest,omitempty"`
	ModelType string `json:"model_type,omitempty"`
	Stored    string `json:"stored,omitempty"`
	Device    string `json:"device"`
	Quant     string `json:"quant,omitempty"`

	WeightBytes int       `json:"weight_bytes,omitempty"`
	StateBytes  int       `json:"state_bytes,omitempty"` // for a text of sampleContext tokens
	Perplexity  float64   `json:"perplexity,omitempty"`
	Answer      string    `json:"answer,omitempty"` // the start of the model's own, to the built-in question
	Findings    []Finding `json:"findings"`
}

// A Finding is the outcome of one check of a model.
type Finding struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
}

// ModelOptions say what to examine.
type ModelOptions struct {
	// Options load the model and its drafter. Device is required.
	Options specdec.Options
	// Download allows weights to be downloaded. Without it, a model that is not on disk is judged by its headers.
	Download bool
}

type examination struct {
	*ModelReport
	ModelOptions
	name  string
	paths *strings.Replacer // hides where the model lies
}

func (e *examination) add(name string, status Status, format string, args ...any) {
	e.Findings = append(e.Findings, Finding{name, status, e.paths.Replace(fmt.Sprintf(format, args...))})
}

// ExamineModel checks a model. It fails only if the model cannot be found, or ctx ends.
func ExamineModel(ctx context.Context, name string, options ModelOptions) (*ModelReport, error) {
	view, err := hub.Peek(ctx, name, hub.Options{Progress: options.Options.Progress, Warn: options.Options.Warn})
	if err != nil {
		return nil, err
	}
	report := &ModelReport{
		Environment: environment(), Model: shortName(name), Revision: view.Revision, Device: options.Options.Device.Name(), Quant: string(options.Options.Quant),
	}
	e := &examination{report, options, name, strings.NewReplacer(view.Path+":", report.Model+":")}
	switch loads := e.readHeaders(view); {
	case !loads:
	case view.Remote > 0 && !options.Download:
		e.add("weights", Skipped, "it should load; --download fetches its %s and runs it", size(view.Remote))
	default:
		e.run(ctx)
	}
	return report, ctx.Err()
}

// shortName is the last part of a path, and all of any other name.
func shortName(name string) string {
	absolute, err := filepath.Abs(name)
	if _, missing := os.Stat(name); err != nil || missing != nil {
		return name
	}
	return filepath.Base(absolute)
}

// Has reports whether some finding has the status.
func (r *ModelReport) Has(status Status) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Status == status })
}

// String is a line for each finding, under what a bug report needs.
func (r *ModelReport) String() string {
	var text strings.Builder
	r.print(&text)
	for _, line := range [...][2]string{
		{"model", r.Model}, {"revision", r.Revision}, {"digest", r.Digest}, {"model_type", r.ModelType},
		{"stored as", r.Stored}, {"converted to", r.Quant}, {"device", r.Device},
	} {
		if line[1] != "" {
			fmt.Fprintf(&text, "%s: %s\n", line[0], line[1])
		}
	}
	text.WriteString("\n")
	for _, f := range r.Findings {
		fmt.Fprintf(&text, "%-12s %-9s %s\n", f.Name, f.Status, f.Detail)
	}
	if r.Answer != "" {
		fmt.Fprintf(&text, "\n%s\n%q\n", question, r.Answer)
	}
	return text.String()
}
