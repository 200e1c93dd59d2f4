package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/command/doctor"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// devices are the CPU and then the GPUs, in the order that auto tries those.
type devices []doctor.Kind

func systemDevices(f modelFlags) devices {
	return append(devices{{Name: "cpu", Open: func() (*target.Device, error) { return cpu.New(cpu.Options{Threads: f.Threads}) }}}, gpus(f)...)
}

// named takes a value of --device.
func (d devices) named(name string) doctor.Kind {
	return d[slices.IndexFunc(d, func(k doctor.Kind) bool { return k.Name == name })]
}

func (d devices) open(ctx context.Context, c *console, name string, quant models.Quant) (*target.Device, error) {
	if name != "auto" {
		return d.named(name).Open()
	}
	gpu, err := doctor.Choose(ctx, d[1:], quant, c.passOver)
	if gpu != nil || err != nil {
		return gpu, err
	}
	return d.named("cpu").Open()
}

// openModel also falls back to the CPU if a GPU refuses the format or is too small, which shows only in the checkpoint.
func (d devices) openModel(ctx context.Context, c *console, device, name string, options specdec.Options) (*loaded, error) {
	var err error
	if options.Device, err = d.open(ctx, c, device, options.Quant); err != nil {
		return nil, err
	}
	model, err := specdec.OpenModel(ctx, name, options)
	if err == nil {
		return &loaded{model, options}, nil
	}
	kind, _, _ := strings.Cut(options.Device.Name(), " ")
	refused := errors.Is(err, errors.ErrUnsupported) || errors.Is(err, target.ErrOutOfMemory)
	if err = errors.Join(err, options.Device.Close()); device != "auto" || kind == "cpu" || !refused {
		return nil, err
	}
	c.passOver(kind, err)
	return d.openModel(ctx, c, "cpu", name, options)
}

// passOver keeps to the reason's first line, since a compiler's can fill a screen.
func (c *console) passOver(kind string, reason error) {
	line, _, _ := strings.Cut(strings.TrimPrefix(reason.Error(), kind+": "), "\n")
	c.note(fmt.Sprintf("using the CPU, not %s: %s (see specdec doctor; --device cpu skips this)", kind, line))
}
