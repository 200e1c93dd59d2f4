// Package qwen35 is the text model of Qwen3.5, dense or with experts. It is a hybrid: most layers mix by a gated
// delta net, whose state has a fixed size, and the rest by gated attention.
package qwen35

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
)

// New loads a Qwen3.5 checkpoint, in the released multimodal layout or the text-only one.
func New(source *models.Source) (*Model, error) {
	c := defaultConfig()
	loader := load.NewLoader(load.SourceOf(source))
	if err := loader.ReadConfig(&c, "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"); err != nil {
		return nil, err
	}
	loader.Ignore("visual.", "mtp.") // the vision tower and the multi-token head
	w := loader.Root().In("model")
	if w.Has("language_model.embed_tokens.weight") {
		w = w.In("language_model")
	}
	model, err := nn.New(w, &c.Config, w.Blocks(&c.Config, c.block), c.norm(w, "norm", c.Hidden))
	if err != nil {
		return nil, err
	}
	return nn.Register(&Model{model, ModelInner{model.Inner}}), nil
}

// block is x += mixer(norm(x)), then x += SwiGLU(norm(x)) or its experts.
func (c *config) block(w load.Scope, layer int) layers.Block {
	block := layers.Block{
		MixerNorm:       c.norm(w, "input_layernorm", c.Hidden),
		FeedForwardNorm: c.norm(w, "post_attention_layernorm", c.Hidden),
	}
	if c.LayerTypes[layer] == linearAttention {
		block.Mixer = c.deltaNet(w.In("linear_attn"))
	} else {
		block.Mixer = c.gatedAttention(w.In("self_attn"))
	}
	if c.Count() > 0 {
		block.FeedForward = c.sparseMLP(w.In("mlp"))
	} else {
		block.FeedForward = w.In("mlp").MLP(c.Hidden, c.Intermediate, false)
	}
	return block
}

// norm loads a zero-centred norm, which scales by 1 + w.
func (c *config) norm(w load.Scope, name string, size int) backend.Norm {
	scale := w.Floats(name+".weight", size)
	for i := range scale {
		scale[i]++
	}
	return backend.Norm{Weight: w.Upload(scale, size), Epsilon: c.Epsilon}
}

// gatedAttention multiplies attention's result by the sigmoid of a gate. In each head of q_proj the gate
// follows the query; here all gates move behind the values.
func (c *config) gatedAttention(w load.Scope) *layers.Attention {
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	var qkv, gates backend.Weights
	both := w.Tensor("q_proj.weight", 2*queries, c.Hidden)
	for head := range c.Heads {
		qkv.Parts = append(qkv.Parts, both.Slice(2*head*c.HeadDim, c.HeadDim))
		gates.Parts = append(gates.Parts, both.Slice((2*head+1)*c.HeadDim, c.HeadDim))
	}
	qkv.Parts = append(qkv.Parts, w.Tensor("k_proj.weight", keys, c.Hidden), w.Tensor("v_proj.weight", keys, c.Hidden))
	qkv.Parts = append(qkv.Parts, gates.Parts...)

	a := w.NewAttention(&c.Config, 0)
	a.QKV = layers.Linear{Weights: w.Pack(qkv)}
	a.Output = w.Linear(queries, false, load.Part{Name: "o_proj", Out: c.Hidden})
	a.QNorm, a.KNorm = c.norm(w, "q_norm", c.HeadDim), c.norm(w, "k_norm", c.HeadDim)
	return a
}

// sparseMLP is experts(x) + sigmoid(gate·x) · shared(x).
type sparseMLP struct {
	experts *layers.Experts
	shared  *layers.MLP
	gate    layers.Linear
}

func (c *config) sparseMLP(w load.Scope) *sparseMLP {
	return &sparseMLP{
		experts: w.Experts(c.Hidden, c.ExpertsConfig),
		shared:  w.In("shared_expert").MLP(c.Hidden, c.SharedIntermediate, false),
		gate:    w.Linear(c.Hidden, false, load.Part{Name: "shared_expert_gate", Out: 1}),
	}
}

func (m *sparseMLP) Forward(p *layers.Pass, x backend.Tensor, norm backend.Norm) {
	u := p.New(x.Rows, x.Cols)
	p.Norm(u, x, norm)
	m.experts.AddTo(p, x, u)
	shared := m.shared.GateUp.Apply(p, u, backend.Norm{})
	p.Gate(shared, m.gate.Apply(p, u, backend.Norm{}))
	m.shared.Down.AddTo(p, x, shared)
}
