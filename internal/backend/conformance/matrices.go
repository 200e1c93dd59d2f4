package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// A precision is how closely a format must follow the reference.
type precision struct {
	name     string
	grid     float64 // products with weights that the format holds
	rounding float64 // any weights, and products with them
}

var precisions = map[backend.Format]precision{
	backend.F32:  {"f32", full, full},
	backend.BF16: {"bf16", rounded, rounded},
	backend.Q8:   {"q8", rounded, rounded},
	backend.Q4:   {"q4", rounded, 0.2},
}

func matrixChecks(o Options) (checks []Check) {
	linears := []linearCase{
		{rows: 2, in: 1, parts: []int{1}},
		{rows: 35, in: 70, parts: []int{21, 1, 15}, norm: true, bias: true},
		{rows: 18, in: 128, parts: []int{64}, add: true},
		{rows: 6, in: 33, parts: []int{9}, add: true, bias: true},
		{rows: 18, in: 100, parts: []int{19, 19}, gated: swiGLU(), norm: true, bias: true},
		{rows: 9, in: 64, parts: []int{32, 32}, gated: swiGLU()},
		{rows: 18, in: 70, parts: []int{37, 37}, gated: geGLU(), norm: true},
		{rows: 9, in: 1312, parts: []int{10}, norm: true, head: true},
	}
	experts := []expertsCase{
		{rows: 18, hidden: 40, inner: 21, count: 5, chosen: 2, renormalize: true},
		{rows: 4, hidden: 64, inner: 32, count: 37, chosen: 3},
		{rows: 2, hidden: 9, inner: 4, count: 2, chosen: 2},
		{rows: 18, hidden: 44, inner: 21, count: 6, chosen: 2, renormalize: true, gating: clampedGLU(), biases: true},
		{rows: 5, hidden: 64, inner: 64, count: 4, chosen: 3, renormalize: true, gating: geGLU(), scales: true, replace: true},
	}
	if !o.Small {
		linears = append(linears,
			linearCase{rows: 140, in: 576, parts: []int{192, 64, 64}, norm: true},
			linearCase{rows: 70, in: 512, parts: []int{256, 256}, gated: swiGLU(), norm: true},
			linearCase{rows: 18, in: 9728, parts: []int{128}, add: true},
			linearCase{rows: 18, in: 128, parts: []int{5003}, head: true})
		experts = append(experts, expertsCase{rows: 70, hidden: 128, inner: 64, count: 32, chosen: 8, renormalize: true})
	}
	for _, format := range o.Formats {
		checks = append(checks, roundingCheck(format))
		for _, c := range linears {
			checks = append(checks, c.check(format))
		}
		for _, c := range experts {
			checks = append(checks, c.check(format))
		}
	}
	return append(checks, storedChecks(o)...)
}

// roundingCheck packs weights that no format but F32 holds, among them a row of zeros.
func roundingCheck(format backend.Format) Check {
	return Check{"pack/" + precisions[format].name, func(r *rig) {
		for _, head := range []bool{false, true} {
			values := r.noise(45, 75)
			clear(values[7])
			w := backend.Weights{Parts: []weight.Tensor{encode(values, weight.F32)}, Format: format, Head: head}
			r.checkMatrix(w, values, precisions[format].rounding)
		}
	}}
}

// storedChecks pack checkpoints' encodings as they are, alone and mixed.
func storedChecks(o Options) (checks []Check) {
	plain := func(tolerance float64, encodings ...weight.Encoding) Check {
		return Check{fmt.Sprintf("stored/%v", encodings), func(r *rig) {
			values, w := r.grid(11*len(encodings), 96), backend.Weights{}
			for i, encoding := range encodings {
				w.Parts = append(w.Parts, encode(values[11*i:][:11], encoding))
			}
			r.checkMatrix(w, values, tolerance)
		}}
	}
	checks = append(checks, plain(full, weight.F32), plain(rounded, weight.BF16), plain(rounded, weight.F16))
	if !slices.Contains(o.Formats, backend.Q8) || !slices.Contains(o.Formats, backend.Q4) {
		return checks
	}
	checks = append(checks, plain(rounded, weight.Q8Zero), plain(rounded, weight.Q4Zero),
		plain(rounded, weight.Q4Zero, weight.Q8Zero), plain(rounded, weight.Q4Zero, weight.BF16))
	for _, encoding := range []weight.Encoding{weight.Q8Zero, weight.Q4One, weight.Q5Zero, weight.Q5One, weight.Q4K, weight.Q5K, weight.Q6K} {
		checks = append(checks, Check{fmt.Sprint("stored/random-", encoding), func(r *rig) {
			part, values := r.randomBlocks(encoding, 9, 256)
			r.checkMatrix(backend.Weights{Parts: []weight.Tensor{part}}, values, precisions[backend.Q4].rounding)
		}})
	}
	return checks
}

// checkMatrix packs w, looks up its rows and multiplies by it.
func (r *rig) checkMatrix(w backend.Weights, values table, tolerance float64) {
	rows, cols := len(values), len(values[0])
	m, tokens := r.pack(w, rows, cols), []int32{int32(rows - 1), 0, 7, 3, 0}
	var wanted table
	for _, token := range tokens {
		wanted = append(wanted, values[token])
	}
	r.ragged = true
	embedded := r.view(poison(len(tokens), cols))
	r.Embed(embedded, m, r.ints(tokens...))
	r.near("embedding", r.read(embedded), wanted.widen(), tolerance)

	x, out := r.noise(3, cols), r.view(poison(3, rows))
	r.Linear(backend.Linear{Out: out, In: r.view(x), Weights: m})
	var want [][]float64
	for _, row := range x.widen() {
		want = append(want, product(values.widen(), nil, row, nil))
	}
	r.near("product", r.read(out), want, tolerance)
}

