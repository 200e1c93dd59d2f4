package conformance

import (
	"cmp"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// An attentionCase has rows of queries, keys, values and a rotary table. Its prefix is only stored.
type attentionCase struct {
	name                       string
	heads, kvHeads, dim, pairs int
	prefix, rows               int
	window                     int
	hiddenFrom, hiddenTo       int
	norms, bidirectional       bool
	scale                      float32
	sinks                      bool
	keysAsValues               bool // with a norm of their own
	apart                      bool // One operation stores, and the next attends.
}

func attentionChecks(o Options) (checks []Check) {
	cases := []attentionCase{
		{name: "from-the-start", heads: 3, kvHeads: 1, dim: 20, pairs: 10, rows: 14},
		{name: "across-a-page", heads: 4, kvHeads: 2, dim: 64, pairs: 8, prefix: 55, rows: 16, norms: true},
		{name: "window", heads: 2, kvHeads: 2, dim: 6, pairs: 3, prefix: 126, rows: 14, window: 5},
		{name: "wide-window", heads: 2, kvHeads: 1, dim: 32, pairs: 16, prefix: 190, rows: 12, window: 70},
		{name: "hidden", heads: 2, kvHeads: 1, dim: 40, pairs: 20, prefix: 140, rows: 8, hiddenFrom: 4, hiddenTo: 131},
		{name: "long-hidden", heads: 1, kvHeads: 1, dim: 8, pairs: 4, prefix: 530, rows: 3, hiddenFrom: 4, hiddenTo: 390},
		{name: "long", heads: 1, kvHeads: 1, dim: 128, pairs: 64, prefix: 507, rows: 10, norms: true},
		{name: "window-across-chunks", heads: 2, kvHeads: 1, dim: 8, pairs: 4, prefix: 509, rows: 14, window: 6},
		{name: "hidden-chunk", heads: 2, kvHeads: 1, dim: 8, pairs: 4, prefix: 1040, rows: 6, hiddenFrom: 5, hiddenTo: 1031},
		{name: "nothing-hidden", heads: 1, kvHeads: 1, dim: 8, pairs: 4, prefix: 9, rows: 3, hiddenFrom: 3, hiddenTo: 3},
		{name: "block", heads: 4, kvHeads: 2, dim: 32, pairs: 16, prefix: 60, rows: 9, norms: true, bidirectional: true},
		{name: "block-alone", heads: 1, kvHeads: 1, dim: 10, pairs: 5, rows: 4, bidirectional: true},
		{name: "block-window", heads: 2, kvHeads: 1, dim: 16, pairs: 8, prefix: 70, rows: 9, window: 4, bidirectional: true},
		{name: "block-hidden", heads: 2, kvHeads: 1, dim: 16, pairs: 8, prefix: 135, rows: 5, hiddenFrom: 2, hiddenTo: 130, bidirectional: true},
		{name: "sinks", heads: 6, kvHeads: 2, dim: 24, pairs: 12, prefix: 124, rows: 10, window: 9, sinks: true},
		{name: "stored-apart", heads: 2, kvHeads: 1, dim: 16, pairs: 8, prefix: 60, rows: 9, norms: true, scale: 1, apart: true},
		{name: "widest-heads", heads: 2, kvHeads: 1, dim: 512, pairs: 256, prefix: 3, rows: 4, norms: true, scale: 0.1, keysAsValues: true},
	}
	if !o.Small {
		cases = append(cases,
			attentionCase{name: "prefill", heads: 9, kvHeads: 3, dim: 64, pairs: 32, rows: 200},
			attentionCase{name: "prefill-window", heads: 2, kvHeads: 1, dim: 64, pairs: 32, rows: 270, window: 100},
			attentionCase{name: "very-long", heads: 8, kvHeads: 2, dim: 128, pairs: 64, prefix: 2030, rows: 40, norms: true},
			attentionCase{name: "wide-heads", heads: 8, kvHeads: 1, dim: 256, pairs: 32, prefix: 245, rows: 24, norms: true},
			attentionCase{name: "many-widest-heads", heads: 16, kvHeads: 1, dim: 512, pairs: 256, prefix: 1140, rows: 24, norms: true, keysAsValues: true},
			attentionCase{name: "long-sinks", heads: 16, kvHeads: 2, dim: 64, pairs: 32, prefix: 2030, rows: 40, sinks: true})
	}
	for _, c := range cases {
		checks = append(checks,
			Check{"attention/f32/" + c.name, func(r *rig) { c.check(r, true) }},
			Check{"attention/16-bit/" + c.name, func(r *rig) { c.check(r, false) }})
	}
	return checks
}

func (c attentionCase) check(r *rig, exact bool) {
	m := c.mixer(r, exact)
	history := r.noise(c.prefix+c.rows, layers*m.in)
	for key := range c.prefix {
		if !c.sees(c.prefix, key) {
			history[key] = poison(1, layers*m.in)[0]
		}
	}
	if !c.bidirectional {
		r.checkHistory(m, history, c.prefix)
		return
	}
	block := func(rows int) step {
		return (&sequence{m.start(history[:c.prefix]), c.prefix}).certainly(history, rows)
	}
	alone := r.pass(m, 0, block(c.rows))[0]
	r.nearLayers(m, history, alone)
	r.ragged = true
	r.same("a block in a padded batch", 0, r.pass(m, 1, block(2), block(c.rows), block(1))[1], alone)
}

func (c attentionCase) sees(position, key int) bool {
	return (key <= position || c.bidirectional) && (c.window == 0 || position-key < c.window) &&
		(key < c.hiddenFrom || key >= c.hiddenTo)
}

func (c attentionCase) mixer(r *rig, exact bool) mixer {
	queries, keys := c.heads*c.dim, c.kvHeads*c.dim
	layout := backend.KVLayout{Layers: layers, Heads: c.kvHeads, Dim: c.dim, Exact: exact}
	var w attentionWeights
	if c.norms {
		w.qNorm, w.kNorm = r.norm(c.dim), r.norm(c.dim)
	}
	if c.keysAsValues {
		w.vNorm = r.norm(c.dim)
	}
	var sinks backend.Tensor
	if c.sinks {
		values := r.uniform(1, c.heads, -1, 6)
		sinks, w.sinks = r.upload(values), widen(values[0])
	}
	m := mixer{in: queries + 2*keys + 2*c.pairs, out: queries, tolerance: rounded}
	if exact {
		m.tolerance = full
	}
	m.run = func(out, in backend.Tensor, layer int) {
		op := backend.Attention{
			K: in.Columns(queries, keys), V: in.Columns(queries+keys, keys), KNorm: w.kNorm.Norm, VNorm: w.vNorm.Norm,
			Rotary: in.Columns(queries+2*keys, 2*c.pairs), Layout: layout, State: stateIndex, Layer: layer,
		}
		if c.keysAsValues {
			op.V = op.K
		}
		if c.apart && out.Exists() {
			r.Attention(op)
			op.K, op.V = backend.Tensor{}, backend.Tensor{}
		}
		if out.Exists() {
			op.Out, op.Q, op.QNorm, op.Scale, op.Sinks = out, in.Columns(0, queries), w.qNorm.Norm, c.scale, sinks
			op.Window, op.Bidirectional = c.window, c.bidirectional
		}
		r.Attention(op)
	}
	m.reference = func(history [][]float64) [][]float64 { return c.reference(history, w) }

	stale := r.alloc(layout.PageBytes())
	r.store(m, []backend.Buffer{stale}, poison(backend.PageSlots, layers*m.in))
	var stored *paged
	m.start = func(prefix table) state {
		if stored == nil {
			stored = &paged{rig: r, attentionCase: c, layout: layout, stale: stale}
			stored.grow(len(prefix))
			r.store(m, stored.pages, prefix)
		}
		return stored.clone()
	}
	return m
}

// store puts the keys and values of rows at the start of pages, without attending.
func (r *rig) store(m mixer, pages []backend.Buffer, rows table) {
	const chunk = 100
	for first := 0; first < len(rows); first += chunk {
		in := r.view(rows[first:min(first+chunk, len(rows))])
		span := chainSpan(0, in.Rows)
		span.Length, span.States = first, [][]backend.Buffer{stateIndex: pages}
		r.Begin([]backend.Span{span})
		for layer := range layers {
			m.run(backend.Tensor{}, in.Columns(layer*m.in, m.in), layer)
		}
		r.must(r.Sync())
	}
}

type attentionWeights struct {
	qNorm, kNorm, vNorm norm
	sinks               []float64
}

func (c attentionCase) reference(history [][]float64, w attentionWeights) [][]float64 {
	scale, firstValue := cmp.Or(float64(c.scale), 1/math.Sqrt(float64(c.dim))), c.heads+c.kvHeads
	if c.keysAsValues {
		firstValue = c.heads
	}
	head := func(row []float64, h int) []float64 { return row[h*c.dim:][:c.dim] }
	rotated := func(row []float64, h int, n norm) []float64 {
		x, cos, sin := n.apply(head(row, h)), row[len(row)-2*c.pairs:], row[len(row)-c.pairs:]
		for j := range c.pairs {
			x[j], x[j+c.pairs] = x[j]*cos[j]-x[j+c.pairs]*sin[j], x[j+c.pairs]*cos[j]+x[j]*sin[j]
		}
		return x
	}
	out := make([][]float64, len(history)-c.prefix)
	for h := range c.heads {
		group := h / (c.heads / c.kvHeads)
		var keys [][]float64
		for _, row := range history {
			keys = append(keys, rotated(row, c.heads+group, w.kNorm))
		}
		for i := range out {
			query, scores, values := rotated(history[c.prefix+i], h, w.qNorm), []float64(nil), [][]float64(nil)
			for at, key := range keys {
				if c.sees(c.prefix+i, at) {
					scores = append(scores, dot(query, key)*scale)
					values = append(values, w.vNorm.apply(head(history[at], firstValue+group)))
				}
			}
			if c.sinks {
				scores = append(scores, w.sinks[h])
			}
			sum, total := make([]float64, c.dim), logSumExp(scores)
			for j, value := range values {
				addScaled(sum, math.Exp(scores[j]-total), value)
			}
			out[i] = append(out[i], sum...)
		}
	}
	return out
}

// paged is keys and values whose new pages are full of stale NaNs.
type paged struct {
	*rig
	attentionCase
	layout backend.KVLayout
	stale  backend.Buffer
	pages  []backend.Buffer
}

func (p *paged) copyOf(page backend.Buffer) backend.Buffer {
	fresh := p.alloc(page.Bytes())
	p.CopyBuffer(fresh, page)
	return fresh
}

func (p *paged) grow(slots int) {
	for len(p.pages)*backend.PageSlots < slots {
		p.pages = append(p.pages, p.copyOf(p.stale))
	}
}

// clone shares the full pages, as a fork does.
func (p paged) clone() *paged {
	p.pages = slices.Clone(p.pages)
	if p.prefix%backend.PageSlots != 0 {
		p.pages[len(p.pages)-1] = p.copyOf(p.pages[len(p.pages)-1])
	}
	return &p
}

func (p *paged) describe(span *backend.Span) {
	p.grow(span.Length + len(span.Parents))
	for page := range span.Length / backend.PageSlots {
		seen := false
		for slot := range backend.PageSlots {
			seen = seen || p.sees(span.Length, page*backend.PageSlots+slot)
		}
		if !seen {
			p.pages[page] = nil
		}
	}
	span.HiddenFrom, span.HiddenTo, span.States = p.hiddenFrom, p.hiddenTo, [][]backend.Buffer{stateIndex: p.pages}
}

func (p *paged) commit(span backend.Span, path []int) {
	for depth, row := range path {
		if row != depth {
			p.MoveKV(p.layout, p.pages, span.Length+depth, span.Length+row)
		}
	}
}
