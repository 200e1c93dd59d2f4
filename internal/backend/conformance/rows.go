package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// rowChecks cover the operations that have neither a matrix nor a state.
func rowChecks(o Options) []Check {
	checks := []Check{
		{"copy", checkCopy},
		{"gather", checkGather},
		normCheck(1, 1), normCheck(70, 70), normCheck(60, 20), normCheck(384, 128), normCheck(1100, 1100),
		gateCheck(77, 77), gateCheck(77, 1), gateCheck(256, 256),
		activateCheck(swiGLU()), activateCheck(geGLU()), activateCheck(clampedGLU()), {"cap", checkCap},
		addCheck(70, 70, 0), addCheck(60, 20, 0.7), addCheck(2100, 2100, 3), addCheck(33, 0, 0), {"add/nothing", checkScale},
		blockConvCheck(30, 3, 5, false), blockConvCheck(64, 2, 4, true), blockConvCheck(7, 1, 1, true),
		topKCheck(5, 5), topKCheck(300, 1), topKCheck(1031, 8), topKCheck(5003, 33),
	}
	if !o.Small {
		checks = append(checks, normCheck(5120, 5120), topKCheck(151936, 16))
	}
	return checks
}

func checkCopy(r *rig) {
	r.checkRows(rowOperation{
		in: r.noise(6, 131), out: poison(6, 131), tolerance: exact,
		run:       r.Copy,
		reference: func(_, in []float64) []float64 { return in },
	})
}

func checkGather(r *rig) {
	for _, r.ragged = range []bool{false, true} {
		x, out := r.noise(6, 68), r.view(poison(4, 68))
		r.Gather(out, r.view(x), r.ints(5, 0, 5, 2))
		r.same("gathered", 0, r.read(out), table{x[5], x[0], x[5], x[2]})
	}
}

func normCheck(cols, run int) Check {
	return Check{fmt.Sprintf("norm/%d-of-%d", run, cols), func(r *rig) {
		n, x := r.norm(run), r.noise(6, cols)
		clear(x[1])
		r.checkRows(rowOperation{
			in: x, out: poison(6, cols), tolerance: full,
			run:       func(out, in backend.Tensor) { r.Norm(out, in, n.Norm) },
			reference: func(_, in []float64) []float64 { return n.apply(in) },
		})
		apart, inPlace := r.view(x), r.view(x)
		r.Norm(apart, inPlace, n.Norm)
		r.Norm(inPlace, inPlace, n.Norm)
		r.same("in place", 0, r.read(inPlace), r.read(apart))
	}}
}

func gateCheck(cols, gates int) Check {
	return Check{fmt.Sprintf("gate/%d-by-%d", cols, gates), func(r *rig) {
		gate := r.uniform(6, gates, -6, 6)
		gate[0][0], gate[1][0] = 200, -200
		r.checkRows(rowOperation{
			in: gate, out: r.noise(6, cols), tolerance: full,
			run: r.Gate,
			reference: func(x, gate []float64) []float64 {
				for c := range x {
					x[c] *= sigmoid(gate[c%gates])
				}
				return x
			},
		})
	}}
}

func activateCheck(g *gating) Check {
	return Check{"activate" + g.name, func(r *rig) {
		gate := r.uniform(6, 77, -4, 4)
		gate[0][0] = -200
		r.checkRows(rowOperation{
			in: gate, out: r.noise(6, 77), tolerance: full,
			run: func(x, gate backend.Tensor) { r.Activate(x, gate, g.Activation) },
			reference: func(x, gate []float64) []float64 {
				for c := range x {
					x[c] = g.apply(gate[c], x[c])
				}
				return x
			},
		})
	}}
}

func checkCap(r *rig) {
	x := r.uniform(6, 333, -90, 90)
	x[0][0], x[1][0] = 1e30, -1e30
	r.checkRows(rowOperation{
		in: x, out: x, tolerance: full,
		run: func(x, _ backend.Tensor) { r.Cap(x, 30) },
		reference: func(x, _ []float64) []float64 {
			for c := range x {
				x[c] = 30 * math.Tanh(x[c]/30)
			}
			return x
		},
	})
}