type linearCase struct {
	rows, in              int
	parts                 []int
	norm, bias, add, head bool
	gated                 *gating
}

func (c linearCase) check(format backend.Format) Check {
	return Check{fmt.Sprintf("linear/%s/%dx%v", precisions[format].name, c.in, c.parts), func(r *rig) {
		w, weights := backend.Weights{Format: format, Gated: c.gated != nil, Head: c.head}, [][]float64(nil)
		for _, rows := range c.parts {
			part := r.grid(rows, c.in)
			w.Parts, weights = append(w.Parts, encode(part, weight.BF16)), append(weights, part.widen()...)
		}
		cols, gated := len(weights), gating{}
		if c.gated != nil {
			cols, gated = cols/2, *c.gated
		}
		op, n, bias := backend.Linear{Weights: r.pack(w, cols, c.in), Add: c.add, Activation: gated.Activation}, norm{}, []float64(nil)
		if c.norm {
			n = r.norm(c.in)
		}
		if c.bias {
			values := r.noise(1, len(weights))
			op.Bias, bias = r.upload(values), widen(values[0])
		}
		x, before := r.noise(c.rows, c.in), poison(c.rows, cols)
		clear(x[1])
		if c.add {
			before = r.noise(c.rows, cols)
		}
		r.checkRows(rowOperation{
			in: x, out: before, tolerance: precisions[format].grid,
			run: func(out, in backend.Tensor) {
				op.Out, op.In, op.Norm = out, in, n.Norm
				r.Linear(op)
			},
			reference: func(out, in []float64) []float64 {
				if !c.add {
					clear(out)
				}
				return addScaled(out, 1, product(weights, bias, n.apply(in), gated.apply))
			},
		})
	}}
}

type expertsCase struct {
	rows, hidden, inner, count, chosen int
	renormalize, replace               bool
	biases, scales                     bool
	*gating
}

func (c expertsCase) check(format backend.Format) Check {
	c.gating = cmp.Or(c.gating, swiGLU())
	return Check{fmt.Sprintf("experts/%s/%d-of-%d%s", precisions[format].name, c.chosen, c.count, c.name), func(r *rig) {
		gateUp, down := r.grid(c.count*2*c.inner, c.hidden), r.grid(c.count*c.hidden, c.inner)
		op := backend.Experts{
			GateUp: r.pack(backend.Weights{Parts: split(gateUp, c.inner), Format: format, Gated: true, Experts: c.count}, c.inner, c.hidden),
			Down:   r.pack(backend.Weights{Parts: split(down, c.hidden), Format: format, Experts: c.count}, c.hidden, c.inner),
			Chosen: c.chosen, Renormalize: c.renormalize, Replace: c.replace, Activation: c.Activation,
		}
		e := expertWeights{gateUp, down, filled(c.count, 2*c.inner, 0), filled(c.count, c.hidden, 0), filled(c.count, 1, 1)}
		if c.biases {
			e.gateUpBias, e.downBias = r.noise(c.count, 2*c.inner), r.noise(c.count, c.hidden)
			op.GateUpBias, op.DownBias = r.upload(e.gateUpBias), r.upload(e.downBias)
		}
		if c.scales {
			e.scales = r.uniform(c.count, 1, 0.5, 2)
			op.Scales = r.upload(e.scales)
		}
		x := r.noise(c.rows, c.hidden+c.count) // the router's logits follow the input
		clear(x[0][c.hidden:])                 // all tie
		x[1][c.hidden], x[1][c.hidden+c.count-1] = 95, 95
		r.checkRows(rowOperation{
			in: x, out: r.uniform(c.rows, c.hidden, -0.1, 0.1), tolerance: 2 * precisions[format].grid,
			run: func(out, in backend.Tensor) {
				op.Out, op.In, op.Router = out, in.Columns(0, c.hidden), in.Columns(c.hidden, c.count)
				r.Experts(op)
			},
			reference: func(out, in []float64) []float64 { return c.reference(out, in[:c.hidden], in[c.hidden:], e) },
		})
	}}
}

type expertWeights struct{ gateUp, down, gateUpBias, downBias, scales table }

func (c expertsCase) reference(out, x, logits []float64, w expertWeights) []float64 {
	if c.replace {
		clear(out)
	}
	chosen, among := ranked(logits, c.chosen), logits
	if c.renormalize {
		among = nil
		for _, e := range chosen {
			among = append(among, logits[e])
		}
	}
	for _, e := range chosen {
		inner := product(w.gateUp[2*e*c.inner:][:2*c.inner].widen(), widen(w.gateUpBias[e]), x, c.apply)
		share := math.Exp(logits[e]-logSumExp(among)) * float64(w.scales[e][0])
		addScaled(out, share, product(w.down[e*c.hidden:][:c.hidden].widen(), widen(w.downBias[e]), inner, nil))
	}
	return out
}

func split(t table, rows int) (parts []weight.Tensor) {
	for part := range slices.Chunk(t, rows) {
		parts = append(parts, encode(part, weight.BF16))
	}
	return parts
}
