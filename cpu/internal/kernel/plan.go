package kernel

import (
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
)

// A Plan is how some rows are multiplied by any whole panel of one format and depth.
type Plan struct {
	rows, depth int
	passes      int // on tiles; none means vectors
	pace        Pace
	lead        int // how far ahead prefetching is in each plane
}

// Plan chooses between tiles and vectors, and how to prefetch. Rows that pass over a slab once need only hide the
// memory's latency, and lose speed to a longer lead. Rows that pass several times need the slab there at the start.
func (s *Set) Plan(f panel.Format, rows, depth int) Plan {
	if s.usesTiles(f, rows) {
		return tilePlan(f, rows, depth)
	}
	const latency = 640
	p := Plan{rows: rows, depth: depth, pace: s.Pace(f, rows), lead: f.PlaneBytes(panel.Slab) + latency/2}
	if rows <= s.OnePassRows {
		p.lead = latency * panel.Planes * f.PlaneBytes(panel.Slab) / (f.Lines(panel.Slab) * panel.LineBytes)
	}
	return p
}

// Pace has a product prefetch as much as it has weights, evenly in time: each tile in proportion to its rows.
func (s *Set) Pace(f panel.Format, rows int) Pace {
	full := (64*s.TileRows[f] + rows - 1) / rows
	return Pace{full, max(0, 64-rows/s.TileRows[f]*full)}
}

// MultiplyPanel adds a whole panel's products to dense sums. It needs p's Panel, Sums, Inputs, SlabStride and Scratch, and spoils p.
func (s *Set) MultiplyPanel(p *Product, plan *Plan) {
	f := p.Format
	p.Rows, p.SumStride, p.InputStride, p.Pace = plan.rows, panel.LineBytes, f.InputBytes(), plan.pace
	if plan.passes > 0 {
		s.multiplyTiles(p, plan)
		return
	}
	multiply, weightBytes, scaleBytes := s.Multiply[f], f.PlaneBytes(panel.Slab), f.ScaleBytes(panel.Slab)
	for left := plan.depth; ; left -= panel.Slab {
		p.Depth, p.Ahead = min(panel.Slab, left), memory.Address(p.Weights)+uintptr(plan.lead)
		multiply(p)
		if left <= panel.Slab {
			return
		}
		p.Weights, p.Scales, p.Inputs = p.Weights[weightBytes:], p.Scales[scaleBytes:], p.Inputs[p.SlabStride:]
	}
}
