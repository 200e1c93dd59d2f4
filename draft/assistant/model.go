package assistant

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/target"
)

type config struct {
	load.GemmaConfig
	TargetHidden int `json:"backbone_hidden_size"`
}

func (c *config) Check() error {
	c.SharedLayers, c.DoubleWide = c.Layers, false
	return c.GemmaConfig.Check()
}

func (c *config) fits(t target.Info) error {
	switch {
	case t.EmbeddingScale == 0:
		return errors.New("this one is no Gemma 4")
	case c.TargetHidden != t.Hidden:
		return fmt.Errorf("it reads hidden states of size %d, and the target's have %d", c.TargetHidden, t.Hidden)
	}
	return check.Vocabulary(c.Vocabulary, t.Vocabulary)
}

// model guesses from a token and the state h that chose it, which at first is the target's after its final norm:
//
//	y = norm(blocks(pre · [the target's embedding of the token; h]))
//	logits = head · y,  and the next h = post · y
//
// At every depth, the blocks see what the target's layers see from the anchor, except the anchor itself.
type model struct {
	pre, post layers.Linear
	blocks    []layers.Block
	norm      backend.Norm
	head      backend.Matrix
}

func loadModel(root load.Scope, c *config) model {
	w := root.In("model")
	m := model{
		pre:  root.Linear(2*c.TargetHidden, false, load.Part{Name: "pre_projection", Out: c.Hidden}),
		post: root.Linear(c.Hidden, false, load.Part{Name: "post_projection", Out: c.TargetHidden}),
		norm: w.Norm("norm", c.Hidden, c.Epsilon),
	}
	m.blocks = w.Blocks(&c.Config, func(w load.Scope, layer int) layers.Block {
		block := w.GemmaBlock(&c.GemmaConfig, layer)
		if a := block[0].Branch.(*layers.Attention); a.Window > 1 {
			a.Window-- // A row stands in the last committed slot, one before the anchor's.
		}
		return block
	})
	// The small models list their tokens in clusters, so as to score only some. Here all are scored.
	root.Ignore("masked_embedding.")
	_, m.head = w.EmbeddingAndHead(&c.Config)
	return m
}

// step returns y for rows of an embedding and a state.
func (m *model) step(p *layers.Pass, both backend.Tensor) backend.Tensor {
	x := m.pre.Apply(p, both, backend.Norm{})
	for _, block := range m.blocks {
		block.Forward(p, x)
	}
	p.Norm(x, x, m.norm)
	return x
}
