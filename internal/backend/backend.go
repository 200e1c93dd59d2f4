// Package backend is the contract between models and devices: a few fused operations on opaque buffers.
//
// Every operation is row invariant. A row's result has the same bits whatever other rows the pass holds,
// wherever the row sits, and on any number of threads.
package backend

// A Backend runs operations in the order given, possibly later. Operations allocate nothing once warm, and
// report failure at the next Read or Sync. One goroutine uses a Backend at a time.
type Backend interface {
	Memory
	Operations

	// Name describes the device and whatever else decides its rounding, such as the instruction set.
	Name() string
	// Sync waits for queued operations and returns, once, the first error among them.
	Sync() error
	// Close frees all buffers and matrices. Freeing one afterwards does nothing.
	Close() error
}

// Memory holds data outside Go's heap.
type Memory interface {
	// Alloc returns a zeroed buffer.
	Alloc(bytes int) (Buffer, error)
	// Pack reads weights into the device's own layout, and keeps no other copy.
	Pack(Weights) (Matrix, error)

	Write(dst Tensor, values []float32)
	WriteInts(dst Tensor, values []int32)
	// Read syncs and returns a dense tensor's values, borrowed until something writes to the tensor.
	Read(src Tensor) ([]float32, error)
	ReadInts(src Tensor) ([]int32, error)

	// CopyBuffer copies between buffers of one size.
	CopyBuffer(dst, src Buffer)
	Zero(Buffer)
}

// Operations are the arithmetic of a pass. An output overlaps no input unless the operation says so.
type Operations interface {
	// Begin tells the operations that follow whose rows they are. It borrows spans until the next Begin.
	// Rows after the last span are padding: they reach no state, and their results are zero or of no meaning.
	Begin(spans []Span)

	// Embed looks up a row of table for each token in a column of int32.
	Embed(out Tensor, table Matrix, tokens Tensor)
	// Gather copies the rows of x that a column of int32 lists.
	Gather(out, x, rows Tensor)
	Copy(out, x Tensor)
	// Norm may work in place.
	Norm(out, x Tensor, norm Norm)
	// Gate multiplies x in place by sigmoid(gate), which has as many columns or one.
	Gate(x, gate Tensor)
	// Activate replaces x in place by the activation of gate and x, which have one shape.
	Activate(x, gate Tensor, activation Activation)
	// Cap replaces x in place by limit · tanh(x / limit).
	Cap(x Tensor, limit float32)
	Add(Add)
	Linear(Linear)
	Experts(Experts)
	Attention(Attention)
	Conv(Conv)
	DeltaRule(DeltaRule)
	BlockConv(BlockConv)
	TopK(TopK)

	// MoveKV copies one slot's keys and values over another's, in every layer.
	MoveKV(layout KVLayout, pages []Buffer, to, from int)
	// Replay advances a state over the listed guesses of its tape (0 is the span's first guess), in order.
	// It leaves the same bits as if they had been certain rows.
	Replay(layout Recurrence, state, tape Buffer, guesses []int)
}

// A Buffer is memory on a device.
type Buffer interface {
	Bytes() int
	Free()
}
