// Package exec runs a target's passes behind one interface, so that nothing above it knows where they run.
//
// There are two executors. One drives a built-in model on its device, where logits and captures stay until they
// are asked for. The other calls the methods of any target.Target, which includes a built-in model that a caller
// has wrapped.
package exec

import (
	"context"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// An Executor runs the passes of one target. One goroutine uses it and its Results at a time.
type Executor interface {
	// Start begins a pass and borrows the Batch for the call. Its sequences may commit before the pass has ended.
	Start(context.Context, Batch) (Result, error)
	Traits() Traits
	// Warming reports whether, since the last call, something has run that will be faster once it is familiar.
	Warming() bool
	// Close frees the executor's own memory, and not the target.
	Close()
}

// New returns the executor that suits a target.
func New(t target.Target) Executor {
	if parts, builtIn := nn.PartsOf(t); builtIn {
		return newDevice(parts, t.Info())
	}
	return &host{target: t, result: hostResult{vocabulary: t.Info().Vocabulary}}
}

// Traits say what an Executor can do.
type Traits struct {
	// Pipelines is whether passes run beside the host, so that a Batch may come After an unfinished one.
	Pipelines bool
	// Rewinds is whether a sequence is known to fork at any earlier position.
	Rewinds bool
	// PrefillRows is the size of a prompt's chunk that suits the device.
	PrefillRows int
}

const defaultPrefillRows = 256

// A Batch is a pass, and how to choose its tokens.
type Batch struct {
	target.Pass
	// Draws has one for each index in Logits, or is empty if no token will be asked for.
	Draws []Draw
	// After, if set, is the Result of the last Start, for which nobody has waited yet. Each row then runs the token
	// that is chosen at its index there, by a draw that is Pipelinable, and is its sequence's only row.
	// Wait for After before these sequences commit. The Penalties and Filters of this Batch must know After's tokens
	// by the time that its own Result is waited for or followed.
	After Result
	// Hidden, if it has any, has one state for each row, which a built-in model takes in place of the embedding.
	Hidden capture.States
}

// Reset empties the Batch and keeps its memory.
func (b *Batch) Reset() {
	*b = Batch{Pass: target.Pass{Rows: b.Rows[:0], Logits: b.Logits[:0], Layers: b.Layers[:0]}, Draws: b.Draws[:0]}
}

// AddChain appends a sequence's rows for some tokens, from a position on.
func (b *Batch) AddChain(sequence target.Sequence, position int, tokens []int32) {
	parent := target.NoParent
	for i, token := range tokens {
		b.Rows = append(b.Rows, target.Row{Sequence: sequence, Token: token, Position: position + i, Parent: parent})
		parent = len(b.Rows) - 1
	}
}

// A Result is the outcome of a pass. An index is one in the Batch's Logits.
//
// It lasts until the target's next pass, with two exceptions that let passes overlap. The tokens and Scores of
// Pipelinable draws outlast one more Start. The captures of a Batch with After outlast the passes of the target's other users.
type Result interface {
	// Wait returns once the pass has ended. Call it before any other method but Captures.
	Wait() error
	// Token applies a row's Draw. Only the rows that are asked for are sampled on the host.
	Token(index int) (int32, error)
	// Score gives a token's log-probability under the Logits, and the best alternatives. It lasts until the next call.
	Score(index int, token int32, alternatives int) (*Score, error)
	// Logits are the model's own, before the Draw has changed any.
	Logits(index int) ([]float32, error)
	// TopK ranks every row's k best among the first tokens of the vocabulary. It lasts until the next call.
	TopK(k, among int) (sample.Ranking, error)
	// Captures has a token for each row of the pass.
	Captures() capture.States
	// CapturesErr reports whether reading them has failed, which their own methods cannot.
	CapturesErr() error
}
