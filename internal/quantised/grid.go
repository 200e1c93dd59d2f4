package quantised

import (
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// A grid has a number for each rectangle of a matrix, or of each matrix in a stack. The last rectangles may be cut short.
// The zero grid is one that a matrix does not have.
type grid struct {
	weight.Tensor
	height, width   int // of a rectangle
	perMatrix, rows int // the rows of one matrix, in the weights and in the grid
}

// grid lays a tensor over a matrix.
func (j *joiner) grid(m matrix, t weight.Tensor) grid {
	if j.err != nil {
		return grid{}
	}
	shape, stored, count := m.levels.Shape, t, t.Rows()*t.Cols()
	g := grid{Tensor: t, perMatrix: shape[len(shape)-2]}
	switch {
	case count == 1:
		g.Shape, g.perMatrix = []int{1, 1}, m.levels.Rows()
	case len(t.Shape) == 4 && len(shape) == 2 && t.Shape[1] == 1 && t.Shape[3] == 1: // ModelOpt's blocks
		g.Shape = []int{t.Shape[0], t.Shape[2]}
	case len(t.Shape) < len(shape) && (len(t.Shape) != 2 || t.Rows() != m.levels.Rows()): // one for each channel or expert
		g.Shape = []int{count, 1}
	}
	matrices := m.levels.Rows() / g.perMatrix
	g.rows = g.Rows() / matrices
	g.height, g.width = extent(g.perMatrix, g.rows, j.heights), extent(m.levels.Cols(), g.Cols(), j.widths)
	if g.Rows()%matrices != 0 || g.height == 0 || g.width == 0 {
		j.misfit(stored)
	}
	return g
}

// scales is a grid of floats. Those that are stored as bytes are powers of two.
func (j *joiner) scales(m matrix, name string) grid {
	t := j.take(name, weight.F32, weight.F16, weight.BF16, weight.E4M3, weight.E8M0, weight.U8)
	if t.Encoding == weight.U8 {
		t.Encoding = weight.E8M0
	}
	return j.grid(m, t)
}

// global is the scale of NVFP4's scales, which MXFP4's powers of two do not have.
func (j *joiner) global(m matrix, name string) grid {
	if m.kind != float4 || m.scales.Encoding == weight.E8M0 {
		return grid{}
	}
	return j.scales(m, name)
}

// extent is the length of count pieces that cover size, or 0. The config's lengths come first, since two blocks
// of 128 cover 192 weights too.
func extent(size, count int, configured []int) int {
	covers := func(length int) bool { return length > 0 && (size-1)/length+1 == count }
	if i := slices.IndexFunc(configured, covers); i >= 0 && count > 1 {
		return configured[i]
	}
	if count < 1 || size%count != 0 {
		return 0
	}
	return size / count
}

func (g grid) exists() bool { return g.Data != nil }

func (g grid) rowFor(row int) int { return row/g.perMatrix*g.rows + row%g.perMatrix/g.height }

// A band is a grid's numbers for some rows of the matrix.
type band struct {
	grid
	values []float32
	first  int // of the grid's rows
}

func (g grid) read(first, rows int) (b band, err error) {
	if g.exists() {
		b.grid, b.first = g, g.rowFor(first)
		b.values, err = g.Slice(b.first, g.rowFor(first+rows-1)+1-b.first).Floats()
	}
	return b, err
}

// row gives the numbers for a row of the matrix, or nil if there is no grid.
func (b *band) row(row int) []float32 {
	if b.values == nil {
		return nil
	}
	return b.values[(b.rowFor(row)-b.first)*b.Cols():][:b.Cols()]
}
