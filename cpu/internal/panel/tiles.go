package panel

// AMX has eight tile registers, each of up to TileRows rows of 64 bytes. A tile of sums has half a panel's channels.
const (
	TileRows = 16

	SumTiles    = 0 // two sets, each with a tile for each half of the panel
	InputTiles  = 4 // one for each set of sums
	WeightTiles = 6 // one for each half of the panel
)

// The scratch memory of a product on tiles. Lines and sums have room for two blocks, which take turns.
const (
	TileShapes = 0                               // what LDTILECFG reads
	TileLines  = TileShapes + 64                 // a block's levels, as signed bytes
	TileSums   = TileLines + 2*Block/4*LineBytes // a block's integer sums
	TileTotals = TileSums + 2*TileRows*LineBytes // the float sums that do not fit the vector registers
	tileBytes  = TileTotals + TileRows*LineBytes
)

// ScratchBytes is room for that, or for the levels of a slab as bytes.
const ScratchBytes = max(tileBytes, Slab*Width)

// TilePassRows is how many rows share one pass over a panel on tiles.
func (f Format) TilePassRows() int {
	if f == BF16 {
		return 2 * TileRows
	}
	return TileRows
}
