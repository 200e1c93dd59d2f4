package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/adapt"
	"github.com/specdec/specdec/eval"
)

type adaptCmd struct {
	Out    string     `required:"" placeholder:"DIR" help:"The folder to write."`
	From   string     `placeholder:"DRAFTER" help:"The block drafter to start from. The default is the best known one with the model's vocabulary."`
	Donor  string     `placeholder:"MODEL" help:"The model that --from was trained for, if it does not say."`
	Tokens int        `default:"${adaptTokens}" help:"How many tokens to fit on. More give a better drafter."`
	Suite  []string   `sep:"none" placeholder:"FILE" help:"Prompts like those that you will send, in any form that eval reads. May be repeated. Built-in prompts follow them."`
	Field  string     `placeholder:"NAME" help:"The field or column that holds the prompt, where that is in doubt."`
	Date   time.Time  `format:"2006-01-02" placeholder:"YYYY-MM-DD" help:"The date for a chat template that prints one. The default is 2024-07-26."`
	JSON   bool       `name:"json" help:"Print one object."`
	Model  modelFlags `embed:""`
}

func (*adaptCmd) Help() string {
	return `The model answers prompts, and a least-squares fit teaches another model's drafter to read its hidden states.
The same command resumes after an interruption. Afterwards --draft DIR loads the result, and --draft auto finds it.

Examples:
  specdec adapt --model ./my-fine-tune --out ./my-drafter
  specdec adapt --model HuggingFaceTB/SmolLM2-360M-Instruct --tokens 10000 --suite prompts.jsonl --out drafter`
}

func (a *adaptCmd) Validate() error {
	switch {
	case a.Tokens < adapt.MinTokens || a.Tokens > adapt.MaxTokens:
		return fmt.Errorf("--tokens must be from %d to %d", adapt.MinTokens, adapt.MaxTokens)
	case a.Donor != "" && a.From == "":
		return errors.New("--donor needs --from")
	case slices.Contains(a.Suite, ""):
		return errors.New("--suite is empty")
	}
	return nil
}

func (a *adaptCmd) Run(ctx context.Context, c *console) error {
	prompts, err := a.readPrompts(c)
	if err != nil {
		return evalError(err)
	}
	model, err := a.Model.open(ctx, c)
	if err != nil {
		return err
	}
	defer model.Close()
	p := &progress{console: c, unit: "tokens"}
	report, err := adapt.Run(ctx, model.Model, adapt.Options{
		Out: a.Out, From: a.From, Donor: a.Donor, Tokens: a.Tokens, Prompts: prompts, Date: a.Date, Threads: a.Model.Threads,
		Progress: p.update, Note: p.note, Download: c.downloads(),
	})
	p.clear()
	switch {
	case errors.Is(err, adapt.ErrNoDonor):
		return usageError("%w with --donor", err)
	case err != nil:
		return err
	case a.JSON:
		return c.printJSON(report)
	}
	_, err = fmt.Fprintf(c.stdout, "The drafter in %s was fitted on %d tokens.\nOn held-out text it gives %.2f tokens a round, and lookup gives %.2f.\n",
		inert(a.Out), report.Tokens, report.Acceptance, report.LookupAcceptance)
	return err
}

// readPrompts takes the first turn of each prompt, from the suites in turn, so that a short run has some of each.
func (a *adaptCmd) readPrompts(c *console) (prompts [][]specdec.Message, err error) {
	suites, longest := make([]eval.Suite, len(a.Suite)), 0
	for i, path := range a.Suite {
		if suites[i], err = eval.ReadSuite(path, eval.SuiteOptions{Field: a.Field}); err != nil {
			return nil, err
		}
		for _, note := range suites[i].Notes {
			c.note(path + ": " + note)
		}
		longest = max(longest, len(suites[i].Prompts))
	}
	for i := range longest {
		for _, suite := range suites {
			if i < len(suite.Prompts) {
				prompt := suite.Prompts[i]
				content := strings.ReplaceAll(cmp.Or(suite.Wrapper, "{prompt}"), "{prompt}", prompt.Turns[0])
				prompts = append(prompts, append(slices.Clip(prompt.History), specdec.Message{Role: "user", Content: content}))
			}
		}
	}
	return prompts, nil
}
