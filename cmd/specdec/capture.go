package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/specdec/specdec/eval"
)

type captureCmd struct {
	Out       string   `required:"" placeholder:"DIR" help:"The folder to write."`
	Layers    string   `required:"" placeholder:"1,9" help:"Layers, counting from 0, or all. A layer's state is its output, before the final norm."`
	Answers   string   `default:"none" enum:"none,given,generated" help:"What follows each prompt: none, given (the suite's) or generated."`
	Positions string   `default:"all" enum:"all,last,prompt,answer" help:"The tokens to keep: all, last, prompt or answer."`
	DType     string   `name:"dtype" default:"" enum:",f32,bf16" placeholder:"TYPE" help:"f32 or bf16. The default is f32, and bf16 in a trainer's layout."`
	Final     bool     `help:"Add each token's final state, after the last norm."`
	LossMask  bool     `help:"Add a mask that is 1 for the answer's tokens."`
	Layout    string   `default:"" enum:",speculators,specforge" placeholder:"TRAINER" help:"Write the files that speculators or specforge trains from."`
	JSON      bool     `name:"json" help:"Print the counts of files and tokens, and the skipped prompts."`
	Job       jobFlags `embed:""`
}

func (*captureCmd) Help() string {
	return `Writes a safetensors file a prompt, with hidden_states [tokens, layers, hidden] and token_ids, and lists
them in index.jsonl. The size is stated first, and the same command resumes after an interruption.

Examples:
  specdec capture --suite prompts.txt --layers 1,9 --out states
  specdec capture --suite gsm8k.jsonl --layers all --answers given --positions last --out probes
  specdec capture --suite train.parquet --layers 1,15,28 --answers generated --layout speculators --out data`
}

func (cc *captureCmd) Validate() error {
	if cc.Layers == "" {
		return nil // the parser says that it is missing
	}
	_, err := parseLayers(cc.Layers, 0)
	return err
}

func parseLayers(list string, count int) ([]int, error) {
	var layers []int
	if list == "all" {
		for layer := range count {
			layers = append(layers, layer)
		}
		return layers, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		layer, err := strconv.Atoi(strings.TrimSpace(item))
		if err != nil {
			return nil, usageError("--layers is %q, and must be all or numbers such as 1,9", list)
		}
		layers = append(layers, layer)
	}
	return layers, nil
}

func (cc *captureCmd) Run(ctx context.Context, c *console) error {
	job, progress, err := cc.Job.job(c, cc.Out)
	if err == nil {
		err = cc.Job.orBuiltIn(c, &job)
	}
	if err != nil {
		return evalError(err)
	}
	model, err := cc.Job.open(ctx, c, &job)
	if err != nil {
		return err
	}
	defer model.Close()
	options := eval.CaptureOptions{
		Job: job, Answers: eval.Answers(cc.Answers), Positions: eval.Positions(cc.Positions),
		BF16: cc.DType == "bf16" || cc.DType == "" && cc.Layout != "", Final: cc.Final, LossMask: cc.LossMask, Layout: eval.Layout(cc.Layout),
	}
	if options.Layers, err = parseLayers(cc.Layers, model.Target.Info().Layers); err != nil {
		return err
	}
	captured, err := eval.Capture(ctx, model.Model, options)
	if progress.clear(); err != nil {
		return evalError(err)
	}
	if cc.JSON {
		return c.printJSON(captured)
	}
	c.note(fmt.Sprintf("files: %d, tokens: %d, prompts skipped: %d; the index is %s",
		captured.Files, captured.Tokens, len(captured.Skipped), filepath.Join(cc.Out, "index.jsonl")))
	return nil
}
