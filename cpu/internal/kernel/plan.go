package kernel

import (
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
)

// A Plan is how some rows are multiplied by any whole panel of one format and depth.
type Plan struct {
	depth          int
	tiles, vectors passes // for the first rows, and for the rest
}

// passes is how many rows go over a panel with one kernel, and how they prefetch.
type passes struct {
	rows int
	pace Pace
	lead int // in each plane
}

// Plan shares rows between tiles and vectors.
func (s *Set) Plan(f panel.Format, rows, depth int) Plan {
	p, tiled := Plan{depth: depth}, s.tiledRows(f, rows)
	if tiled > 0 {
		p.tiles = planTiles(f, tiled, depth)
	}
	if rows > tiled {
		p.vectors = s.planVectors(f, rows-tiled)
	}
	return p
}

// planVectors chooses a lead. Rows that pass over a slab once need only hide the memory's latency, and lose speed to more.
// Rows that pass several times need the slab there at the start.
func (s *Set) planVectors(f panel.Format, rows int) passes {
	const latency = 640
	p := passes{rows: rows, pace: s.Pace(f, rows), lead: f.PlaneBytes(panel.Slab) + latency/2}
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
	if plan.tiles.rows > 0 {
		s.multiplyTiles(p, &plan.tiles, plan.depth)
	}
	if plan.vectors.rows == 0 {
		return
	}
	f := p.Format
	p.Rows, p.SumStride, p.InputStride, p.Pace = plan.vectors.rows, panel.LineBytes, f.InputBytes(), plan.vectors.pace
	multiply, weightBytes, scaleBytes := s.Multiply[f], f.PlaneBytes(panel.Slab), f.ScaleBytes(panel.Slab)
	for left := plan.depth; ; left -= panel.Slab {
		p.Depth, p.Ahead = min(panel.Slab, left), memory.Address(p.Weights)+uintptr(plan.vectors.lead)
		multiply(p)
		if left <= panel.Slab {
			return
		}
		p.Weights, p.Scales, p.Inputs = p.Weights[weightBytes:], p.Scales[scaleBytes:], p.Inputs[p.SlabStride:]
	}
}
