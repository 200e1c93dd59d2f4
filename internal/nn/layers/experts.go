package layers

import (
	"github.com/specdec/specdec/internal/backend"
)

// Experts is a mixture of MLPs, of which a router chooses a few for each row.
type Experts struct {
	Router       Linear
	GateUp, Down Linear         // with a row of bias for each expert
	Scales       backend.Tensor // optional: multiplies each expert's weight
	Chosen       int
	Renormalize  bool
}

// Forward implements Layer.
func (e *Experts) Forward(p *Pass, x backend.Tensor, norm backend.Norm) {
	normed := p.New(x.Rows, x.Cols)
	p.Norm(normed, x, norm)
	e.AddTo(p, x, normed)
}

// AddTo computes out += experts(x).
func (e *Experts) AddTo(p *Pass, out, x backend.Tensor) {
	e.mix(p, backend.Experts{Out: out, In: x, Router: e.Router.Apply(p, x, backend.Norm{})})
}

// Route returns experts(x) in scratch memory, for logits that the caller has from the router.
func (e *Experts) Route(p *Pass, x, logits backend.Tensor) backend.Tensor {
	out := p.New(x.Rows, x.Cols)
	e.mix(p, backend.Experts{Out: out, In: x, Router: logits, Replace: true})
	return out
}

func (e *Experts) mix(p *Pass, op backend.Experts) {
	op.GateUp, op.GateUpBias, op.Activation = e.GateUp.Weights, e.GateUp.Bias, e.GateUp.Activation
	op.Down, op.DownBias = e.Down.Weights, e.Down.Bias
	op.Scales, op.Chosen, op.Renormalize = e.Scales, e.Chosen, e.Renormalize
	p.Experts(op)
}

// SharedExperts is experts(x) + sigmoid(gate·x) · shared(x).
type SharedExperts struct {
	Experts *Experts
	Shared  *MLP
	Gate    Linear
}

// Forward implements Layer.
func (m *SharedExperts) Forward(p *Pass, x backend.Tensor, norm backend.Norm) {
	u := p.New(x.Rows, x.Cols)
	p.Norm(u, x, norm)
	m.Experts.AddTo(p, x, u)
	shared := m.Shared.GateUp.Apply(p, u, backend.Norm{})
	p.Gate(shared, m.Gate.Apply(p, u, backend.Norm{}))
	m.Shared.Down.AddTo(p, x, shared)
}
