// Package metal runs models on the GPU of Apple silicon, without cgo.
//
// It is checked in an emulator on Linux and has not run on Apple hardware. The command "specdec doctor" compares
// it with the CPU on a Mac.
package metal

import (
	"fmt"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/metal/internal/mtl"
	"github.com/specdec/specdec/target"
)

// ErrNoDevice is what New's error wraps on a computer that has no Metal at all.
var ErrNoDevice = mtl.ErrNoDevice

// Options configure a device. There are none yet.
type Options struct{}

// New opens the default GPU and compiles the kernels for it. Close it to free its memory.
func New(Options) (*target.Device, error) {
	lookup, err := mtl.System()
	if err != nil {
		return nil, err
	}
	d, err := open(lookup, kernelSource())
	if err != nil {
		return nil, err
	}
	return opaque.New[target.Device](backend.NewHandle(d)), nil
}

func open(lookup mtl.Lookup, source string) (*device, error) {
	gpu, err := mtl.Open(lookup, source)
	if err != nil {
		return nil, fmt.Errorf("metal: %w", err)
	}
	return &device{gpu: gpu, name: gpu.Name, maxWork: maxWork, live: map[*buffer]struct{}{}}, nil
}
