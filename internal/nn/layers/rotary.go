package layers

import (
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/target"
)

const rememberedPositions = 4096

// A Table is some columns of a pass's rotary tables. The zero Table is all of them.
type Table struct{ First, Cols int }

func (t Table) in(all backend.Tensor) backend.Tensor {
	if t == (Table{}) {
		return all
	}
	return all.Columns(t.First, t.Cols)
}

// RememberedRope is the handler "rope" for a device that would wait for the host's sines, and for a model with several
// tables. A tree has few positions, and each round has most of the last one's.
type RememberedRope struct {
	target.RoPEInput
	// Others are more tables, which follow the first in each row.
	Others []target.RoPEInput

	next  [rememberedPositions]int // the position after each row's, or 0
	table []float32
	fresh target.Input
}

// Width is the columns of all tables.
func (h *RememberedRope) Width() int {
	width := 2 * len(h.Frequencies)
	for _, other := range h.Others {
		width += 2 * len(other.Frequencies)
	}
	return width
}

// Prepare implements target.InputHandler.
func (h *RememberedRope) Prepare(ctx target.InputContext, in *target.Input) error {
	width := h.Width()
	if h.table == nil {
		h.table = make([]float32, rememberedPositions*width)
	}
	size := in.Resize(ctx, h.Name(), ctx.Width(), width)
	in.Floats = slices.Grow(in.Floats[:0], size)[:size]
	for i, row := range ctx.Rows {
		slot := row.Position % rememberedPositions
		remembered := h.table[slot*width:][:width]
		if h.next[slot] != row.Position+1 {
			if err := h.compute(remembered, target.InputContext{Rows: ctx.Rows[i : i+1]}); err != nil {
				return err
			}
			h.next[slot] = row.Position + 1
		}
		copy(in.Floats[i*width:], remembered)
	}
	clear(in.Floats[len(ctx.Rows)*width:])
	return nil
}

func (h *RememberedRope) compute(dst []float32, row target.InputContext) error {
	for i, rope := 0, h.RoPEInput; ; i, rope = i+1, h.Others[i] {
		if err := rope.Prepare(row, &h.fresh); err != nil {
			return err
		}
		if dst = dst[copy(dst, h.fresh.Floats):]; i == len(h.Others) {
			return nil
		}
	}
}
