package dflash

import (
	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
)

// markov is DSpark's (arXiv 2607.05147) low-rank bias on a row's logits. With h the row and e = W1[previous token]:
//
//	vanilla  W2·e
//	gated    W2·(σ(G·[h;e]) ⊙ e)
//	rnn      W2·tanh(o),  where (g,c,o) = J·[s;e;h] and s ← σ(g)⊙s + (1−σ(g))⊙tanh(c)
type markov struct {
	w1, w2      backend.Matrix
	gate, joint layers.Linear

	recurrence // the rnn's
	output     []float32
}

func loadMarkov(w load.Scope, c *config, draftTokens int) *markov {
	rank := c.MarkovRank
	// In 8 bits, a product rounds so short an input too coarsely, which costs 4% of the acceptance length.
	format := vocab.Unquantised(w)
	m := &markov{
		recurrence: recurrence{size: rank},
		w1:         vocab.PackRowsAs(w, w.Tensor("markov_w1.weight", c.Vocabulary, rank), c.Vocabulary, format),
		w2:         vocab.PackRowsAs(w, w.Tensor("markov_w2.weight", c.DraftVocabulary, rank), draftTokens, format),
	}
	switch c.MarkovType {
	case "gated":
		m.gate = w.Linear(c.Hidden+rank, true, load.Part{Name: "gate_proj", Out: rank})
	case "rnn":
		m.joint = w.Linear(2*rank+c.Hidden, true, load.Part{Name: "joint_proj", Out: 3 * rank})
	}
	return m
}

func (m *markov) matrix() backend.Matrix { return m.w2 }

func (m *markov) latent(p *layers.Pass, h backend.Tensor, level *beam.Level, depth int) (latent, e backend.Tensor, err error) {
	e = p.LookUp(m.w1, level.Tokens)
	latent = e
	switch {
	case m.gate.Weights != nil:
		latent = concatenate(p, e)
		p.Gate(latent, m.gate.Apply(p, concatenate(p, h, e), backend.Norm{}))
	case m.joint.Weights != nil:
		if err = m.inherit(p, level, depth); err == nil {
			latent, err = m.advance(p, h, e)
		}
	}
	return latent, e, err
}

func (m *markov) advance(p *layers.Pass, h, e backend.Tensor) (backend.Tensor, error) {
	rank := m.size
	joint, err := p.Read(m.joint.Apply(p, concatenate(p, p.Floats(m.states, rank), e, h), backend.Norm{}))
	if err != nil {
		return backend.Tensor{}, err
	}
	m.output = vocab.Resize(m.output, len(m.states))
	for i, s := range m.states {
		gco := joint[i/rank*3*rank+i%rank:]
		g := sigmoid(gco[0])
		m.states[i], m.output[i] = g*s+(1-g)*tanh(gco[rank]), tanh(gco[2*rank])
	}
	return p.Floats(m.output, rank), nil
}

// confidence is DSpark's estimate that a guess is accepted if those before it are: σ(w·[h;e] + b), or without e.
type confidence struct {
	layers.Linear
	withMarkov bool
}

func loadConfidence(w load.Scope, c *config) *confidence {
	if !c.Confidence && !w.Has("proj.weight") {
		return nil
	}
	withMarkov, inputs := c.MarkovRank > 0 && c.ConfidenceMarkov, c.Hidden
	if withMarkov {
		inputs += c.MarkovRank
	}
	weights := backend.Weights{Parts: []weight.Tensor{w.Tensor("proj.weight", 1, inputs)}, Format: backend.F32}
	return &confidence{layers.Linear{Weights: w.Pack(weights), Bias: w.Upload(w.Floats("proj.bias", 1), 1)}, withMarkov}
}

func (c *confidence) fill(p *layers.Pass, logits, h, e backend.Tensor) {
	if c.withMarkov {
		h = concatenate(p, h, e)
	}
	p.Linear(backend.Linear{Out: logits, In: h, Weights: c.Weights, Bias: c.Bias})
}
