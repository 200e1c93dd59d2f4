package backend

import "github.com/specdec/specdec/internal/sample"

// A Backend or a Matrix may also implement these interfaces. Their methods follow the Backend's rules: they run
// in order, on the one goroutine that is using it.

// A Static device runs a shape faster once it has seen it, at the same addresses, a few times.
type Static interface {
	// Buckets lists the row counts to which passes are best padded.
	Buckets() []int
	// Warming reports whether it has, since the last call, run a shape that will be faster once it is familiar.
	Warming() bool
}

// A Chooser chooses tokens where their logits lie, and lets the host wait for them while later work runs.
type Chooser interface {
	// Choose fills a column of int32 with the token that a sample.Sampler would choose from each row of logits,
	// or −1 where it would find none. No draw's TopK exceeds MaxTopK.
	Choose(tokens, logits Tensor, draws []sample.Draw)
	// Fetch starts to read a dense tensor of int32. It fails if an operation before it could not be queued.
	Fetch(src Tensor) (Arrival, error)
}

// MaxTopK is the widest top-k filter that a Chooser applies.
const MaxTopK = 128

// An Arrival appends fetched values to dst. It waits for them, but not for operations queued since. Call it once.
type Arrival func(dst []int32) ([]int32, error)

// A Divisible is a Matrix that can multiply by its first rows alone.
type Divisible interface {
	// Leading views those rows. The view shares the Matrix's memory and is not to be freed.
	Leading(rows int) Matrix
}
