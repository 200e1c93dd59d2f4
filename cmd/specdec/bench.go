package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/command/bench"
	"github.com/specdec/specdec/models"
)

type benchCmd struct {
	Shape   string      `placeholder:"NAME" help:"Time random weights of a published model's dimensions, in place of --model."`
	Rows    []int       `default:"1,16" help:"The rows of each pass."`
	Context int         `default:"256" help:"The positions before the passes."`
	Prefill int         `placeholder:"N" help:"Also time a prompt of N tokens."`
	Runs    int         `default:"5" help:"How many runs each median is of."`
	JSON    bool        `name:"json" help:"Print one object."`
	Model   modelFlags  `embed:""`
	Draft   string      `group:"Speculation" default:"auto" help:"The drafter to time: auto or none; with --shape also eagle3 or mtp; with --model also mtp, a name or a path."`
	Block   int         `group:"Speculation" placeholder:"N" help:"The drafter's block, if not its own."`
	Tree    int         `group:"Speculation" placeholder:"N" help:"Draft trees of N rows in place of chains."`
	Round   bool        `group:"Speculation" help:"Also time whole rounds: a draft, the pass that verifies it, and the commits."`
	Window  windowFlags `embed:""`
}

func (b *benchCmd) Help() string {
	return `A pass includes the logits of every row. A model with recurrent state also gets the cost of its --rollback.

Shapes: ` + strings.Join(bench.ShapeNames(), ", ") + `

Examples:
  specdec bench --shape qwen3-4b --quant q8 --rows 1,16 --prefill 128
  specdec bench --shape qwen3-8b --draft eagle3 --tree 60 --round
  specdec bench --model ./model.gguf --rows 1,4,16,64 --context 4096 --json`
}

func (b *benchCmd) Validate() error {
	if b.Draft == "" {
		return errors.New("--draft is empty: use auto, none, or a drafter's name or path")
	}
	if b.Shape != "" {
		_, err := bench.FindShape(b.Shape)
		switch {
		case err != nil:
			return err
		case b.Model.Model != defaultModel:
			return errors.New("give --shape or --model, not both")
		case !slices.Contains([]string{specdec.DraftAuto, specdec.DraftNone, bench.Eagle3, bench.MTP}, b.Draft):
			return errors.New("--shape has its own drafter, so --draft must be auto or none, or else eagle3 or mtp")
		}
	}
	return b.options().Check()
}

func (b *benchCmd) options() bench.Options {
	return bench.Options{
		Rows: b.Rows, Context: b.Context, Prefill: b.Prefill, Runs: b.Runs, Rollback: cache.Policy(b.Model.Rollback),
		Tree: b.Tree, Round: b.Round,
	}
}

func (b *benchCmd) Run(ctx context.Context, c *console) error {
	measure := b.measureModel
	if b.Shape != "" {
		measure = b.measureShape
	}
	report, err := measure(ctx, c)
	if err != nil {
		return err
	}
	if b.JSON {
		return c.printJSON(report)
	}
	_, err = fmt.Fprint(c.stdout, inert(report.String()))
	return err
}

func (b *benchCmd) measureModel(ctx context.Context, c *console) (*bench.Report, error) {
	model, err := b.Model.open(ctx, c)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	options := b.options()
	model.options.DraftBlock = b.Block
	if options.Drafter, err = model.openDrafter(ctx, b.Draft, b.Window, false); err != nil {
		return nil, err
	}
	return bench.Run(ctx, model.Name, model.Target, options)
}

func (b *benchCmd) measureShape(ctx context.Context, c *console) (*bench.Report, error) {
	shape, err := bench.FindShape(b.Shape)
	if err != nil {
		return nil, err
	}
	device, err := systemDevices(b.Model).open(ctx, c, b.Model.Device, models.Quant(b.Model.Quant))
	if err != nil {
		return nil, err
	}
	defer device.Close()
	setup := bench.Setup{
		Options: models.Options{Device: device, Quant: models.Quant(b.Model.Quant)},
		NoDraft: b.Draft == specdec.DraftNone, DraftQuant: models.Quant(b.Window.DraftQuant),
	}
	if b.Draft == bench.Eagle3 || b.Draft == bench.MTP {
		setup.Kind = b.Draft
	}
	setup.Draft.Window, setup.Draft.Sink, setup.Draft.Block = b.Window.DraftWindow, b.Window.DraftSink, b.Block
	return shape.Run(ctx, setup, b.options())
}
