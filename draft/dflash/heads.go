package dflash

import (
	"math"

	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
)

// heads are the small parts that let a guess depend on those before it. Each may be nil, and a selector stands alone.
type heads struct {
	bias       bias
	confidence *confidence
	selector   selector
}

// A bias changes the logits after each node of a tree, by the product of a matrix with a latent vector.
type bias interface {
	// latent takes a row of the block for each of a level's nodes. It also returns their tokens' embeddings.
	// A level without a bias has no latent.
	latent(p *layers.Pass, hidden backend.Tensor, level *beam.Level, depth int) (latent, embedded backend.Tensor, err error)
	// matrix has a row for each token.
	matrix() backend.Matrix
}

func loadHeads(w load.Scope, c *config, m *model, v *vocabulary) (h heads) {
	if w.Has("logit_head.markov_head.markov_w1.weight") || w.Has("logit_head.prefix_gru.weight_ih_l0") {
		w = w.In("logit_head") // as early versions of SpecForge saved them
	}
	switch {
	case c.Candidates > 0:
		w.Ignore("confidence_head.") // The config has turned it off.
		return heads{bias: loadMarkov(w.In("markov_head"), c, v.Size)}
	case c.MarkovRank > 0:
		h.bias = loadMarkov(w.In("markov_head"), c, v.Size)
	case c.domino():
		h.bias = loadDomino(w, c, v)
	case c.SelectorRank > 0:
		return heads{selector: loadCodebooks(w.In("candidate_selector"), c)}
	case m.spine != nil:
		return heads{selector: loadRefiner(w, c, m.spine, v)}
	}
	h.confidence = loadConfidence(w.In("confidence_head"), c)
	return h
}

func (h heads) sequential() bool { return h != heads{} }

// A recurrence is a state that each node inherits from its parent. It is kept on the host, which applies its gates.
type recurrence struct {
	size          int
	states, older []float32
}

// inherit gives a level's nodes their parents' states, or zeros at the anchors. The caller then updates them in place.
func (r *recurrence) inherit(p *layers.Pass, level *beam.Level, depth int) error {
	r.states, r.older = vocab.Resize(r.older, level.Rows*r.size), r.states
	if depth == 0 {
		clear(r.states)
		return nil
	}
	parents, err := p.ReadInts(level.Parents)
	for row, parent := range parents {
		copy(r.states[row*r.size:][:r.size], r.older[int(parent)*r.size:])
	}
	return err
}

func sigmoid(x float32) float32 { return float32(1 / (1 + math.Exp(-float64(x)))) }

func tanh(x float32) float32 { return 2*sigmoid(2*x) - 1 }

func concatenate(p *layers.Pass, parts ...backend.Tensor) backend.Tensor {
	cols := 0
	for _, part := range parts {
		cols += part.Cols
	}
	out, at := p.New(parts[0].Rows, cols), 0
	for _, part := range parts {
		p.Copy(out.Columns(at, part.Cols), part)
		at += part.Cols
	}
	return out
}
