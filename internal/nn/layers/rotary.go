package layers

import (
	"slices"

	"github.com/specdec/specdec/target"
)

const rememberedPositions = 4096

// RememberedRope is the handler "rope" for a device that would wait for the host's sines. A tree has few
// positions, and each round has most of the last one's.
type RememberedRope struct {
	target.RoPEInput
	next  [rememberedPositions]int // the position after each row's, or 0
	table []float32
	fresh target.Input
}

// Prepare implements target.InputHandler.
func (h *RememberedRope) Prepare(ctx target.InputContext, in *target.Input) error {
	width := 2 * len(h.Frequencies)
	if h.table == nil {
		h.table = make([]float32, rememberedPositions*width)
	}
	size := in.Resize(ctx, h.Name(), ctx.Width(), width)
	in.Floats = slices.Grow(in.Floats[:0], size)[:size]
	for i, row := range ctx.Rows {
		slot := row.Position % rememberedPositions
		remembered := h.table[slot*width:][:width]
		if h.next[slot] != row.Position+1 {
			if err := h.RoPEInput.Prepare(target.InputContext{Rows: ctx.Rows[i : i+1]}, &h.fresh); err != nil {
				return err
			}
			copy(remembered, h.fresh.Floats)
			h.next[slot] = row.Position + 1
		}
		copy(in.Floats[i*width:], remembered)
	}
	clear(in.Floats[len(ctx.Rows)*width:])
	return nil
}
