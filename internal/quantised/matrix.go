package quantised

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/weight"
)

// A kind says what number a level stands for.
type kind uint8

const (
	integer kind = iota
	float8       // E4M3
	float4       // E2M1
)

// A matrix is what every layout comes to. A weight is scale·(number − zero) + minimum.
type matrix struct {
	name   string
	levels weight.Tensor // a byte for each weight
	kind   kind
	bits   int // of an integer

	// Integers without zeros or minima are centred on the middle level. So are symmetric ones, whose zeros are only checked.
	scales, zeros, minima grid
	symmetric             bool
	// A global scale multiplies the others, or divides them.
	global          grid
	dividesByGlobal bool

	groupOf []int32 // each column's group, or nil if the groups follow one another
}

func (m matrix) middle() byte { return 1 << max(m.bits-1, 0) }

// inRuns reports whether groups follow one another at the scales' width.
func (m matrix) inRuns(groupOf []int32) bool {
	for column, group := range groupOf {
		if int(group) != column/m.scales.width {
			return false
		}
	}
	return true
}

// encoding is the smallest that has room for the levels, if it also has room for the groups.
func (m matrix) encoding() (_ weight.Encoding, fits bool) {
	whole := func(n int) bool { return m.scales.Cols() == 1 || m.scales.width%n == 0 }
	centred := !m.minima.exists() && (!m.zeros.exists() || m.symmetric)
	switch {
	case m.kind == float4:
		return weight.FP4, whole(weight.GroupValues)
	case m.kind == float8:
		return weight.FP8, whole(weight.BlockValues)
	case centred && m.bits == 4:
		return weight.Int4, whole(weight.BlockValues)
	case centred && m.bits == 8:
		return weight.Int8, whole(weight.BlockValues)
	default:
		return [...]weight.Encoding{weight.Int4Min, weight.Int5Min, weight.Int6Min, weight.Int8Min, weight.Int8Min}[max(m.bits-4, 0)],
			whole(weight.BlockValues)
	}
}

func (m matrix) tensor() weight.Tensor {
	e, fits := m.encoding()
	if fits && m.groupOf == nil {
		return m.inBlocks(e)
	}
	t := m.expanded(e.Scheme())
	if sorted := slices.Sorted(slices.Values(m.groupOf)); fits && m.inRuns(sorted) {
		order := make([]int32, len(sorted))
		for i := range order {
			order[i] = int32(i)
		}
		slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(m.groupOf[a], m.groupOf[b]) })
		m.levels = m.levels.Converted(weight.U8, func(dst, stored []byte) {
			for row := 0; row < len(dst); row += len(order) {
				for i, column := range order {
					dst[row+i] = stored[row+int(column)]
				}
			}
		})
		t.Sorted = &weight.Sorted{Tensor: m.inBlocks(e), Order: order}
	}
	return t
}

// inBlocks keeps the levels.
func (m matrix) inBlocks(e weight.Encoding) weight.Tensor {
	cols, size := m.levels.Cols(), e.Bytes(m.levels.Cols())
	padded := (cols + weight.BlockValues - 1) / weight.BlockValues * weight.BlockValues
	run := padded / weight.GroupValues
	if m.scales.Cols() > 1 {
		run = m.scales.width / weight.GroupValues
	}
	return weight.Computed(m.name, e, m.levels.Shape, func(dst []byte, first int) error {
		whole, repeated := make([]byte, padded), make([]weight.Group, padded/weight.GroupValues)
		return m.eachRow(first, len(dst)/size, func(row int, levels []byte, groups []weight.Group) {
			for i, g := range groups {
				for k := i * run; k < min((i+1)*run, len(repeated)); k++ {
					repeated[k] = g
				}
			}
			if cols < padded {
				copy(whole, levels)
				levels = whole
			}
			weight.PutUnpacked(dst[row*size:], levels, repeated)
		})
	})
}

// expanded decodes each weight by itself.
func (m matrix) expanded(scheme weight.Scheme) weight.Tensor {
	cols := m.levels.Cols()
	return weight.Computed(m.name, weight.Expanded, m.levels.Shape, func(dst []byte, first int) error {
		values := make([]float32, cols)
		return m.eachRow(first, len(dst)/(4*cols), func(row int, levels []byte, groups []weight.Group) {
			for i := range levels {
				group := i / m.scales.width
				if m.groupOf != nil {
					group = int(m.groupOf[i])
				}
				scheme.Expand(values[i:], levels[i:i+1], groups[group])
			}
			weight.PutFloats(dst[4*cols*row:], values)
		})
	})
}

// eachRow reads rows, and lends each one's levels and a Group for each of its scales. The rows are counted from first.
func (m matrix) eachRow(first, rows int, use func(row int, levels []byte, groups []weight.Group)) error {
	cols := m.levels.Cols()
	levels, groups := make([]byte, rows*cols), make([]weight.Group, m.scales.Cols())
	scales, scalesErr := m.scales.read(first, rows)
	zeros, zerosErr := m.zeros.read(first, rows)
	minima, minimaErr := m.minima.read(first, rows)
	global, globalErr := m.global.read(first, rows)
	if err := cmp.Or(scalesErr, zerosErr, minimaErr, globalErr, m.levels.ReadRows(levels, first)); err != nil {
		return err
	}
	if m.symmetric && slices.ContainsFunc(zeros.values, func(zero float32) bool { return zero != float32(m.middle()) }) {
		return fmt.Errorf(`%s is not symmetric; set "sym" to false in quantization_config`, m.zeros.Name)
	}
	for row := first; row < first+rows; row++ {
		m.fillGroups(groups, scales.row(row), zeros.row(row), minima.row(row), global.row(row))
		use(row-first, levels[(row-first)*cols:][:cols], groups)
	}
	return nil
}

func (m *matrix) fillGroups(groups []weight.Group, scales, zeros, minima, global []float32) {
	for i, scale := range scales {
		g := weight.Group{Scale: scale}
		switch {
		case zeros != nil:
			g.Zero = zeros[i]
		case minima != nil:
			g.Minimum = minima[i]
		case m.kind == integer:
			g.Zero = float32(m.middle())
		case global != nil && m.dividesByGlobal:
			g.Scale /= global[0]
		case global != nil:
			g.Scale *= global[0]
		}
		if m.kind == float4 {
			g.Scale /= 2 // FP4's table has twice the numbers.
		}
		groups[i] = g
	}
}

// check requires the grids to agree, once all are known.
func (j *joiner) check(m matrix) {
	for _, g := range []grid{m.zeros, m.minima} {
		if g.exists() && g.Cols() != m.scales.Cols() {
			j.misfit(g.Tensor)
		}
	}
	if m.global.exists() && m.global.Cols() != 1 {
		j.misfit(m.global.Tensor)
	}
}
