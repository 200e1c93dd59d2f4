// Package vocab leads from tokens to a drafter's first layer, and from its last layer back to tokens.
package vocab

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/target"
)

// Config is what a drafter's checkpoint says of its tables.
type Config struct {
	Vocabulary, DraftVocabulary int
	Hidden                      int
	// Mask is the token whose rows are the likeliest to differ from the target's.
	Mask int32
	// Adapted tables are another target's. NeedsHead refuses to cut a reduced head out of the target's.
	Adapted, NeedsHead bool
	// TapsEmbedding is whether the drafter also reads the target's embedding as a hidden state.
	TapsEmbedding bool
	Scaling
}

// Scaling is what a drafter does to its embeddings and logits. Each member is 0 for none.
type Scaling struct{ Embedding, Logits, Cap float32 }

// Tables are a drafter's embedding and head. Where it has none, or only copies, the target's serve.
type Tables struct {
	Target    *Target
	Head      []backend.Matrix // stacked; nil for an outside target's
	ExactHead bool             // it is in float32

	Size   int     // of the draft vocabulary
	Tokens []int32 // the target's token for each of those; nil if they are the same
	// Names is Tokens on the device.
	Names backend.Tensor
	// Known is how many of the target's tokens have an embedding. Any others are padding.
	Known int

	Scaling Scaling

	embedding backend.Matrix
}

// Load reads embed_tokens, lm_head and d2t, each if it is there.
func Load(w load.Scope, c Config, t target.Target) *Tables {
	v := &Tables{Scaling: c.Scaling, Target: newTarget(t), Size: min(c.DraftVocabulary, t.Info().Vocabulary), Known: min(c.Vocabulary, t.Info().Vocabulary)}
	w.Ignore("t2d")
	if w.Has("d2t") || c.DraftVocabulary < c.Vocabulary {
		v.Size, v.Tokens = c.DraftVocabulary, loadTokens(w, c, v.Known)
		if v.Names = w.Upload(make([]float32, v.Size), 1); !w.Failed() {
			w.Device.WriteInts(v.Names, v.Tokens)
		}
	}
	body := w
	if w.Has("model.embed_tokens.weight") {
		body = w.In("model")
	}
	if body.Has("embed_tokens.weight") {
		table := body.Tensor("embed_tokens.weight", c.Vocabulary, c.Hidden)
		if w.Failed() || c.Adapted || !v.Target.has(v.Target.Embedding, table, c.Mask) {
			v.embedding = PackRows(w, table, c.Vocabulary)
		}
	}
	v.loadHead(w, c)
	v.ExactHead = v.Target.Exact || c.Adapted && w.Exact()

	switch borrows, hidden := v.embedding == nil || v.Head == nil, t.Info().Hidden; {
	case borrows && c.Hidden != hidden:
		w.Fail(fmt.Errorf("it has no embedding or head of its own, and its hidden size is %d but the target's %d", c.Hidden, hidden))
	case v.Target.outside == nil && (borrows || c.TapsEmbedding):
		w.Fail(errors.New("it needs the target's embedding and output head, so the target must implement target.Head"))
	}
	return v
}

func (v *Tables) loadHead(w load.Scope, c Config) {
	if w.Has("lm_head.weight") || c.NeedsHead {
		own := w.Tensor("lm_head.weight", c.DraftVocabulary, c.Hidden)
		if w.Failed() || v.Tokens != nil || c.Adapted || !v.Target.has(v.Target.Head, own, c.Mask) {
			v.Head = []backend.Matrix{PackRows(w, own, v.Size)}
			return
		}
	}
	switch {
	case c.Adapted && v.embedding != nil: // Its donor's tables were tied.
		v.Head = []backend.Matrix{v.embedding}
	case v.Target.Head == nil:
	case v.Tokens != nil:
		v.Head = v.Target.copyHead(w, v.Tokens)
	default:
		v.Head = []backend.Matrix{v.Target.Head}
	}
}

// loadTokens reads d2t, which has what to add to each draft token.
func loadTokens(w load.Scope, c Config, vocabulary int) []int32 {
	offsets := w.Floats("d2t", c.DraftVocabulary)
	tokens, seen := make([]int32, len(offsets)), map[int32]bool{}
	for i, offset := range offsets {
		token := float64(i) + float64(offset)
		if !(token >= 0 && token < float64(vocabulary)) || seen[int32(token)] {
			w.Fail(fmt.Errorf("tensor d2t maps draft token %d to %.0f, which is taken or outside the vocabulary of %d", i, token, vocabulary))
			break
		}
		tokens[i], seen[int32(token)] = int32(token), true
	}
	return tokens
}

// Embed looks up a column of tokens. Only an outside target's embedding brings them to the host.
func (v *Tables) Embed(p *layers.Pass, tokens backend.Tensor) (backend.Tensor, error) {
	x, err := v.lookUp(p, tokens)
	if err == nil {
		p.Scale(x, v.Scaling.Embedding)
	}
	return x, err
}

func (v *Tables) lookUp(p *layers.Pass, tokens backend.Tensor) (backend.Tensor, error) {
	if table := cmp.Or(v.embedding, v.Target.Embedding); table != nil {
		return p.LookUp(table, tokens), nil
	}
	ids, err := p.ReadInts(tokens)
	if err != nil {
		return backend.Tensor{}, err
	}
	return v.Target.lookUp(p, ids)
}

// Logits has a column for each draft token.
func (v *Tables) Logits(p *layers.Pass, hidden backend.Tensor) (logits backend.Tensor, err error) {
	if v.Head != nil {
		logits = multiply(p, v.Head, hidden)
	} else {
		logits, err = v.Target.logits(p, hidden, v.Tokens)
	}
	if logits = logits.Columns(0, v.Size); err == nil {
		p.Scale(logits, v.Scaling.Logits)
		p.SoftCap(logits, v.Scaling.Cap)
	}
	return logits, err
}

func multiply(p *layers.Pass, stack []backend.Matrix, x backend.Tensor) backend.Tensor {
	cols := 0
	for _, m := range stack {
		rows, _ := m.Shape()
		cols += rows
	}
	out, at := p.New(x.Rows, cols), 0
	for _, m := range stack {
		rows, _ := m.Shape()
		p.Linear(backend.Linear{Out: out.Columns(at, rows), In: x, Weights: m})
		at += rows
	}
	return out
}

// Token is the target's token for one of the draft vocabulary.
func (v *Tables) Token(id int32) int32 {
	id = min(max(id, 0), int32(v.Size-1)) // A row of NaN has no best.
	if v.Tokens != nil {
		return v.Tokens[id]
	}
	return id
}

// Spread reads one row of logits into scores, which the target's tokens index. Those that it lacks get −Inf.
func (v *Tables) Spread(p *layers.Pass, scores []float32, logits backend.Tensor) error {
	for i := range scores {
		scores[i] = float32(math.Inf(-1))
	}
	values, err := p.Read(logits)
	for id, value := range values {
		token := v.Token(int32(id))
		scores[token] = max(scores[token], value) // An unused column may name a token again.
	}
	return err
}

// Resize returns n values of no meaning, in the same memory if it has room.
func Resize(values []float32, n int) []float32 { return slices.Grow(values[:0], n)[:n] }
