package dflash

import (
	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
)

// dominoSettings are the keys of Domino's head.
type dominoSettings struct {
	Bottleneck  int  `json:"emb_dim"`
	StateSize   int  `json:"gru_hidden_dim"`
	Unbiased    int  `json:"pure_draft_prefix_len"`
	ShiftLabels bool `json:"shift_label"`
}

func (c *config) domino() bool { return c.Projector == "domino" || c.named("Domino") }

// domino is Domino's bias on a row's logits. A GRU without biases reads the embeddings of the anchor and the guesses so
// far. With s its state and h the row, the bias is up·silu(down·[h;s]). The first few guesses get none.
type domino struct {
	tables           *vocab.Tables
	input, recurrent layers.Linear // each gives the reset gate, the update gate and the candidate
	down             layers.Linear
	up               backend.Matrix
	unbiased         int
	recurrence
}

func loadDomino(w load.Scope, c *config, v *vocabulary) *domino {
	gates := func(name string, in int) layers.Linear {
		return layers.Linear{Weights: w.Pack(backend.Weights{Parts: []weight.Tensor{w.Tensor(name, 3*c.StateSize, in)}})}
	}
	return &domino{
		tables:     v.Tables,
		input:      gates("prefix_gru.weight_ih_l0", c.Hidden),
		recurrent:  gates("prefix_gru.weight_hh_l0", c.StateSize),
		down:       w.Linear(c.Hidden+c.StateSize, false, load.Part{Name: "embed_proj.0", Out: c.Bottleneck}),
		up:         vocab.PackRows(w, w.Tensor("embed_proj.2.weight", c.DraftVocabulary, c.Bottleneck), v.Size),
		unbiased:   c.Unbiased,
		recurrence: recurrence{size: c.StateSize},
	}
}

func (m *domino) matrix() backend.Matrix { return m.up }

func (m *domino) latent(p *layers.Pass, h backend.Tensor, level *beam.Level, depth int) (latent, e backend.Tensor, err error) {
	e, err = m.tables.Embed(p, level.Tokens)
	if err == nil {
		err = m.inherit(p, level, depth)
	}
	if err == nil {
		err = m.advance(p, e)
	}
	if err != nil || depth < m.unbiased {
		return latent, e, err
	}
	latent = m.down.Apply(p, concatenate(p, h, p.Floats(m.states, m.size)), backend.Norm{})
	p.Gate(latent, concatenate(p, latent))
	return latent, e, nil
}

func (m *domino) advance(p *layers.Pass, e backend.Tensor) error {
	n := m.size
	sums, err := p.Read(concatenate(p, m.input.Apply(p, e, backend.Norm{}), m.recurrent.Apply(p, p.Floats(m.states, n), backend.Norm{})))
	if err != nil {
		return err
	}
	for i, s := range m.states {
		x := sums[i/n*6*n+i%n:]
		reset, update := sigmoid(x[0]+x[3*n]), sigmoid(x[n]+x[4*n])
		m.states[i] = update*s + (1-update)*tanh(x[2*n]+reset*x[5*n])
	}
	return nil
}
