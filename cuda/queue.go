package cuda

import (
	"slices"
	"unsafe"

	"github.com/specdec/specdec/cuda/internal/driver"
)

// A pass's first launches go out early, so that the card works while the host queues the rest.
const firstBatch, laterBatch = 24, 1024

// A queue is launches that the driver has yet to see: for each, a header and then the kernel's arguments.
// Lengths, positions and pages are in tables on the card, so passes of one shape give the same bytes.
type queue struct {
	program      []byte
	count, limit int
	products     int // among them
	latest       int // the last header's offset
}

type header struct {
	shape   driver.Shape
	kernel  kernel
	size, _ int32
}

const headerBytes = int(unsafe.Sizeof(header{}))

func bytesOf[T any](values ...T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(values[0])))
}

// launch queues a kernel, unless it has no blocks.
func launch[Args any](d *device, k kernel, shape driver.Shape, args Args) {
	if d.err != nil || slices.Contains(shape.Grid[:], 0) {
		return
	}
	q := &d.queue
	q.latest = len(q.program)
	q.program = append(q.program, bytesOf(header{shape: shape, kernel: k, size: int32(unsafe.Sizeof(args))})...)
	q.program = append(q.program, bytesOf(args)...)
	q.count++
	if q.count >= max(q.limit, firstBatch) {
		d.flush()
		q.limit = laterBatch
	}
}

// last returns the last launch, which may still be changed, or nil if none is queued.
func (q *queue) last() *header {
	if q.count == 0 {
		return nil
	}
	return (*header)(unsafe.Pointer(&q.program[q.latest]))
}

func argumentsOf[Args any](h *header) *Args {
	return (*Args)(unsafe.Add(unsafe.Pointer(h), headerBytes))
}

// flush hands the queue to the driver: launch by launch at first, and as a graph once it keeps coming.
func (d *device) flush() {
	q := &d.queue
	switch {
	case q.count == 0:
	case q.count < shortestGraph:
		d.fail(d.stream.Bind(d.launchEach))
	default:
		d.fail(d.graphs.run(d.stream, q, d.launchEach))
	}
	q.program, q.count, q.products = q.program[:0], 0, 0
}

func (d *device) launchEach() error {
	// The first launch waits in full, since kernels read uploaded tables before they await anything.
	for rest, early := d.queue.program, false; len(rest) > 0; early = d.hopper {
		h := (*header)(unsafe.Pointer(&rest[0]))
		if err := d.stream.Launch(d.functions[h.kernel], h.shape, rest[headerBytes:][:h.size], early); err != nil {
			return err
		}
		rest = rest[headerBytes+int(h.size):]
	}
	return nil
}
