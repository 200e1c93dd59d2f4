package dflash

import (
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/target"
)

// rows describes a pass to the device. A row's slot and its position are independent, so a page can be
// written on its own and a sink can be renumbered.
type rows struct {
	spans     []backend.Span
	narrowed  []backend.Span
	positions []target.Row
	chain     []int // −1, 0, 1, …
	rope      layers.RememberedRope
	rotary    target.Input
	buckets   []int // the device's, if it likes static shapes
}

func (r *rows) reset() { r.spans, r.positions = r.spans[:0], r.positions[:0] }

// add starts a span of n rows from some slot and position on. The caller lists its pages.
func (r *rows) add(slot, position, n int) *backend.Span {
	for len(r.chain) < n {
		r.chain = append(r.chain, len(r.chain)-1)
	}
	r.spans = slices.Grow(r.spans, 1)[:len(r.spans)+1]
	span := &r.spans[len(r.spans)-1]
	states := slices.Grow(span.States[:0], 1)[:1] // keeps the old span's page table
	states[0] = states[0][:0]
	*span = backend.Span{First: len(r.positions), Length: slot, Parents: r.chain[:n], Certain: n, States: states}
	for i := range n {
		r.positions = append(r.positions, target.Row{Position: position + i})
	}
	return span
}

// addToPage adds rows that are only stored, within one page.
func (r *rows) addToPage(pg *page, slot, position, n int) {
	span := r.add(slot, position, n)
	span.States[0] = append(span.States[0], pg.kv)
}

// pad adds rows of no span up to the next bucket, and returns the number of all rows.
func (r *rows) pad() int {
	if i, _ := slices.BinarySearch(r.buckets, len(r.positions)); i < len(r.buckets) {
		r.positions = append(r.positions, make([]target.Row, r.buckets[i]-len(r.positions))...)
	}
	return len(r.positions)
}

// prepare gives the pass its rotary table.
func (r *rows) prepare(p *layers.Pass) {
	_ = r.rope.Prepare(target.InputContext{Rows: r.positions}, &r.rotary) // only a static shape can be too small
	p.Rotary = p.Floats(r.rotary.Floats, r.rotary.Shape[1])
}

// within returns spans that see at most a window of context, or all that they may for 0.
func (r *rows) within(window int) []backend.Span {
	if window == 0 {
		return r.spans
	}
	r.narrowed = append(r.narrowed[:0], r.spans...)
	for i := range r.narrowed {
		if span := &r.narrowed[i]; span.Length-window >= span.HiddenTo {
			span.HiddenFrom, span.HiddenTo = 0, span.Length-window
		}
	}
	return r.narrowed
}
