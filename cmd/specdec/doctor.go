package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cmd/specdec/bundled"
	"github.com/specdec/specdec/internal/command/doctor"
	"github.com/specdec/specdec/models"
)

type doctorCmd struct {
	Device string `default:"all" enum:"all,cpu,cuda,metal" help:"One of all, cpu, cuda, metal."`
	Small  bool   `help:"Leave out the checks on the shapes of real models."`
	JSON   bool   `help:"Print one JSON object, with every check."`

	Model    string `group:"Model" placeholder:"NAME" help:"Check this model instead, on the device that generate would take unless one is named."`
	Download bool   `group:"Model" help:"Download its weights if need be. Without this, a model that is not on disk is judged by its headers."`
	Quant    string `group:"Model" default:"" enum:",f32,bf16,fp8,q8,q4" placeholder:"FORMAT" help:"One of f32, bf16, fp8, q8, q4. The default is as stored."`
	Draft    string `group:"Model" default:"recycle" help:"The drafter to check it with, as for generate."`
}

func (d *doctorCmd) Validate() error {
	if d.Model == "" && (d.Download || d.Quant != "" || d.Draft != specdec.DraftRecycle) {
		return errors.New("--download, --quant and --draft need --model")
	}
	return nil
}

func (d *doctorCmd) Run(ctx context.Context, c *console) error {
	if d.Model != "" {
		return d.examineModel(ctx, c, systemDevices(modelFlags{}))
	}
	return d.examine(ctx, c, systemDevices(modelFlags{}))
}

func (d *doctorCmd) examine(ctx context.Context, c *console, kinds devices) error {
	if d.Device != "all" {
		kinds = devices{kinds.named(d.Device)}
	}
	if isTerminal(c.stderr) {
		c.note("checking each device, which takes some seconds")
	}
	report, err := doctor.Examine(ctx, kinds, d.Small)
	if err != nil {
		return err
	}
	switch err := d.print(c, report); {
	case err != nil:
		return err
	case report.Has(doctor.Failed):
		return exitError{errors.New("a device gave wrong results: please put this output in a bug report"), exitMismatch}
	case report.Has(doctor.Unusable), d.Device != "all" && report.Has(doctor.Absent):
		return errors.New("a device could not be opened")
	}
	return nil
}

func (d *doctorCmd) examineModel(ctx context.Context, c *console, kinds devices) (err error) {
	options := specdec.Options{Quant: models.Quant(d.Quant), Draft: d.Draft, Catalog: bundled.Find, Progress: c.downloads(), Warn: c.note}
	kind := d.Device
	if kind == "all" {
		kind = "auto"
	}
	if options.Device, err = kinds.open(ctx, c, kind, options.Quant); err != nil {
		return err
	}
	defer options.Device.Close()
	report, err := doctor.ExamineModel(ctx, d.Model, doctor.ModelOptions{Options: options, Download: d.Download})
	if err != nil {
		return err
	}
	switch err := d.print(c, report); {
	case err != nil:
		return err
	case report.Has(doctor.Failed):
		return exitError{errors.New("the model failed a check: if it works elsewhere, please put this output in a bug report"), exitMismatch}
	case report.Has(doctor.Unusable):
		return errors.New("the model does not fit this device")
	}
	return nil
}

func (d *doctorCmd) print(c *console, report fmt.Stringer) error {
	if d.JSON {
		return c.printJSON(report)
	}
	_, err := fmt.Fprint(c.stdout, inert(report.String()))
	return err
}
