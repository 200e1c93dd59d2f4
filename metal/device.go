package metal

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/specdec/specdec/metal/internal/mtl"
)

var errClosed = errors.New("the device is closed")

// A device records dispatches and encodes them all at a sync, so that a step is one command buffer and only
// syncs are tied to a thread.
type device struct {
	gpu       *mtl.Device // nil once closed
	name      string
	live      map[*buffer]struct{}
	allocated int

	queue     []mtl.Dispatch
	arguments []byte
	touched   []*buffer // by the queue
	resident  []mtl.Object
	err       error // until it is reported, no more is queued

	work, maxWork int64 // multiply-adds in the queue

	uploads, scratch arena
	tables           tables
}

func (d *device) Name() string { return "metal (" + d.name + ")" }

func (d *device) fail(err error) {
	if d.err == nil && err != nil {
		d.err = fmt.Errorf("metal: %w", err)
	}
}

func (d *device) Sync() error {
	d.flush()
	if d.gpu == nil {
		d.fail(errClosed)
	}
	err := d.err
	d.err = nil
	return err
}

// maxWork should take an M1 some tenths of a second. macOS ends a command buffer that keeps the display waiting,
// as a whole prefill pass of a large model would.
const maxWork = 1 << 37

// makeRoom runs the queue if so many more multiply-adds would make it too long. It voids uploads, so an
// operation calls it before it takes any address.
func (d *device) makeRoom(work int64) {
	if d.work+work > d.maxWork {
		d.flush()
	}
	d.work += work
}

// flush runs the queue.
func (d *device) flush() {
	d.resident = d.resident[:0]
	for _, b := range d.touched {
		d.resident = append(d.resident, b.Object)
	}
	if len(d.queue) > 0 {
		d.fail(d.gpu.Run(d.queue, d.resident))
	}
	for _, b := range d.touched {
		b.queued = false
		if b.freed {
			d.release(b)
		}
	}
	d.queue, d.arguments, d.touched = d.queue[:0], d.arguments[:0], d.touched[:0]
	d.uploads.used, d.work = 0, 0
	d.tables.forget()
}

func (d *device) Close() error {
	if d.gpu == nil {
		return nil
	}
	d.queue = nil
	d.flush()
	for b := range d.live {
		b.Free()
	}
	d.gpu.Close()
	d.gpu = nil
	return nil
}

// A grid gives each item and part a line of threads; see Place in common.metal.
type grid struct {
	items, parts int
	threads      int
	members      int // of a threadgroup; by default up to four simdgroups
	sharedBytes  int
}

func eachThread(items, threads int) grid { return grid{items: items, parts: 1, threads: threads} }

func eachSimdgroup(items, simdgroups int) grid { return eachThread(items, simdgroups*mtl.Lanes) }

// launch queues a kernel. A is laid out as the kernel's struct of arguments.
func launch[A any](d *device, kernel string, g grid, arguments A) {
	if d.gpu == nil || d.err != nil || g.items == 0 || g.threads == 0 {
		return
	}
	members := cmp.Or(g.members, min(roundUp(g.threads, mtl.Lanes), 4*mtl.Lanes))
	pipeline, err := d.gpu.Pipeline(kernel, members)
	d.fail(err)
	if err != nil {
		return
	}
	start := len(d.arguments)
	d.arguments = append(d.arguments, bytesOf(unsafe.Slice(&arguments, 1))...)
	d.queue = append(d.queue, mtl.Dispatch{
		Pipeline: pipeline, Arguments: d.arguments[start:],
		Groups: [3]int{g.items, ceilDiv(g.threads, members), g.parts}, Threads: members, SharedBytes: g.sharedBytes,
	})
}

func bytesOf[T any](values []T) []byte { return as[byte](values) }

// as views the memory of values as another type.
func as[To, From any](values []From) []To {
	var to To
	var from From
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(values))), uintptr(len(values))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}

func flag(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }
