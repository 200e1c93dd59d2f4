package cpu

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/cpu/internal/pool"
	"github.com/specdec/specdec/internal/backend"
)

var errClosed = errors.New("the CPU device is closed")

// A device runs each operation at once. It keeps a job of each kind, with its scratch memory, for reuse.
type device struct {
	kernels  *kernel.Set
	pool     *pool.Pool
	threads  []*thread
	heap     memory.Heap
	encoders []*encoder // by thread
	spans    []backend.Span
	err      error
	closed   bool

	inputs    inputs
	product   product
	norms     norms
	caps      caps
	experts   experts
	keys      keyStore
	move      keyMove
	attention attention
	conv      conv
	delta     deltaRule
	replay    deltaReplay
	topK      topK
}

// A thread is one thread's scratch memory.
type thread struct {
	call            kernel.Product
	row, sums, wide []float32
	halves          []int16
	scratch         []byte
	slots           []int32
	_               [64]byte
}

func newDevice(kernels *kernel.Set, threads int) *device {
	d := &device{kernels: kernels, pool: pool.New(threads)}
	for range threads {
		d.threads = append(d.threads, &thread{scratch: memory.Scratch([]byte(nil), panel.ScratchBytes)})
	}
	return d
}

// run shares a job among as many threads as its cost repays. The unit is about a nanosecond on one core.
func (d *device) run(job pool.Job, tasks, cost int) {
	const handover = 1500
	d.pool.Run(job, tasks, cost/handover)
}

func (d *device) Name() string { return "cpu (" + d.kernels.Name + ")" }

func (d *device) fail(format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

func (d *device) Sync() error {
	if d.closed {
		return errClosed
	}
	err := d.err
	d.err = nil
	return err
}

func (d *device) Close() error {
	if !d.closed {
		d.pool.Close()
		d.heap.Close()
		*d = device{kernels: d.kernels, closed: true}
	}
	return nil
}

func (d *device) Begin(spans []backend.Span) {
	d.spans, d.encoders = spans, nil // a pass means that loading is over
}

func (d *device) Alloc(bytes int) (backend.Buffer, error) {
	if d.closed {
		return nil, errClosed
	}
	block, err := d.heap.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	return block, nil
}

// Available implements backend.Finite.
func (d *device) Available() (int, bool) { return d.heap.Available() }

func (d *device) Write(dst backend.Tensor, values []float32) {
	if d.closed {
		return
	}
	if dst.Stride == dst.Cols { // A long column is one copy, and not one for each value.
		dst.Rows, dst.Cols, dst.Stride = min(dst.Rows, 1), dst.Rows*dst.Cols, dst.Rows*dst.Cols
	}
	for to, r := view(dst), 0; r < dst.Rows; r++ {
		copy(to.row(r), values[min(r*dst.Cols, len(values)):])
	}
}

func (d *device) WriteInts(dst backend.Tensor, values []int32) {
	d.Write(dst, memory.As[float32](values))
}

func (d *device) Read(src backend.Tensor) ([]float32, error) {
	if err := d.Sync(); err != nil {
		return nil, err
	}
	n := src.Rows * src.Cols
	return view(src).values[:n:n], nil
}

func (d *device) ReadInts(src backend.Tensor) ([]int32, error) {
	values, err := d.Read(src)
	return memory.As[int32](values), err
}

func (d *device) CopyBuffer(dst, src backend.Buffer) { copy(bytesOf(dst), bytesOf(src)) }

func (d *device) Zero(b backend.Buffer) { clear(bytesOf(b)) }

func bytesOf(b backend.Buffer) []byte { return b.(*memory.Block).Data }

func floatsOf(b backend.Buffer) []float32 { return memory.As[float32](bytesOf(b)) }

// A grid is a tensor whose memory is at hand.
type grid struct {
	values             []float32
	rows, cols, stride int
}

func view(t backend.Tensor) grid {
	if !t.Exists() || t.Rows == 0 {
		return grid{}
	}
	return grid{floatsOf(t.Buffer)[t.Offset:], t.Rows, t.Cols, t.Stride}
}

// resize makes g a dense scratch grid.
func (g *grid) resize(rows, cols int) {
	*g = grid{memory.Scratch(g.values, rows*cols), rows, cols, cols}
}

func (g *grid) row(r int) []float32 { return g.values[r*g.stride:][:g.cols] }

func (g *grid) ints(r int) []int32 { return memory.As[int32](g.row(r)) }

func ceilDiv(n, d int) int { return (n + d - 1) / d }

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }
