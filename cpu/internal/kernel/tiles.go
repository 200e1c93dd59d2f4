package kernel

import (
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
)

// A pass on tiles costs almost as much for a few rows as for all, so with fewer than these vectors are faster.
const fewestTileRows = 10

// tileLead is how far ahead in each plane a lone pass prefetches.
const tileLead = 2048

// tiledRows is how many of some rows go on tiles. It may depend on their number, because tiles give integer formats the very
// bits that vectors do.
func (s *Set) tiledRows(f panel.Format, rows int) int {
	switch rest := rows % panel.TileRows; {
	case s.Tiles[f] == nil, f.HasBytes() && rows < panel.TileRows+fewestTileRows: // Memory bounds a lone pass over bytes.
		return 0
	case f != panel.BF16 && rest < fewestTileRows:
		return rows - rest
	}
	return rows
}

// planTiles has a lone pass prefetch just ahead of itself. Several passes share out the prefetching of the next panel.
func planTiles(f panel.Format, rows, depth int) passes {
	n := (rows + f.TilePassRows() - 1) / f.TilePassRows()
	p := passes{rows: rows, pace: Pace{Full: (64 + n - 1) / n}, lead: tileLead}
	if n > 1 {
		p.lead = f.PlaneBytes(depth)
	} else if f == panel.BF16 {
		p.lead *= panel.Planes
	}
	return p
}

// multiplyTiles leaves p's sums and inputs after the rows that it has done.
func (s *Set) multiplyTiles(p *Product, plan *passes, depth int) {
	f := p.Format
	p.Depth, p.Pace, p.Ahead = depth, plan.pace, memory.Address(p.Weights)+uintptr(plan.lead)
	for left := plan.rows; left > 0; left -= p.Rows {
		p.Rows = min(left, f.TilePassRows())
		shapeTiles((*[64]byte)(p.Scratch[panel.TileShapes:]), f, p.Rows)
		s.Tiles[f](p)
		p.Sums, p.Inputs = p.Sums[p.Rows*panel.Width:], p.Inputs[p.Rows*f.InputBytes():]
		p.Ahead += uintptr(f.PlaneBytes(depth) * p.Pace.Full / 64)
	}
}

// shapeTiles writes the configuration that a kernel loads at each call, since a goroutine may change threads between calls.
// Tiles have just the rows in use, so that they touch no other memory.
func shapeTiles(config *[64]byte, f panel.Format, rows int) {
	const palette, widths, heights = 0, 16, 48
	*config = [64]byte{palette: 1}
	shape := func(tile, height, width int) { config[heights+tile], config[widths+2*tile] = byte(height), byte(width) }
	blockBytes, first, second := panel.Block, rows, rows
	if f == panel.BF16 {
		blockBytes *= 2
	}
	if rows > panel.TileRows {
		first, second = panel.TileRows, rows-panel.TileRows
	}
	for i, height := range [...]int{first, second} {
		shape(panel.SumTiles+2*i, height, 64)
		shape(panel.SumTiles+2*i+1, height, 64)
		shape(panel.InputTiles+i, height, blockBytes)
		shape(panel.WeightTiles+i, blockBytes/4, 64)
	}
}
