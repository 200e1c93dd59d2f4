package layers

import (
	"github.com/specdec/specdec/internal/backend"
)

// Experts is a mixture of SwiGLU experts, of which a router chooses a few for each row.
type Experts struct {
	Router       Linear
	GateUp, Down backend.Matrix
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
	p.Experts(backend.Experts{
		Out: out, In: x, Router: e.Router.Apply(p, x, backend.Norm{}),
		GateUp: e.GateUp, Down: e.Down, Chosen: e.Chosen, Renormalize: e.Renormalize,
	})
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
