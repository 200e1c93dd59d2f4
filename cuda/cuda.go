// Package cuda runs models on an NVIDIA GPU, Ampere or newer, with weights of 32 down to 4 bits.
//
// It needs Linux and NVIDIA's driver, version 550 or newer, but no CUDA toolkit and no cgo.
// Importing it makes a Linux program dynamically linked.
package cuda

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/cuda/internal/driver"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/target"
)

// Options choose the GPU. The zero value takes the first.
type Options struct {
	// GPU is the card's index among those that CUDA_VISIBLE_DEVICES leaves.
	GPU int
	// QuantisedCache keeps keys and values in 8 bits rather than 16, which nearly halves their memory and changes logits
	// slightly. A model in F32 keeps them in F32 all the same, and a block drafter its own in 16 bits.
	QuantisedCache bool
}

// ErrNoDevice is in the error from New if there is no NVIDIA driver or GPU at all.
var ErrNoDevice = driver.ErrNoDevice

// New opens a GPU. Without a usable one, the error says what is missing.
func New(options Options) (*target.Device, error) {
	d, err := open(driver.Library, options.GPU, false)
	if err != nil {
		return nil, err
	}
	d.quantisesKV = options.QuantisedCache
	return opaque.New[target.Device](backend.NewHandle(d)), nil
}

var errClosed = errors.New("cuda: the device is closed")

// A device is a backend.Backend. Its operations append launches to a queue, which becomes CUDA graphs.
type device struct {
	stream        *driver.Stream
	hopper        bool // the kernels use Hopper's own instructions
	quantisesKV   bool
	functions     [kernelCount]driver.Function
	enoughBlocks  int
	workspaceStep int

	queue     queue
	graphs    graphs
	buffers   map[*buffer]struct{}
	scratch   scratch
	pass      pass
	planner   planner
	handoff   handoff
	mailboxes []*mailbox

	err    error // the first since the last Sync; operations do nothing while it is set
	closed bool
}

// open takes the portable kernels if told to, even on a card that has its own.
func open(library string, index int, portable bool) (*device, error) {
	stream, err := driver.Open(library, index)
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	d := &device{
		stream: stream, hopper: stream.Major == 9 && !portable, buffers: map[*buffer]struct{}{},
		enoughBlocks: defaultEnoughBlocks, workspaceStep: defaultWorkspaceStep,
		planner: planner{multiprocessors: stream.Multiprocessors},
	}
	if err := d.loadKernels(); err != nil {
		_ = stream.Close() // the first failure says more
		return nil, fmt.Errorf("cuda: %w", err)
	}
	return d, nil
}

func (d *device) Name() string {
	details := d.stream.Name + ", compute_80"
	if d.hopper {
		details = d.stream.Name + ", sm_90a"
	}
	if d.quantisesKV {
		details += ", 8-bit cache"
	}
	return "cuda (" + details + ")"
}

func (d *device) QuantisesKV() bool { return d.quantisesKV }

func (d *device) fail(err error) {
	if d.err == nil && err != nil {
		d.err = fmt.Errorf("cuda: %w", err)
	}
}

func (d *device) failf(format string, args ...any) { d.fail(fmt.Errorf(format, args...)) }

// ready sends off all that came before, for a call that goes straight to the driver, and reports whether to make it.
func (d *device) ready() bool {
	d.settle()
	d.flush()
	return d.err == nil
}

func (d *device) Sync() error {
	if d.closed {
		return errClosed
	}
	d.ready()
	d.fail(d.stream.Sync())
	return d.takeError()
}

func (d *device) takeError() error {
	err := d.err
	if err != nil && !d.closed {
		d.err = nil
		d.pass.forgetTables() // some may not have reached the card
	}
	return err
}

func (d *device) Close() error {
	if d.closed {
		return nil
	}
	d.ready()
	d.fail(d.stream.Sync())
	for b := range d.buffers {
		d.release(b)
	}
	for _, m := range d.mailboxes {
		d.fail(m.free(d.stream))
	}
	d.fail(d.graphs.free(d.stream))
	d.fail(d.stream.Close())
	err := d.err
	d.err, d.closed = errClosed, true
	return err
}

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }

func flag(set bool) int32 {
	if set {
		return 1
	}
	return 0
}
