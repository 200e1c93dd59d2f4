package backend

import (
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/internal/weight"
)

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
	// Edit copies logits, and changes each row as the host would before it chooses.
	Edit(out, logits Tensor, rows []RowEdits)
	// Weigh finds what the log-probabilities of some chosen tokens, and of each row's best, are made from.
	Weigh(Weigh)
	// Flush starts the operations so far without waiting for them. It fails if one could not be queued.
	Flush() error
	// Fetch starts to read a dense tensor of int32. It fails if an operation before it could not be queued.
	Fetch(src Tensor) (Arrival, error)
}

// RowEdits are the changes to a row of logits. Each list names a token at most once.
type RowEdits struct {
	// Adjacent rows often have the same slice as Shared. Own takes its place for the tokens that it names.
	Shared, Own []sample.Edit
	// If Masked, the tokens whose bit in Mask is not set, or past its end, then get −Inf.
	Masked bool
	Mask   []uint64
}

// Weigh ranks each row of Logits, which has a token in the column Tokens.
type Weigh struct {
	Logits, Tokens Tensor
	IDs            Tensor // takes the best tokens, at least one, as TopK does
	Values         Tensor // takes the token's logit and then theirs
	// Masses has MassWords of int32. They take 64-bit numbers, low word first, that add up to the row's sample.Mass.
	Masses Tensor
}

// MassWords is the width of a Weigh's Masses.
const MassWords = 32

// MaxTopK is the widest top-k filter that a Chooser applies.
const MaxTopK = 128

// An Arrival appends fetched values to dst. It waits for them, but not for operations queued since. Call it once.
type Arrival func(dst []int32) ([]int32, error)

// A Divisible is a Matrix that can multiply by its first rows alone.
type Divisible interface {
	// Leading views those rows. The view shares the Matrix's memory and is not to be freed.
	Leading(rows int) Matrix
	// Tensor reads the Matrix back, so that a part of it can be packed anew.
	Tensor() weight.Tensor
}
