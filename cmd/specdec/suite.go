package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/eval"
)

// suiteFlags say which prompts to read.
type suiteFlags struct {
	Suite          []string `group:"Suites" sep:"none" placeholder:"FILE" help:"JSON, JSON Lines, CSV, TSV, a prompt a line or Parquet, compressed or not. May be repeated. The default is 20 built-in prompts."`
	Field          string   `group:"Suites" placeholder:"NAME" help:"The field or column that holds the prompt, which is then taken alone."`
	PromptTemplate string   `group:"Suites" placeholder:"TEXT" help:"Make the prompt of several fields, as in '{context}\\n\\n{question}'."`
	PerCategory    int      `group:"Suites" placeholder:"N" help:"Use N prompts of each category."`
	Limit          int      `group:"Suites" placeholder:"N" help:"Use N prompts of each suite."`
	Protocol       string   `group:"Suites" default:"" enum:",dflash,spec-bench" placeholder:"NAME" help:"Take the subset, length and averaging of dflash or spec-bench."`
	NoWrapper      bool     `group:"Suites" help:"Leave out the DFlash benchmark's wrappers for GSM8K, MATH-500 and HumanEval."`
}

func (f *suiteFlags) Validate() error {
	if slices.Contains(f.Suite, "") {
		return errors.New("--suite is empty")
	}
	return nil
}

func (f *suiteFlags) options() eval.SuiteOptions {
	// A shell leaves \n as two characters.
	template := strings.NewReplacer(`\\n`, `\n`, `\n`, "\n").Replace(f.PromptTemplate)
	return eval.SuiteOptions{Field: f.Field, Template: template, PerCategory: f.PerCategory, Limit: f.Limit, Protocol: eval.Protocol(f.Protocol)}
}

// read tells at once what it assumed or left out, so that a long run is not spent on the wrong prompts.
func (f *suiteFlags) read(c *console, paths []string, options eval.SuiteOptions) (suites []eval.Suite, err error) {
	for _, path := range paths {
		suite, err := eval.ReadSuite(path, options)
		if err != nil {
			return nil, err
		}
		if f.NoWrapper {
			suite.Wrapper = ""
		}
		for _, note := range suite.Notes {
			c.note(suite.Name + ": " + note)
		}
		suites = append(suites, suite)
	}
	return suites, nil
}

type promptsCmd struct {
	Suites suiteFlags `embed:""`
}

func (*promptsCmd) Help() string {
	return `Prints a JSON object for each prompt, as eval, capture, adapt and the trainer read it. It loads no model.

Example:
  specdec prompts --suite question.jsonl --per-category 2`
}

// A promptLine has its turns without the wrapper, in which {prompt} stands for a turn.
type promptLine struct {
	Suite    string            `json:"suite"`
	ID       string            `json:"id"`
	Category string            `json:"category,omitempty"`
	History  []specdec.Message `json:"history,omitempty"`
	Turns    []string          `json:"turns"`
	Answers  []string          `json:"answers,omitempty"`
	Wrapper  string            `json:"wrapper,omitempty"`
}

func (p *promptsCmd) Run(c *console) error {
	suites, err := p.Suites.read(c, orZero(p.Suites.Suite), p.Suites.options())
	if err != nil {
		return evalError(err)
	}
	for _, suite := range suites {
		for _, prompt := range suite.Prompts {
			if err := c.printJSON(promptLine{suite.Name, prompt.ID, prompt.Category, prompt.History, prompt.Turns, prompt.Answers, suite.Wrapper}); err != nil {
				return err
			}
		}
	}
	return nil
}
