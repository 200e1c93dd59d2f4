// Package conformance checks a device against the contract in package backend: each operation against
// arithmetic in float64, and row invariance bit for bit. Tests run it through package backendtest; it does
// not import testing, so that the command can also run it on a user's device.
package conformance

import (
	"errors"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// Options choose the checks.
type Options struct {
	// Formats are those that the device offers; nil means all.
	Formats []backend.Format
	// Small leaves out the shapes of real models, which are too slow for an emulator.
	Small bool
}

// Formats lists all that a device can offer.
func Formats() []backend.Format {
	return []backend.Format{backend.F32, backend.BF16, backend.Q8, backend.Q4}
}

// A Check is one operation on one shape.
type Check struct {
	Name string
	body func(*rig)
}

// Checks lists the suite.
func Checks(o Options) []Check {
	if o.Formats == nil {
		o.Formats = Formats()
	}
	return slices.Concat(memoryChecks(), rowChecks(o), matrixChecks(o), attentionChecks(o), recurrentChecks(o), branchChecks())
}

// Run returns the largest error against the reference, relative to a result's largest magnitude, and the first
// breach of the contract. It frees what it allocated.
func (c Check) Run(device backend.Backend) (worst float64, err error) {
	r := newRig(device, c.Name)
	defer func() {
		switch failure := recover().(type) {
		case nil:
		case breach:
			err = failure.error
		default:
			panic(failure)
		}
		worst, err = r.worst, errors.Join(err, r.Sync())
		for _, owned := range r.owned {
			owned.Free()
		}
	}()
	c.body(r)
	return 0, nil
}
