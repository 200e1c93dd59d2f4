package layers

import "github.com/specdec/specdec/internal/backend"

// Attention is grouped-query attention with rotary positions.
type Attention struct {
	// QKV gives all queries, then keys, then values. Any columns after those gate the result.
	QKV, Output  Linear
	QNorm, KNorm backend.Norm // optional

	Heads, Window int
	// Layout is shared with the other layers of its state, and is final only when all of them are loaded.
	Layout       *backend.KVLayout
	State, Layer int
}

// Forward implements Layer.
func (a *Attention) Forward(p *Pass, x backend.Tensor, norm backend.Norm) {
	a.Output.AddLast(p, x, a.Mix(p, a.QKV.Apply(p, x, norm)))
}

// Mix is what lies between the two projections. It may overwrite qkv.
func (a *Attention) Mix(p *Pass, qkv backend.Tensor) backend.Tensor {
	op, queries := a.keysAndValues(p, qkv), a.Heads*a.Layout.Dim
	op.Out, op.Q, op.QNorm = p.New(qkv.Rows, queries), qkv.Columns(0, queries), a.QNorm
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
	return backend.Attention{
		K: qkv.Columns(queries, keys), V: qkv.Columns(queries+keys, keys), KNorm: a.KNorm, Rotary: p.Rotary,
		Layout: *a.Layout, State: a.State, Layer: a.Layer, Window: a.Window,
	}
}
