// Package layers has the arithmetic that models and drafters share. Package load gives it its weights.
package layers

import "github.com/specdec/specdec/internal/backend"

// A Block is one step of the residual stream.
type Block interface {
	// Forward updates x in place.
	Forward(p *Pass, x backend.Tensor)
}

// A Layer is one half of a pre-norm block.
type Layer interface {
	// Forward computes x += layer(norm(x)).
	Forward(p *Pass, x backend.Tensor, norm backend.Norm)
}

// A PreNorm block mixes a row with its history and then transforms it alone.
type PreNorm struct {
	MixerNorm       backend.Norm
	Mixer           Layer
	FeedForwardNorm backend.Norm
	FeedForward     Layer
}

// Forward adds both halves to the residual stream x.
func (b PreNorm) Forward(p *Pass, x backend.Tensor) {
	mark := p.Mark()
	b.Mixer.Forward(p, x, b.MixerNorm)
	p.Release(mark)
	b.FeedForward.Forward(p, x, b.FeedForwardNorm)
	p.Release(mark)
}

// A Branch is one half of a block that has more to do before it adds.
type Branch interface {
	// Apply returns branch(norm(x)) in scratch memory.
	Apply(p *Pass, x backend.Tensor, norm backend.Norm) backend.Tensor
}

// A Sandwich puts a branch between two norms.
type Sandwich struct {
	Before backend.Norm
	Branch Branch
	After  backend.Norm
	Scale  float32 // 0 for none
}

// Forward computes x = (x + after(branch(before(x)))) · scale.
func (s *Sandwich) Forward(p *Pass, x backend.Tensor) {
	mark := p.Mark()
	p.Add(backend.Add{Out: x, In: s.Branch.Apply(p, x, s.Before), Norm: s.After, Scale: s.Scale})
	p.Release(mark)
}

// Sandwiches are a block that runs them in turn.
type Sandwiches []Sandwich

// Forward implements Block.
func (all Sandwiches) Forward(p *Pass, x backend.Tensor) {
	for i := range all {
		all[i].Forward(p, x)
	}
}

// Linear is a matrix and its optional bias.
type Linear struct {
	Weights    backend.Matrix
	Bias       backend.Tensor
	Activation backend.Activation // of gated weights
	// Apart is whether Weights is a gate stacked on an up projection, each in its own packing, and does not join them.
	Apart bool
}

// Apply returns Weights · norm(x) + Bias in scratch memory. The zero norm is none.
func (l Linear) Apply(p *Pass, x backend.Tensor, norm backend.Norm) backend.Tensor {
	return l.apply(p, backend.Linear{In: x, Norm: norm})
}

// ApplyLast returns Weights · x + Bias, for an x that nothing else reads.
func (l Linear) ApplyLast(p *Pass, x backend.Tensor) backend.Tensor {
	return l.apply(p, backend.Linear{In: x, LastUse: true})
}

func (l Linear) apply(p *Pass, op backend.Linear) backend.Tensor {
	cols, _ := l.Weights.Shape()
	op.Out, op.Weights, op.Bias, op.Activation = p.New(op.In.Rows, cols), l.Weights, l.Bias, l.Activation
	p.Linear(op)
	if !l.Apart {
		return op.Out
	}
	up := op.Out.Columns(cols/2, cols/2)
	p.Activate(up, op.Out.Columns(0, cols/2), l.Activation)
	return up
}

// AddTo computes out += Weights · x + Bias.
func (l Linear) AddTo(p *Pass, out, x backend.Tensor) {
	p.Linear(backend.Linear{Out: out, In: x, Weights: l.Weights, Bias: l.Bias, Add: true})
}

// AddLast is AddTo for an x that nothing else reads.
func (l Linear) AddLast(p *Pass, out, x backend.Tensor) {
	p.Linear(backend.Linear{Out: out, In: x, Weights: l.Weights, Bias: l.Bias, Add: true, LastUse: true})
}

// AddNormed computes out = (out + after(Weights · x + Bias)) · scale. With no norm and no scale it is AddLast.
func (l Linear) AddNormed(p *Pass, out, x backend.Tensor, after backend.Norm, scale float32) {
	if !after.Weight.Exists() && scale == 0 {
		l.AddLast(p, out, x)
		return
	}
	p.Add(backend.Add{Out: out, In: l.ApplyLast(p, x), Norm: after, Scale: scale})
}

// MLP is down(activation(gate(x), up(x))), by default SwiGLU.
type MLP struct{ GateUp, Down Linear }

// Forward implements Layer.
func (m *MLP) Forward(p *Pass, x backend.Tensor, norm backend.Norm) {
	m.Down.AddLast(p, x, m.GateUp.Apply(p, x, norm))
}

// Apply implements Branch.
func (m *MLP) Apply(p *Pass, x backend.Tensor, norm backend.Norm) backend.Tensor {
	return m.Down.ApplyLast(p, m.GateUp.Apply(p, x, norm))
}
