// Package layers has the arithmetic that models and drafters share. Package load gives it its weights.
package layers

import "github.com/specdec/specdec/internal/backend"

// A Layer is one half of a pre-norm block.
type Layer interface {
	// Forward computes x += layer(norm(x)).
	Forward(p *Pass, x backend.Tensor, norm backend.Norm)
}

// A Block mixes a row with its history and then transforms it alone.
type Block struct {
	MixerNorm       backend.Norm
	Mixer           Layer
	FeedForwardNorm backend.Norm
	FeedForward     Layer
}

// Forward adds both halves to the residual stream x.
func (b Block) Forward(p *Pass, x backend.Tensor) {
	mark := p.Mark()
	b.Mixer.Forward(p, x, b.MixerNorm)
	p.Release(mark)
	b.FeedForward.Forward(p, x, b.FeedForwardNorm)
	p.Release(mark)
}

// Linear is a matrix and its optional bias.
type Linear struct {
	Weights backend.Matrix
	Bias    backend.Tensor
}

// Apply returns Weights · norm(x) + Bias in scratch memory. The zero norm is none.
func (l Linear) Apply(p *Pass, x backend.Tensor, norm backend.Norm) backend.Tensor {
	cols, _ := l.Weights.Shape()
	out := p.New(x.Rows, cols)
	p.Linear(backend.Linear{Out: out, In: x, Norm: norm, Weights: l.Weights, Bias: l.Bias})
	return out
}

// AddTo computes out += Weights · x + Bias.
func (l Linear) AddTo(p *Pass, out, x backend.Tensor) {
	p.Linear(backend.Linear{Out: out, In: x, Weights: l.Weights, Bias: l.Bias, Add: true})
}

// AddLast is AddTo for an x that nothing else reads.
func (l Linear) AddLast(p *Pass, out, x backend.Tensor) {
	p.Linear(backend.Linear{Out: out, In: x, Weights: l.Weights, Bias: l.Bias, Add: true, LastUse: true})
}

// MLP is SwiGLU: down(silu(gate(x)) ⊙ up(x)).
type MLP struct{ GateUp, Down Linear }

// Forward implements Layer.
func (m *MLP) Forward(p *Pass, x backend.Tensor, norm backend.Norm) {
	m.Down.AddLast(p, x, m.GateUp.Apply(p, x, norm))
}
