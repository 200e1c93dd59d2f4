package layers

import "github.com/specdec/specdec/internal/backend"

// Attention is grouped-query attention with rotary positions.
type Attention struct {
	// QKV gives all queries, and then what Projects says. Any columns after those gate the result.
	QKV, Output Linear
	Projects    Projections

	// These are optional, and as backend.Attention has them.
	QNorm, KNorm, VNorm backend.Norm
	Scale               float32
	Sinks               backend.Tensor

	Heads, Window int
	// Rotary is the layer's table, if a pass has several.
	Rotary Table
	// Layout is shared with the other layers of its state, and is final only when all of them are loaded.
	Layout       *backend.KVLayout
	State, Layer int
}

// Projections are what a layer computes besides queries.
type Projections int

// The kinds.
const (
	KeysAndValues Projections = iota
	KeysAsValues              // The keys, before their norm and rotation, are the values too.
	QueriesAlone              // An earlier layer has stored keys and values.
)

// Forward implements Layer.
func (a *Attention) Forward(p *Pass, x backend.Tensor, norm backend.Norm) {
	a.Output.AddLast(p, x, a.Mix(p, a.QKV.Apply(p, x, norm)))
}

// Apply implements Branch.
func (a *Attention) Apply(p *Pass, x backend.Tensor, norm backend.Norm) backend.Tensor {
	return a.Output.ApplyLast(p, a.Mix(p, a.QKV.Apply(p, x, norm)))
}

// Mix is what lies between the two projections. It may overwrite qkv.
func (a *Attention) Mix(p *Pass, qkv backend.Tensor) backend.Tensor {
	op, queries := a.keysAndValues(p, qkv), a.Heads*a.Layout.Dim
	op.Out, op.Q, op.QNorm = p.New(qkv.Rows, queries), qkv.Columns(0, queries), a.QNorm
	op.Scale, op.Sinks = a.Scale, a.Sinks
	p.Attention(op)
	if gates := queries + 2*op.K.Cols; qkv.Cols > gates {
		p.Gate(op.Out, qkv.Columns(gates, queries))
	}
	return op.Out
}

// Store is Mix for rows whose results nothing reads.
func (a *Attention) Store(p *Pass, qkv backend.Tensor) { p.Attention(a.keysAndValues(p, qkv)) }

func (a *Attention) keysAndValues(p *Pass, qkv backend.Tensor) backend.Attention {
	queries, keys := a.Heads*a.Layout.Dim, a.Layout.Heads*a.Layout.Dim
	op := backend.Attention{
		KNorm: a.KNorm, VNorm: a.VNorm, Rotary: a.Rotary.in(p.Rotary),
		Layout: *a.Layout, State: a.State, Layer: a.Layer, Window: a.Window,
	}
	switch a.Projects {
	case KeysAndValues:
		op.K, op.V = qkv.Columns(queries, keys), qkv.Columns(queries+keys, keys)
	case KeysAsValues:
		op.K, op.V = qkv.Columns(queries, keys), qkv.Columns(queries, keys)
	}
	return op
}
