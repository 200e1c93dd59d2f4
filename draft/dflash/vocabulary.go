package dflash

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/target"
)

// A vocabulary leads from tokens to the drafter's first layer, and from its last layer back to tokens.
type vocabulary struct {
	config *config
	target *targetHead
	// Without these, the target's serve.
	embedding backend.Matrix
	head      []backend.Matrix // stacked

	exactHead bool // it is in float32

	size   int     // of the draft vocabulary
	tokens []int32 // the target's token for each of those; nil if they are the same
	found  sample.Ranking
}

func loadVocabulary(w load.Scope, c *config, t target.Target) *vocabulary {
	v := &vocabulary{config: c, target: newTargetHead(t), size: min(c.DraftVocabulary, t.Info().Vocabulary)}
	w.Ignore("t2d")
	if w.Has("d2t") || c.DraftVocabulary < c.Vocabulary {
		v.size, v.tokens = c.DraftVocabulary, loadTokens(w, c, min(c.Vocabulary, t.Info().Vocabulary))
	}
	if w.Has("embed_tokens.weight") {
		table := w.Tensor("embed_tokens.weight", c.Vocabulary, c.Hidden)
		if w.Failed() || c.Adapted != nil || !v.target.has(v.target.Embedding, table, *c.Mask) {
			v.embedding = packRows(w, table, c.Vocabulary)
		}
	}
	v.loadHead(w)
	v.exactHead = v.target.Exact || c.Adapted != nil && w.Exact()

	switch borrows := v.embedding == nil || v.head == nil; {
	case borrows && c.Hidden != c.TargetHidden:
		w.Fail(fmt.Errorf("it has no embedding or head of its own, and its hidden size is %d but the target's %d", c.Hidden, c.TargetHidden))
	case v.target.outside == nil && (borrows || slices.Contains(c.Taps, embeddingTap)):
		w.Fail(errors.New("it needs the target's embedding and output head, so the target must implement target.Head"))
	}
	return v
}

func (v *vocabulary) loadHead(w load.Scope) {
	c := v.config
	if w.Has("lm_head.weight") {
		own := w.Tensor("lm_head.weight", c.DraftVocabulary, c.Hidden)
		if w.Failed() || v.tokens != nil || c.Adapted != nil || !v.target.has(v.target.Head, own, *c.Mask) {
			v.head = []backend.Matrix{packRows(w, own, v.size)}
			return
		}
	}
	switch {
	case c.Adapted != nil && v.embedding != nil: // Its donor's tables were tied.
		v.head = []backend.Matrix{v.embedding}
	case v.target.Head == nil:
	case v.tokens != nil:
		v.head = v.target.copyHead(w, v.tokens)
	default:
		v.head = []backend.Matrix{v.target.Head}
	}
}

// loadTokens reads d2t, which has what to add to each draft token.
func loadTokens(w load.Scope, c *config, vocabulary int) []int32 {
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

// packRows packs the first rows of a table that has one for each token.
func packRows(w load.Scope, table weight.Tensor, rows int) backend.Matrix {
	if w.Failed() {
		return nil
	}
	return w.Pack(backend.Weights{Parts: []weight.Tensor{table.Slice(0, rows)}, Head: true})
}

func (v *vocabulary) embed(p *layers.Pass, tokens []int32) (x backend.Tensor, err error) {
	if v.embedding != nil {
		x = p.LookUp(v.embedding, p.Ints(tokens))
	} else {
		x, err = v.target.embed(p, tokens)
	}
	if scale := v.config.EmbeddingScale; err == nil && scale != 1 {
		return v.transform(p, x, func(value float32) float32 { return value * scale })
	}
	return x, err
}

// logits has a column for each draft token.
func (v *vocabulary) logits(p *layers.Pass, hidden backend.Tensor) (logits backend.Tensor, err error) {
	if v.head != nil {
		logits = multiply(p, v.head, hidden)
	} else {
		logits, err = v.target.logits(p, hidden, v.tokens)
	}
	if c := v.config; err == nil && (c.LogitScale != 1 || c.LogitCap != 0) {
		logits, err = v.transform(p, logits, c.shapeLogit)
	}
	return logits.Columns(0, v.size), err
}

func (c *config) shapeLogit(logit float32) float32 {
	logit *= c.LogitScale
	if c.LogitCap != 0 {
		return c.LogitCap * float32(math.Tanh(float64(logit/c.LogitCap)))
	}
	return logit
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

// transform maps a tensor on the host. It serves settings too rare to deserve an operation of every device.
func (v *vocabulary) transform(p *layers.Pass, x backend.Tensor, f func(float32) float32) (backend.Tensor, error) {
	values, err := p.Read(x)
	if err != nil {
		return x, err
	}
	v.target.host = resize(v.target.host, len(values))
	for i, value := range values {
		v.target.host[i] = f(value)
	}
	p.Write(x, v.target.host)
	return x, nil
}

// best ranks each row's tokens, as the target numbers them. The result lasts until the next call.
func (v *vocabulary) best(p *layers.Pass, logits backend.Tensor, width int) (sample.Ranking, error) {
	err := backend.Rank(p.Backend, &v.found, p.New(2*logits.Rows, min(width, logits.Cols)), logits)
	if err == nil && v.tokens != nil {
		for i, id := range v.found.Tokens {
			v.found.Tokens[i] = v.tokens[id]
		}
	}
	return v.found, err
}

func resize(values []float32, n int) []float32 { return slices.Grow(values[:0], n)[:n] }
