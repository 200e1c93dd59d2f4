package cuda

import (
	"cmp"

	"github.com/specdec/specdec/internal/backend"
)

// A sandwich is what add_normed does besides adding. Its scale is 0 for any other launch.
type sandwich struct {
	after norm
	scale float32
}

// Add is left to the launch that next reads Out, if it norms whole rows of a product's sums. Those lie in a
// workspace, whereas that launch might write where In is.
func (d *device) Add(op backend.Add) {
	h := handoff{tensor: op.Out, add: true, sandwich: sandwich{normOf(op.Norm), cmp.Or(op.Scale, 1)}}
	if op.In.Exists() {
		h.sums = viewOf(op.In).sums()
	}
	last := d.handoff
	unfinished := last.tensor == op.In && last.sums.data != 0 && !last.add
	if unfinished {
		h.sums, h.mixture, d.handoff = last.sums, last.mixture, handoff{}
	}
	d.settle()
	if unfinished && op.Norm.Weight.Cols == op.Out.Cols {
		d.handoff = h
	} else {
		d.launchPrepare(op.Out.Rows, h.finishing())
	}
}

type activateArgs struct {
	x, gate    view
	next       operand
	activation backend.Activation
}

func (d *device) Activate(x, gate backend.Tensor, activation backend.Activation) {
	d.settle()
	launch(d, activateKernel, perColumn(x.Rows, x.Cols, 256), activateArgs{viewOf(x), viewOf(gate), d.offerOperand(x), activation.Spelled()})
}

type capArgs struct {
	x     view
	limit float32
	_     int32
}

func (d *device) Cap(x backend.Tensor, limit float32) {
	d.settle()
	launch(d, capKernel, perColumn(x.Rows, x.Cols, 256), capArgs{x: viewOf(x), limit: limit})
}
