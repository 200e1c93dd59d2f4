package metal

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/metal/internal/mtl"
)

// vectorBytes is the widest load, and so the alignment of buffers' sizes and of tables.
const vectorBytes = 16

// An address is where the GPU finds something. Zero is null.
type address uint64

// A buffer is in shared memory. The host touches it only while no queued dispatch does.
type buffer struct {
	mtl.Buffer
	device        *device
	bytes         int
	queued, freed bool
}

func (b *buffer) Bytes() int { return b.bytes }

func (b *buffer) Free() {
	if !b.freed && !b.queued {
		b.device.release(b)
	}
	b.freed = true
}

func (d *device) release(b *buffer) {
	d.gpu.Free(b.Buffer)
	d.allocated -= len(b.Data)
	delete(d.live, b)
	b.Buffer = mtl.Buffer{}
}

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	b, err := d.alloc(bytes)
	if err != nil {
		return nil, fmt.Errorf("metal: %w", err)
	}
	return b, nil
}

// Available implements backend.Finite.
func (d *device) Available() (int, bool) {
	if d.gpu == nil {
		return 0, false
	}
	return d.gpu.WorkingSet - d.allocated, true
}

func (d *device) alloc(bytes int) (*buffer, error) {
	const cure, mebibyte = "use a smaller format or model, or the CPU", 1 << 20
	switch {
	case d.gpu == nil:
		return nil, errClosed
	case bytes < 0 || bytes > d.gpu.MaxBuffer:
		return nil, fmt.Errorf("a buffer of %d MiB is past the limit of %d MiB: %s", bytes/mebibyte, d.gpu.MaxBuffer/mebibyte, cure)
	case d.allocated+bytes > d.gpu.WorkingSet:
		return nil, fmt.Errorf("%w: macOS lets the GPU use %d MiB: %s", backend.ErrOutOfMemory, d.gpu.WorkingSet/mebibyte, cure)
	}
	memory, ok := d.gpu.NewBuffer(roundUp(max(bytes, 1), vectorBytes))
	if !ok {
		return nil, fmt.Errorf("%w with %d MiB in use: %s", backend.ErrOutOfMemory, d.allocated/mebibyte, cure)
	}
	b := &buffer{Buffer: memory, device: d, bytes: bytes}
	d.live[b] = struct{}{}
	d.allocated += len(b.Data)
	return b, nil
}

// own returns b if it is a live buffer of this device with at least so many bytes. Otherwise it fails and returns nil:
// a kernel would reach other memory without a fault.
func (d *device) own(b backend.Buffer, bytes int) *buffer {
	own, ok := b.(*buffer)
	switch {
	case d.gpu == nil:
		d.fail(errClosed)
	case !ok || own == nil || own.device != d || own.freed:
		d.fail(errors.New("a buffer is missing, freed or another device's"))
	case bytes > own.bytes:
		d.fail(fmt.Errorf("an operation needs %d bytes of a buffer of %d", bytes, own.bytes))
	default:
		return own
	}
	return nil
}

// use keeps a buffer resident and alive for the queue.
func (d *device) use(b backend.Buffer, bytes int) address {
	own := d.own(b, bytes)
	if own == nil {
		return 0
	}
	if !own.queued {
		own.queued, d.touched = true, append(d.touched, own)
	}
	return address(own.Address)
}

// extent is how many bytes of its buffer a tensor needs.
func extent(t backend.Tensor) int {
	return (t.Offset + max(0, (t.Rows-1)*t.Stride+t.Cols)) * backend.ElementBytes
}

// start is the address of a tensor's first element, or null for none.
func (d *device) start(t backend.Tensor) address {
	if !t.Exists() {
		return 0
	}
	return d.use(t.Buffer, extent(t)) + address(t.Offset*backend.ElementBytes)
}

type view struct {
	data         address
	stride, cols int32
}

func (d *device) view(t backend.Tensor) view { return view{d.start(t), int32(t.Stride), int32(t.Cols)} }

func denseView(data address, cols int) view { return view{data, int32(cols), int32(cols)} }

func (d *device) Write(dst backend.Tensor, values []float32) { d.write(dst, as[uint32](values)) }

func (d *device) WriteInts(dst backend.Tensor, values []int32) { d.write(dst, as[uint32](values)) }

func (d *device) write(dst backend.Tensor, values []uint32) {
	switch b := d.own(dst.Buffer, extent(dst)); {
	case b == nil:
	case len(values) != dst.Rows*dst.Cols:
		d.fail(fmt.Errorf("%d values do not fill a tensor of %d×%d", len(values), dst.Rows, dst.Cols))
	case b.queued:
		d.copyRows(dst, denseView(upload(d, values), dst.Cols), dst.Rows, 0)
	default:
		for row := range dst.Rows {
			copy(as[uint32](b.Data)[dst.Offset+row*dst.Stride:], values[row*dst.Cols:][:dst.Cols])
		}
	}
}

func (d *device) Read(src backend.Tensor) ([]float32, error) { return read[float32](d, src) }

func (d *device) ReadInts(src backend.Tensor) ([]int32, error) { return read[int32](d, src) }

func read[T float32 | int32](d *device, src backend.Tensor) ([]T, error) {
	b := d.own(src.Buffer, extent(src))
	if err := d.Sync(); err != nil {
		return nil, err
	}
	end := src.Offset + src.Rows*src.Cols
	return as[T](b.Data)[src.Offset:end:end], nil
}

type fillArguments struct {
	out, in address
	count   int32
}

func (d *device) CopyBuffer(dst, src backend.Buffer) { d.fill(dst, d.use(src, dst.Bytes())) }

func (d *device) Zero(b backend.Buffer) { d.fill(b, 0) }

func (d *device) fill(dst backend.Buffer, src address) {
	count := ceilDiv(dst.Bytes(), vectorBytes)
	launch(d, "fill_buffer", eachThread(1, count), fillArguments{d.use(dst, 0), src, int32(count)})
}

// Stream reads a buffer, so that a benchmark can time the memory.
func (d *device) Stream(b backend.Buffer) {
	count := ceilDiv(b.Bytes(), vectorBytes)
	launch(d, "stream_buffer", eachThread(1, count), fillArguments{0, d.use(b, 0), int32(count)})
}
