package dflash

import (
	"math"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
)

// A refiner is DSpine's selector. It does the last write again with the code of the token that really comes before,
// and scores the candidates on the result.
//
// The write has a low rank, so no row of the hidden size is needed. With u = x/rms(x), W the write, g the final norm's
// weights, and m₀ the message that gave the first logits, those after a message m are
//
//	(logit[b]·n(m₀) + ⟨m − m₀, Wᵀ(g ⊙ head[b])⟩) / n(m),   n(m)² = mean((u + W·m)²) + ε/rms(x)²
type refiner struct {
	spine      *spine
	candidates int
	epsilon    float32
	successor  backend.Matrix // Wᵀ(g ⊙ head[b]) for each token
	// n(m)² is 1 + ⟨m, cross·u + gram·m⟩ + ε/rms(x)².
	cross, gram layers.Linear

	rows, codes sheet
	change      []float32
	ints        []int32
}

func loadRefiner(w load.Scope, c *config, s *spine, v *vocabulary) *refiner {
	rank := c.Bridge.Rank
	r := &refiner{spine: s, candidates: c.refinedWidth(), epsilon: c.Epsilon, change: make([]float32, rank)}
	writes := w.Floats("selected_prefix_bridge.feature_write_weights", c.Layers, c.Hidden, rank)
	gains := w.Floats("norm.weight", c.Hidden)
	if w.Failed() {
		return r
	}
	columns, gained := make([]float32, rank*c.Hidden), make([]float32, rank*c.Hidden)
	for i, value := range writes[(c.Layers-1)*c.Hidden*rank:] {
		at := i%rank*c.Hidden + i/rank
		columns[at], gained[at] = value, value*gains[i/rank]
	}
	gram := make([]float32, rank*rank)
	for i := range gram {
		gram[i] = dot(columns[i/rank*c.Hidden:][:c.Hidden], columns[i%rank*c.Hidden:]) / float32(c.Hidden)
	}
	for i := range columns {
		columns[i] *= 2 / float32(c.Hidden)
	}
	r.cross, r.gram = packExactly(w, columns, c.Hidden), packExactly(w, gram, rank)
	r.successor = loadSuccessors(w, v, gained, rank)
	return r
}

// loadSuccessors takes the columns of g ⊙ W through the head as if they were hidden states, which any target allows.
func loadSuccessors(w load.Scope, v *vocabulary, columns []float32, rank int) backend.Matrix {
	const together = 32
	p, table, hidden := layers.Pass{Backend: w.Device}, make([]float32, v.Size*rank), len(columns)/rank
	defer p.Free()
	for first := 0; first < rank && !w.Failed(); first += together {
		w.Fail(p.Try(func() error {
			logits, err := v.Logits(&p, p.Floats(columns[first*hidden:min(first+together, rank)*hidden], hidden))
			if err != nil {
				return err
			}
			values, err := p.Read(concatenate(&p, logits))
			for i, value := range values {
				table[i%v.Size*rank+first+i/v.Size] = value
			}
			return err
		}))
	}
	return vocab.PackFloats(w, table, rank, vocab.Unquantised(w))
}

func (r *refiner) width() int { return r.candidates }

func (r *refiner) prepare(p *layers.Pass, hidden, candidates, predecessors backend.Tensor) (err error) {
	r.ints = r.ints[:0]
	for i := range predecessors.Rows {
		r.ints = append(r.ints, int32(i*hidden.Rows/predecessors.Rows))
	}
	last, none := r.spine.last, backend.Norm{}
	messages := r.spine.message(p, p.Pick(last.gate, p.Ints(r.ints)), p.LookUp(r.spine.codebook, predecessors))
	rows := concatenate(p, last.message, r.gram.Apply(p, last.message, none), r.cross.Apply(p, last.unit, none), last.rms)
	codes := concatenate(p, messages, r.gram.Apply(p, messages, none), p.LookUp(r.successor, candidates))
	if r.rows, err = readSheet(p, rows); err == nil {
		r.codes, err = readSheet(p, codes)
	}
	return err
}

func (r *refiner) rescore(scores []float32, row, predecessor int) {
	rank, first := len(r.change), row*len(scores)
	cross, rms := r.rows.at(row, 2*rank, rank), r.rows.at(row, 3*rank, 1)[0]
	// Each of these has a message and then gram times it.
	before, after := r.rows.at(row, 0, 2*rank), r.codes.at(first+predecessor, 0, 2*rank)
	n := func(m []float32) float32 {
		return float32(math.Sqrt(float64(1 + dot(m[:rank], cross) + dot(m[:rank], m[rank:]) + r.epsilon/(rms*rms))))
	}
	for i := range r.change {
		r.change[i] = after[i] - before[i]
	}
	nBefore, nAfter := n(before), n(after)
	for i := range scores {
		scores[i] = (scores[i]*nBefore + dot(r.change, r.codes.at(first+i, 2*rank, rank))) / nAfter
	}
}
