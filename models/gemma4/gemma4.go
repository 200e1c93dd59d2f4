// Package gemma4 is the text model of Gemma 4, in all its sizes.
//
// Most layers attend within a window, and every few to the whole text, with wider heads. Each half of a layer stands
// between two norms. E2B and E4B give each layer an input of its own, and their last layers reuse earlier keys and
// values. 26B-A4B has experts beside its MLPs.
package gemma4

import (
	"math"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
)

// New loads a Gemma 4 checkpoint, in the released multimodal layout or the text-only one.
func New(source *models.Source) (*Model, error) {
	loader := load.NewLoader(load.SourceOf(source))
	c := defaultConfig(load.ModelType(loader.Config))
	if err := loader.ReadConfig(&c, "gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"); err != nil {
		return nil, err
	}
	loader.IgnoreIf(load.IsOtherSense)
	w := loader.TextModel()
	stack := nn.Stack{EmbeddingScale: c.EmbeddingScale(), LogitCap: c.LogitCap, Ropes: c.RotaryTables()}
	if c.InputSize > 0 {
		c.inputs = c.layerInputs(w)
		stack.Start = c.inputs.compute
	}
	stack.Blocks, stack.Norm = w.Blocks(&c.Config, c.block), c.norm(w, "norm")
	model, err := nn.New(w, &c.Config, stack)
	if err != nil {
		return nil, err
	}
	return nn.Register(&Model{model, ModelInner{model.Inner}}), nil
}

func (c *config) norm(w load.Scope, name string) backend.Norm {
	return w.Norm(name, c.Hidden, c.Epsilon)
}

// block is
//
//	x += norm(attention(norm(x)))
//	x += norm(GeGLU(norm(x)))       with any experts beside the GeGLU
//	x += norm(the layer's input, gated by x)
//	x *= layer_scalar
func (c *config) block(w load.Scope, layer int) layers.Block {
	block := w.GemmaBlock(&c.GemmaConfig, layer)
	mlp := &block[1]
	if c.HasExperts {
		mlp.Before, mlp.Branch = backend.Norm{}, c.mixture(w, *mlp)
	}
	if c.inputs != nil {
		input := layers.Sandwich{Branch: c.gatedInput(w, layer), After: c.norm(w, "post_per_layer_input_norm")}
		input.Scale, mlp.Scale = mlp.Scale, 0
		block = append(block, input)
	}
	return block
}

// A mixture is norm(GeGLU(norm(x))) + norm(experts(norm(x))). The router reads x through a norm of its own.
type mixture struct {
	dense                     layers.Sandwich
	experts                   *layers.Experts
	routerNorm, before, after backend.Norm
}

func (c *config) mixture(w load.Scope, dense layers.Sandwich) *mixture {
	router := w.Router("router.proj", c.Hidden, c.Count(), false)
	experts := w.PackExperts(c.ExpertsConfig, router, w.In("experts").ExpertTensors(c.Hidden, c.ExpertsConfig))
	experts.GateUp.Activation, experts.Scales = backend.GeGLU(), w.Vector("router.per_expert_scale", c.Count())
	dense.After = c.norm(w, "post_feedforward_layernorm_1")
	return &mixture{
		dense: dense, experts: experts,
		routerNorm: w.ScaledNorm("router.scale", c.Hidden, c.Epsilon, float32(1/math.Sqrt(float64(c.Hidden)))),
		before:     c.norm(w, "pre_feedforward_layernorm_2"), after: c.norm(w, "post_feedforward_layernorm_2"),
	}
}

func (m *mixture) Apply(p *layers.Pass, x backend.Tensor, _ backend.Norm) backend.Tensor {
	sum, normed := m.dense.Branch.Apply(p, x, m.dense.Before), p.New(x.Rows, x.Cols)
	p.Norm(sum, sum, m.dense.After)
	p.Norm(normed, x, m.before)
	sparse := m.experts.Route(p, normed, m.experts.Router.Apply(p, x, m.routerNorm))
	p.Add(backend.Add{Out: sum, In: sparse, Norm: m.after})
	return sum
}
