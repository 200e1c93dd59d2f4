// Package doctor checks devices against the CPU and chooses one, and checks that a model runs rightly.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/conformance"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// A Kind is a way to open a device.
type Kind struct {
	Name string
	Open func() (*target.Device, error)
	// Absent is what Open's error wraps on a computer that has no such device.
	Absent error
	// Unproven devices must pass a quick comparison before they are chosen.
	Unproven bool
}

// A Check is the outcome of one comparison.
type Check struct {
	Name string `json:"name"`
	// Error is the largest difference from the reference, relative to the largest magnitude.
	Error   float64 `json:"error"`
	Failure string  `json:"failure,omitempty"`
}

// A format is also the most by which its logits may differ from those in float32.
type format struct {
	backend.Format
	quant     models.Quant
	tolerance float64
}

func allFormats() []format {
	return []format{
		{backend.F32, models.F32, 1e-4}, {backend.BF16, models.BF16, 0.08},
		{backend.Q8, models.Q8, 0.15}, {backend.Q4, models.Q4, 0.15}, // activations may be in 8 bits too
	}
}

// tryFormat packs a tiny matrix.
func tryFormat(device backend.Backend, f format) error {
	m, err := device.Pack(backend.Weights{Parts: []weight.Tensor{conformance.Invent("probe", []int{32, 32})}, Format: f.Format})
	if err == nil {
		m.Free()
	}
	return err
}

// quickOperations are what drafters and routers use, and the models of a comparison do not.
func quickOperations() []string {
	return []string{"top-k/8-of-1031", "block-conv/64-channels-2-taps", "attention/16-bit/block", "experts/f32/3-of-37"}
}

// compare runs models in each format beside the CPU, and then operations beside float64.
func compare(ctx context.Context, device backend.Backend, formats []format, operations []conformance.Check) ([]Check, error) {
	var checks []Check
	record := func(name string, worst float64, err error) {
		check := Check{Name: name}
		if !math.IsNaN(worst) && !math.IsInf(worst, 0) {
			check.Error = worst
		}
		if err != nil {
			check.Failure = err.Error()
		}
		checks = append(checks, check)
	}
	for _, f := range formats {
		for _, m := range randomModels() {
			worst, err := m.compare(ctx, device, f)
			record(fmt.Sprintf("model/%s/%s", f.quant, m.name), worst, err)
		}
	}
	for _, operation := range operations {
		if ctx.Err() == nil {
			worst, err := operation.Run(device)
			record(operation.Name, worst, err)
		}
	}
	return checks, ctx.Err()
}

// Choose opens the first of the kinds that is present and fit for the format, and nil if none is. It tells refused
// why it passed over each one that is present.
func Choose(ctx context.Context, kinds []Kind, quant models.Quant, refused func(kind string, reason error)) (*target.Device, error) {
	for _, kind := range kinds {
		device, err := kind.Open()
		if err == nil {
			if err = kind.vet(ctx, backend.Of(device), quant); err == nil {
				return device, nil
			}
			_ = device.Close() // the reason says more
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if !errors.Is(err, kind.Absent) {
			refused(kind.Name, err)
		}
	}
	return nil, nil
}

func (k Kind) vet(ctx context.Context, device backend.Backend, quant models.Quant) error {
	formats := allFormats() // a checkpoint may be stored in any
	if quant != models.Stored {
		formats = slices.DeleteFunc(formats, func(f format) bool { return f.quant != quant })
		for _, f := range formats {
			if err := tryFormat(device, f); err != nil {
				return err
			}
		}
	}
	if !k.Unproven {
		return nil
	}
	operations := slices.DeleteFunc(conformance.Checks(conformance.Options{}), func(c conformance.Check) bool {
		return !slices.Contains(quickOperations(), c.Name)
	})
	checks, err := compare(ctx, device, formats, operations)
	if i := slices.IndexFunc(checks, Check.failed); i >= 0 {
		return fmt.Errorf("it failed the check %s: %s", checks[i].Name, checks[i].Failure)
	}
	return err
}

func (c Check) failed() bool { return c.Failure != "" }
