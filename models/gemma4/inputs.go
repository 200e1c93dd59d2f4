package gemma4

import (
	"math"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
)

// layerInputs gives each layer a small input of its own, of size P, from the token and its embedding e:
//
//	(√P · table[token] + norm(projection · e / √hidden)) / √2
type layerInputs struct {
	table      backend.Matrix
	projection layers.Linear
	norm       backend.Norm
	size       int

	all backend.Tensor // of this pass, with the layers side by side
}

func (c *config) layerInputs(w load.Scope) *layerInputs {
	width := c.Layers * c.InputSize
	return &layerInputs{
		table:      w.Table("embed_tokens_per_layer", c.Vocabulary, width),
		projection: w.Linear(c.Hidden, false, load.Part{Name: "per_layer_model_projection", Out: width}),
		// Dividing by √hidden before a norm changes only what its epsilon counts for.
		norm: w.Norm("per_layer_projection_norm", c.InputSize, c.Epsilon*float32(c.Hidden)),
		size: c.InputSize,
	}
}

func (l *layerInputs) compute(p *layers.Pass, tokens, embedded backend.Tensor) {
	l.all = p.LookUp(l.table, tokens)
	p.Scale(l.all, float32(math.Sqrt(float64(l.size))))
	mark := p.Mark()
	p.Add(backend.Add{Out: l.all, In: l.projection.Apply(p, embedded, backend.Norm{}), Norm: l.norm, Scale: 1 / math.Sqrt2})
	p.Release(mark)
}

// A gatedInput is projection · (gelu(gate · x) ⊙ the layer's input).
type gatedInput struct {
	inputs           *layerInputs
	layer            int
	gate, projection layers.Linear
}

func (c *config) gatedInput(w load.Scope, layer int) *gatedInput {
	return &gatedInput{
		inputs: c.inputs, layer: layer,
		gate:       w.Linear(c.Hidden, false, load.Part{Name: "per_layer_input_gate", Out: c.InputSize}),
		projection: w.Linear(c.InputSize, false, load.Part{Name: "per_layer_projection", Out: c.Hidden}),
	}
}

func (g *gatedInput) Apply(p *layers.Pass, x backend.Tensor, norm backend.Norm) backend.Tensor {
	input := g.inputs.all.Columns(g.layer*g.inputs.size, g.inputs.size)
	p.Activate(input, g.gate.Apply(p, x, norm), backend.GeGLU())
	return g.projection.ApplyLast(p, input)
}
