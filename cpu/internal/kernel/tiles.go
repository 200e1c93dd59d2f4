package kernel

import (
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
)

var FewestTileRows, TileLead = 4, 1024

// usesTiles may depend on the rows because tiles give integer formats the very bits that vectors do.
func (s *Set) usesTiles(f panel.Format, rows int) bool {
	return s.Tiles[f] != nil && (rows >= FewestTileRows || s.Multiply[f] == nil)
}

// tilePlan has a lone pass prefetch just ahead of itself. Several passes share out the prefetching of the next panel.
func tilePlan(f panel.Format, rows, depth int) Plan {
	p := Plan{rows: rows, depth: depth, passes: (rows + f.TilePassRows() - 1) / f.TilePassRows(), lead: TileLead}
	if f == panel.BF16 {
		p.lead *= panel.Planes
	}
	p.pace.Full = (64 + p.passes - 1) / p.passes
	if p.passes > 1 {
		p.lead = f.PlaneBytes(depth)
	}
	return p
}

func (s *Set) multiplyTiles(p *Product, plan *Plan) {
	f, left := p.Format, plan.rows
	p.Depth, p.Ahead = plan.depth, memory.Address(p.Weights)+uintptr(plan.lead)
	for {
		p.Rows = min(left, f.TilePassRows())
		shapeTiles((*[64]byte)(p.Scratch[panel.TileShapes:]), f, p.Rows)
		s.Tiles[f](p)
		if left -= p.Rows; left == 0 {
			return
		}
		p.Sums, p.Inputs = p.Sums[p.Rows*panel.Width:], p.Inputs[p.Rows*f.InputBytes():]
		p.Ahead += uintptr(f.PlaneBytes(plan.depth) * p.Pace.Full / 64)
	}
}

// shapeTiles writes the configuration that a kernel loads at each call, since a goroutine may change threads between calls.
// Tiles have just the rows in use, so that they touch no other memory.
func shapeTiles(config *[64]byte, f panel.Format, rows int) {
	const palette, widths, heights = 0, 16, 48
	*config = [64]byte{palette: 1}
	shape := func(tile, height, width int) { config[heights+tile], config[widths+2*tile] = byte(height), byte(width) }
	runBytes, first, second := f.Run(), rows, rows
	if f == panel.BF16 {
		runBytes *= 2
	}
	if rows > panel.TileRows {
		first, second = panel.TileRows, rows-panel.TileRows
	}
	for i, height := range [...]int{first, second} {
		shape(panel.SumTiles+2*i, height, 64)
		shape(panel.SumTiles+2*i+1, height, 64)
		shape(panel.InputTiles+i, height, runBytes)
		shape(panel.WeightTiles+i, runBytes/4, 64)
	}
}
