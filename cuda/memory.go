package cuda

import (
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/specdec/specdec/internal/backend"
)

type buffer struct {
	device  *device
	address address
	bytes   int
	mirrors map[int][]byte // on the host, for what has been read, by where they start
}

func (b *buffer) Bytes() int { return b.bytes }

func (b *buffer) Free() {
	b.device.settle()
	b.device.release(b)
}

func (d *device) release(b *buffer) {
	if _, live := d.buffers[b]; live {
		d.flush()
		d.fail(d.stream.Free(b.address))
		delete(d.buffers, b)
		b.mirrors = nil
	}
}

// allocate returns a buffer with stale contents.
func (d *device) allocate(bytes int) (*buffer, error) {
	a, err := d.stream.Alloc(max(bytes, 1))
	if errors.Is(err, backend.ErrOutOfMemory) {
		return nil, d.outOfMemory(bytes)
	} else if err != nil {
		return nil, err
	}
	b := &buffer{device: d, address: a, bytes: bytes}
	d.buffers[b] = struct{}{}
	return b, nil
}

func (d *device) outOfMemory(wanted int) error {
	free, total, err := d.stream.Memory()
	if err != nil {
		return err
	}
	held := 0
	for b := range d.buffers {
		held += b.bytes
	}
	const mib = 1 << 20
	return fmt.Errorf("%w on %s: %d MiB more are needed, but %d of %d are free and this program holds %d: "+
		"use a smaller model, a shorter context or fewer requests at once", backend.ErrOutOfMemory, d.stream.Name, ceilDiv(wanted, mib), free/mib, total/mib, held/mib)
}

var _ backend.Finite = (*device)(nil)

// Available counts what has been freed into the pool too.
func (d *device) Available() (bytes int, known bool) {
	if d.closed {
		return 0, false
	}
	free, _, err := d.stream.Memory()
	return free, err == nil
}

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	b, err := d.allocateZeroed(bytes)
	if err != nil {
		return nil, err
	}
	return b, nil
}

func (d *device) allocateZeroed(bytes int) (*buffer, error) {
	switch {
	case d.closed:
		return nil, errClosed
	case bytes < 0:
		return nil, fmt.Errorf("cuda: a buffer cannot have %d bytes", bytes)
	}
	b, err := d.allocate(bytes)
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	if err := d.stream.Zero(b.address, bytes); err != nil {
		d.release(b)
		return nil, fmt.Errorf("cuda: %w", err)
	}
	return b, nil
}

// scratch is the memory that kernels pass to each other within an operation, or from one to the next.
type scratch struct {
	operands               [2]workspace // a gated product reads one and writes the other
	reordered, sums        workspace
	queries, parts, totals workspace
	keys, routes, gates    workspace
	choices                workspace
	staging, draws, edits  workspace
}

const defaultWorkspaceStep = 8 << 20

// A workspace is a buffer that only grows.
type workspace struct{ *buffer }

// reserve returns at least that many bytes. Growth loses their contents.
func (d *device) reserve(w *workspace, bytes int) address {
	if w.buffer != nil && w.bytes >= bytes {
		return w.address
	}
	if d.err != nil {
		return 0
	}
	if w.buffer != nil {
		d.release(w.buffer)
	}
	// A new address means new graphs, so growth comes in large steps.
	step := max(d.workspaceStep, 1<<bits.Len(uint(bytes))/4)
	var err error
	if w.buffer, err = d.allocate(roundUp(bytes, step)); err != nil {
		d.fail(err)
		return 0
	}
	return w.address
}

// upload puts words in a workspace, for the launches that follow.
func (d *device) upload(w *workspace, words []int32) address {
	to := d.reserve(w, len(words)*backend.ElementBytes)
	d.flush()
	const most = 64 << 10 // The driver may wait for the card before it takes more.
	for first, all := 0, bytesOf(words...); first < len(all) && d.err == nil; first += most {
		d.fail(d.stream.Upload(to.Plus(first), all[first:min(first+most, len(all))]))
	}
	return to
}

func (d *device) Write(dst backend.Tensor, values []float32) { d.write(dst, bytesOf(values...)) }

func (d *device) WriteInts(dst backend.Tensor, values []int32) { d.write(dst, bytesOf(values...)) }

func (d *device) write(dst backend.Tensor, values []byte) {
	switch {
	case len(values) != dst.Rows*dst.Cols*backend.ElementBytes:
		d.failf("%d values do not fill %d rows of %d", len(values)/backend.ElementBytes, dst.Rows, dst.Cols)
	case len(values) == 0 || !d.ready():
	case dense(dst):
		d.fail(d.stream.Upload(addressOf(dst), values))
	default:
		d.reserve(&d.scratch.staging, len(values))
		if d.err == nil {
			staged := backend.Dense(d.scratch.staging.buffer, dst.Rows, dst.Cols)
			d.write(staged, values)
			d.Copy(dst, staged)
		}
	}
}

func dense(t backend.Tensor) bool { return t.Rows <= 1 || t.Stride == t.Cols }

func (d *device) Read(src backend.Tensor) ([]float32, error) { return read[float32](d, src) }

func (d *device) ReadInts(src backend.Tensor) ([]int32, error) { return read[int32](d, src) }

func read[T float32 | int32](d *device, src backend.Tensor) ([]T, error) {
	count := src.Rows * src.Cols
	if !dense(src) {
		d.failf("only dense tensors can be read")
	}
	if count == 0 || !d.ready() {
		return nil, d.Sync()
	}
	to := src.Buffer.(*buffer).mirror(src.Offset*backend.ElementBytes, count*backend.ElementBytes)
	d.fail(d.stream.Download(to, addressOf(src)))
	if err := d.Sync(); err != nil {
		return nil, err
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&to[0])), count), nil
}

// mirror is the host's memory for some of a buffer's bytes. A small read from a large buffer takes little.
func (b *buffer) mirror(offset, bytes int) []byte {
	const step = 1 << 20
	start := offset / step * step
	if b.mirrors == nil {
		b.mirrors = map[int][]byte{}
	}
	if needed := offset + bytes - start; len(b.mirrors[start]) < needed {
		b.mirrors[start] = make([]byte, roundUp(min(2*needed, b.bytes-start), backend.ElementBytes))
	}
	return b.mirrors[start][offset-start:][:bytes]
}

func (d *device) CopyBuffer(dst, src backend.Buffer) {
	if dst.Bytes() != src.Bytes() {
		d.failf("a buffer of %d bytes cannot be copied to one of %d", src.Bytes(), dst.Bytes())
	}
	if d.ready() {
		d.fail(d.stream.Copy(dst.(*buffer).address, src.(*buffer).address, dst.Bytes()))
	}
}

func (d *device) Zero(b backend.Buffer) {
	if d.ready() {
		d.fail(d.stream.Zero(b.(*buffer).address, b.Bytes()))
	}
}

type streamArgs struct {
	data  address
	count uint64
	_     address // the sink, which stays null
}

// Stream reads a buffer once, so that benchmarks can measure the bandwidth.
func (d *device) Stream(b backend.Buffer) {
	const threads, perThread, loadBytes = 256, 8, 16
	count := b.Bytes() / loadBytes
	d.settle()
	launch(d, streamKernel, blocks(ceilDiv(count, threads*perThread), 1, 1, threads), streamArgs{data: b.(*buffer).address, count: uint64(count)})
}
