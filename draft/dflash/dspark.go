package dflash

import (
	"math"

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

	state, output []float32 // the rnn's, by job
}

func loadMarkov(w load.Scope, c *config, draftTokens int) *markov {
	rank := c.MarkovRank
	if rank == 0 {
		return nil
	}
	m := &markov{
		w1: vocab.PackRows(w, w.Tensor("markov_w1.weight", c.Vocabulary, rank), c.Vocabulary),
		w2: vocab.PackRows(w, w.Tensor("markov_w2.weight", c.DraftVocabulary, rank), draftTokens),
	}
	switch c.MarkovType {
	case "gated":
		m.gate = w.Linear(c.Hidden+rank, true, load.Part{Name: "gate_proj", Out: rank})
	case "rnn":
		m.joint = w.Linear(2*rank+c.Hidden, true, load.Part{Name: "joint_proj", Out: 3 * rank})
	}
	return m
}

func (m *markov) addBias(p *layers.Pass, logits, h, e backend.Tensor, depth int) (err error) {
	latent := e
	switch {
	case m.gate.Weights != nil:
		latent = concatenate(p, e)
		p.Gate(latent, m.gate.Apply(p, concatenate(p, h, e), backend.Norm{}))
	case m.joint.Weights != nil:
		if latent, err = m.recur(p, h, e, depth); err != nil {
			return err
		}
	}
	layers.Linear{Weights: m.w2}.AddTo(p, logits, latent)
	return nil
}

func (m *markov) recur(p *layers.Pass, h, e backend.Tensor, depth int) (backend.Tensor, error) {
	rank := e.Cols
	if depth == 0 {
		m.state, m.output = vocab.Resize(m.state, e.Rows*rank), vocab.Resize(m.output, e.Rows*rank)
		clear(m.state)
	}
	joint, err := p.Read(m.joint.Apply(p, concatenate(p, p.Floats(m.state, rank), e, h), backend.Norm{}))
	if err != nil {
		return backend.Tensor{}, err
	}
	for i, s := range m.state {
		gco := joint[i/rank*3*rank+i%rank:]
		g := sigmoid(gco[0])
		m.state[i] = float32(g*float64(s) + (1-g)*math.Tanh(float64(gco[rank])))
		m.output[i] = float32(math.Tanh(float64(gco[2*rank])))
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

func (c *confidence) logits(p *layers.Pass, h, e backend.Tensor) ([]float32, error) {
	if c.withMarkov {
		h = concatenate(p, h, e)
	}
	return p.Read(c.Apply(p, h, backend.Norm{}))
}
