package mtl

import (
	"errors"
	"fmt"
	"unsafe"
)

// ErrNoDevice means that this computer has no Metal at all.
var ErrNoDevice = errors.New("there is no Metal device")

const (
	familyApple7      = 1007 // M1, the first with simdgroup reductions
	familyMetal3      = 5001 // has GPU addresses
	languageVersion3  = 3 << 16
	mathModeSafe      = 0
	functionsPrecise  = 1
	storageModeShared = 0
	usageReadWrite    = 1 | 2
	statusCompleted   = 4

	// Lanes is the width of a simdgroup.
	Lanes = 32
)

// A Device is a GPU with a queue and a library of kernels. One goroutine uses it at a time.
type Device struct {
	Name string
	// MaxBuffer limits one buffer, and WorkingSet all of them.
	MaxBuffer, WorkingSet int

	*objc
	device, queue, library Object
	pipelines              map[string]Pipeline
}

// Open compiles source, which is in version 3.0 of the shading language, on the default GPU.
func Open(lookup Lookup, source string) (*Device, error) {
	o, err := loadRuntime(lookup)
	if err != nil {
		return nil, fmt.Errorf("loading Metal: %w", err)
	}
	defer o.pool()()
	d := &Device{objc: o, device: o.findDevice(), pipelines: map[string]Pipeline{}}
	if d.device == 0 {
		return nil, ErrNoDevice
	}
	if err := d.start(source); err != nil {
		d.Close()
		return nil, fmt.Errorf("%s: %w", d.Name, err)
	}
	return d, nil
}

// findDevice tries both ways, since each is known to find nothing where the other works.
func (o *objc) findDevice() Object {
	if device := call(o.defaultDevice); device != 0 {
		return device
	}
	all := call(o.allDevices)
	defer o.release(all)
	if all == 0 || o.send(all, "count") == 0 {
		return 0
	}
	return o.send(o.send(all, "objectAtIndex:", 0), "retain")
}

func (d *Device) start(source string) error {
	d.Name = d.goString(d.send(d.device, "name"))
	if !d.ask(d.device, "supportsFamily:", familyApple7) || !d.ask(d.device, "supportsFamily:", familyMetal3) {
		return errors.New("the kernels need an M1 or later, macOS 13 or later, and no virtual machine")
	}
	d.MaxBuffer, d.WorkingSet = int(d.send(d.device, "maxBufferLength")), int(d.send(d.device, "recommendedMaxWorkingSetSize"))
	d.queue = d.send(d.device, "newCommandQueue")
	if d.queue == 0 {
		return errors.New("no command queue could be made")
	}
	return d.compile(source)
}

func (d *Device) compile(source string) error {
	options := d.send(d.send(d.class("MTLCompileOptions"), "alloc"), "init")
	defer d.release(options)
	// The default version follows the SDK that Go's linker claims, which is too old.
	d.send(options, "setLanguageVersion:", languageVersion3)
	// Fast math is the default, and would reorder sums and assume that there is no infinity.
	if d.ask(options, "respondsToSelector:", d.selector("setMathMode:")) {
		d.send(options, "setMathMode:", mathModeSafe)
		d.send(options, "setMathFloatingPointFunctions:", functionsPrecise)
	} else {
		d.send(options, "setFastMathEnabled:", 0)
	}
	var failure Object
	d.library = d.send(d.device, "newLibraryWithSource:options:error:", d.newString(source), options, uintptr(unsafe.Pointer(&failure)))
	if d.library == 0 {
		return fmt.Errorf("compiling the kernels: %w", d.goError(failure))
	}
	return nil
}

// A Pipeline is a kernel that is ready to run.
type Pipeline struct {
	state      Object
	maxThreads int
}

// Pipeline returns a kernel that can run in threadgroups of the given size, building it on first use.
func (d *Device) Pipeline(name string, threads int) (Pipeline, error) {
	p, ok := d.pipelines[name]
	if !ok {
		var err error
		if p, err = d.newPipeline(name); err != nil {
			return p, fmt.Errorf("kernel %s: %w", name, err)
		}
		d.pipelines[name] = p
	}
	if threads > p.maxThreads {
		return p, fmt.Errorf("kernel %s needs threadgroups of %d, but %s allows it %d", name, threads, d.Name, p.maxThreads)
	}
	return p, nil
}

func (d *Device) newPipeline(name string) (Pipeline, error) {
	defer d.pool()()
	function := d.send(d.library, "newFunctionWithName:", d.newString(name))
	if function == 0 {
		return Pipeline{}, errors.New("the library does not have it")
	}
	defer d.release(function)
	var failure Object
	state := d.send(d.device, "newComputePipelineStateWithFunction:error:", function, uintptr(unsafe.Pointer(&failure)))
	if state == 0 {
		return Pipeline{}, d.goError(failure)
	}
	if width := d.send(state, "threadExecutionWidth"); width != Lanes {
		d.release(state)
		return Pipeline{}, fmt.Errorf("its simdgroups have %d lanes, not %d", width, Lanes)
	}
	return Pipeline{state, int(d.send(state, "maxTotalThreadsPerThreadgroup"))}, nil
}

// A Buffer is memory that the host and the GPU share, each at its own address.
type Buffer struct {
	Object  Object
	Data    []byte
	Address uint64
}

// NewBuffer returns zeroed memory, or false if there is none.
func (d *Device) NewBuffer(bytes int) (Buffer, bool) {
	defer d.pool()()
	object := d.send(d.device, "newBufferWithLength:options:", uintptr(bytes), storageModeShared)
	if object == 0 {
		return Buffer{}, false
	}
	return Buffer{object, unsafe.Slice((*byte)(pointer(d.send(object, "contents"))), bytes), uint64(d.send(object, "gpuAddress"))}, true
}

// Free releases a buffer.
func (d *Device) Free(b Buffer) {
	defer d.pool()()
	d.release(b.Object)
}

// Close releases all but the buffers.
func (d *Device) Close() {
	defer d.pool()()
	for _, p := range d.pipelines {
		d.release(p.state)
	}
	d.release(d.library)
	d.release(d.queue)
	d.release(d.device)
}

func (o *objc) release(object Object) {
	if object != 0 {
		o.send(object, "release")
	}
}
