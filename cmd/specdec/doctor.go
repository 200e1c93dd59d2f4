package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/specdec/specdec/internal/command/doctor"
)

type doctorCmd struct {
	Device string `default:"all" enum:"all,cpu,cuda,metal" help:"One of all, cpu, cuda, metal."`
	Small  bool   `help:"Leave out the checks on the shapes of real models."`
	JSON   bool   `help:"Print one JSON object, with every check."`
}

func (d *doctorCmd) Run(ctx context.Context, c *console) error {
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
	if d.JSON {
		err = c.printJSON(report)
	} else {
		_, err = fmt.Fprint(c.stdout, inert(report.String()))
	}
	switch {
	case err != nil:
		return err
	case report.Has(doctor.Failed):
		return exitError{errors.New("a device gave wrong results: please put this output in a bug report"), exitMismatch}
	case report.Has(doctor.Unusable), d.Device != "all" && report.Has(doctor.Absent):
		return errors.New("a device could not be opened")
	}
	return nil
}
