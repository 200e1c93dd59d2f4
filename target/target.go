// Package target defines what the model being decoded offers: passes over rows, captures and commits.
//
// The built-in models implement it. So can a runtime of your own, over plain slices; package targettest
// checks that it does so correctly.
package target

import (
	"context"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/backend"
)

// ErrOutOfMemory is inside the error of a device that could not get memory. A Target of your own may return it from
// NewSequence, Forward and Fork, and a drafter from any method. An Engine then frees memory and tries again, with new
// sequences in place of those that were running. From a Sequence's Commit, it fails that request as any error does.
var ErrOutOfMemory = backend.ErrOutOfMemory

// A Target is a language model. One goroutine uses a Target and its sequences at a time.
//
// Speculative output equals plain output bit for bit if the Target is row invariant: a row's logits depend
// on its own token and history, and never on what else the pass holds.
type Target interface {
	Info() Info
	// NewSequence starts an empty history.
	NewSequence() (Sequence, error)
	// Forward runs one pass. Each of its sequences must then Commit or Close before it takes part in another.
	Forward(ctx context.Context, pass Pass) (Output, error)
}

// Info describes a Target.
type Info struct {
	// Layers and Hidden may be 0 if it captures nothing, which rules out only the drafters that read captures.
	Layers, Hidden, Vocabulary int
	// Context is the most positions that a sequence may hold.
	Context int
	// EndTokens end an answer.
	EndTokens []int32
	// MaxRows, if not 0, is the most rows that a pass may hold.
	MaxRows int
	// Trees is whether rows may branch. Otherwise a row's parent is always the row before it.
	Trees bool
	// Footprints describe the memory of a sequence's states. Without them, an Engine cannot foresee what running
	// requests take, and learns of a shortage only by ErrOutOfMemory.
	Footprints []cache.Footprint
	// EmbeddingScale, if not 0, multiplies a token's embedding on its way into the first layer.
	EmbeddingScale float32
}

// A Head lends a Target's embedding and output head to drafters that have none, as DFlash drafters do.
// Neither method disturbs the last pass's Output.
type Head interface {
	// Embed fills dst, laid out as [token, hidden]. It does not apply Info.EmbeddingScale.
	Embed(dst []float32, tokens []int32) error
	// Logits fills dst, laid out as [row, vocabulary], from rows of hidden. It applies no norm and no cap.
	Logits(dst, hidden []float32) error
}

// A Capturer gives a text's hidden states without computing logits. Every built-in model is one.
type Capturer interface {
	// NewCache returns an empty history for CallCapturing. Close it after use.
	NewCache() *cache.Cache
	// CallCapturing runs tokens after the history in c and adds them to it. A nil cache means no history.
	// It returns the final normed hidden states, laid out as [token, hidden], and the captures of the listed
	// layers. Both belong to the caller.
	CallCapturing(inputs []int32, c *cache.Cache, layerIDs []int) ([]float32, capture.States, error)
}

// A Sequence is one text's history in a Target.
type Sequence interface {
	// Commit adds a path of the last pass's rows to the history and drops the rest. The path counts from 0 at
	// this sequence's first row. It starts there, goes from parent to child, and has every row but guesses.
	// Commit does not disturb the pass's Output.
	Commit(path []int) error
	Close()
}

// A Forker is a Sequence whose history can serve again as another's prefix.
type Forker interface {
	// Fork returns an independent sequence with the first n committed positions, or nil if this one cannot
	// go back that far.
	Fork(n int) (Sequence, error)
	// Bytes is the memory that the sequence keeps alive.
	Bytes() int
}

// A Pass is a flat list of rows. Prefill, chains, trees and batches are all passes.
type Pass struct {
	// Rows of one sequence are adjacent, with parents before children and guesses last.
	Rows []Row
	// Logits lists the rows that need logits.
	Logits []int
	// Layers lists the layers to capture, for every row.
	Layers []int
}

// NoParent marks a sequence's first row in a pass, which follows its committed history.
const NoParent = -1

// A Row is one token of a pass. It sees its sequence's committed history, its ancestors and itself.
type Row struct {
	Sequence Sequence
	Token    int32
	Position int
	// Parent is an index in the pass, or NoParent.
	Parent int
	// Guess marks a row that may be rejected. Guesses descend from the last row that is none.
	Guess bool
}

// Output is the result of a pass, borrowed until the next one.
type Output struct {
	// Logits is laid out as [index in Pass.Logits, vocabulary].
	Logits []float32
	// Captures has a token for each row of the pass.
	Captures capture.States
}
