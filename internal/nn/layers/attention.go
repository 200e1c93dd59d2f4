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
	layout := *a.Layout
	queries, keys := a.Heads*layout.Dim, layout.Heads*layout.Dim
	qkv, mixed := a.QKV.Apply(p, x, norm), p.New(x.Rows, queries)
	p.Attention(backend.Attention{
		Out: mixed, Q: qkv.Columns(0, queries), K: qkv.Columns(queries, keys), V: qkv.Columns(queries+keys, keys),
		QNorm: a.QNorm, KNorm: a.KNorm, Rotary: p.Rotary,
		Layout: layout, State: a.State, Layer: a.Layer, Window: a.Window,
	})
	if qkv.Cols > queries+2*keys {
		p.Gate(mixed, qkv.Columns(queries+2*keys, queries))
	}
	a.Output.AddLast(p, x, mixed)
}