// addCheck has no norm if run is 0.
func addCheck(cols, run int, scale float32) Check {
	return Check{fmt.Sprintf("add/%d-of-%d", run, cols), func(r *rig) {
		var n norm
		if run > 0 {
			n = r.norm(run)
		}
		r.checkRows(rowOperation{
			in: r.noise(6, cols), out: r.noise(6, cols), tolerance: full,
			run: func(out, in backend.Tensor) { r.Add(backend.Add{Out: out, In: in, Norm: n.Norm, Scale: scale}) },
			reference: func(out, in []float64) []float64 {
				return scaled(float64(cmp.Or(scale, 1)), addScaled(out, 1, n.apply(in)))
			},
		})
	}}
}

func checkScale(r *rig) {
	x := r.noise(6, 45)
	r.checkRows(rowOperation{
		in: x, out: x, tolerance: exact,
		run:       func(x, _ backend.Tensor) { r.Add(backend.Add{Out: x, Scale: 8}) },
		reference: func(x, _ []float64) []float64 { return scaled(8, x) },
	})
}

func blockConvCheck(channels, taps, groups int, add bool) Check {
	return Check{fmt.Sprintf("block-conv/%d-channels-%d-taps", channels, taps), func(r *rig) {
		const rows = 10 // the last is padding
		in, out, dynamic, base := r.noise(rows, channels), r.noise(rows, channels), r.noise(rows, taps*groups), r.noise(taps, channels)
		pass := func(first, n int, spans ...backend.Span) table {
			result := r.view(out[first:][:n])
			r.Begin(spans)
			r.BlockConv(backend.BlockConv{
				Out: result, In: r.view(in[first:][:n]), Base: r.upload(base), Dynamic: r.view(dynamic[first:][:n]), Add: add,
			})
			return r.read(result)
		}
		spans := []backend.Span{chainSpan(0, 4), chainSpan(4, 1), chainSpan(5, 4)}
		together, want := pass(0, rows, spans...), out[:rows-1].widen()
		r.ragged = true
		for _, span := range spans {
			n := len(span.Parents)
			r.same("a span alone", span.First, pass(span.First, n, chainSpan(0, n)), together[span.First:][:n])
			for t := span.First; t < span.First+n; t++ {
				if !add {
					clear(want[t])
				}
				for j := range min(taps, t-span.First+1) {
					for c, x := range widen(in[t-j]) {
						want[t][c] += (float64(base[j][c]) + float64(dynamic[t][j*groups+c/(channels/groups)])) * x
					}
				}
			}
		}
		r.near("three spans", together, want, full)
	}}
}

func chainSpan(first, rows int) backend.Span {
	return backend.Span{First: first, Parents: chain(rows), Certain: rows}
}

func chain(rows int) []int {
	parents := make([]int, rows)
	for i := range parents {
		parents[i] = i - 1
	}
	return parents
}

func topKCheck(cols, k int) Check {
	return Check{fmt.Sprintf("top-k/%d-of-%d", k, cols), func(r *rig) {
		const scale = 1.75
		logits := awkwardLogits(r, cols, k)
		ids, logProbs := r.topK(logits, k, scale)
		want := make([][]float64, len(logits))
		for i, row := range logits.widen() {
			best, total := ranked(row, k), logSumExp(scaled(scale, row))
			if !slices.EqualFunc(ids[i*k:][:k], best, func(a int32, b int) bool { return int(a) == b }) {
				r.failf("row %d has ids %v, but the reference gives %v", i, ids[i*k:][:k], best)
			}
			for _, id := range best {
				want[i] = append(want[i], scale*row[id]-total)
			}
		}
		r.near("log-probabilities", logProbs, want, full)
		r.ragged = true
		_, alone := r.topK(logits[2:3], k, scale)
		r.same("a row alone", 2, alone, logProbs[2:3])
	}}
}

// awkwardLogits has rows that are random, all equal, full of ties, rising, and large or masked.
func awkwardLogits(r *rig, cols, k int) table {
	logits := r.uniform(5, cols, -9, 9)
	for c := range cols {
		logits[1][c], logits[2][c], logits[3][c] = -3, float32(int(logits[2][c])), float32(c)/float32(cols)
		logits[4][c] += 80
		if c < (cols-k)/2 {
			logits[4][c] = float32(math.Inf(-1))
		}
	}
	return logits
}

func (r *rig) topK(logits table, k int, scale float32) ([]int32, table) {
	ids, logProbs := r.upload(poison(len(logits), k)), r.upload(poison(len(logits), k))
	r.TopK(backend.TopK{IDs: ids, LogProbs: logProbs, Logits: r.view(logits), Scale: scale})
	found, err := r.ReadInts(ids)
	r.must(err)
	return found, r.read(logProbs)
}
