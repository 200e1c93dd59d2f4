package cuda

import "github.com/specdec/specdec/internal/backend"

// newOperand makes room for a product's input.
func (d *device) newOperand(w *workspace, rows, cols int, exact bool) operand {
	if exact {
		return operand{d.reserve(w, rows*cols*backend.ElementBytes), int32(cols), 1}
	}
	rows = roundUp(rows, widthFor(rows))
	return operand{d.reserve(w, rows*roundUp(cols, stepCols)*2), int32(rows), 0}
}

// spareOperand is the workspace that does not hold in.
func (d *device) spareOperand(in operand) *workspace {
	if first := d.scratch.operands[0]; first.buffer != nil && first.address == in.data {
		return &d.scratch.operands[1]
	}
	return &d.scratch.operands[0]
}

// prepareOperand completes a launch that turns rows into a product's input.
func (d *device) prepareOperand(rows int, args prepareArgs, exact bool) operand {
	args.out = d.newOperand(&d.scratch.operands[0], rows, int(args.x.cols), exact)
	if !exact {
		args.padded = int32(roundUp(int(args.x.cols), stepCols))
	}
	d.launchPrepare(rows, args)
	return args.out
}

func (d *device) Linear(op backend.Linear) {
	m, rows := op.Weights.(*matrix), op.In.Rows
	if rows == 0 {
		return
	}
	args := productArgs{weights: m.weights, rows: int32(rows)}
	if h := d.handoff; h.tensor == op.In && h.operand.data != 0 && !m.exact() && !op.Norm.Weight.Exists() {
		args.in, d.handoff = h.operand, (handoff{})
		if op.LastUse {
			d.spareStore()
		}
	} else {
		args.in = d.prepareOperand(rows, d.reading(op.In, op.Norm), m.exact())
	}
	c := d.cutFor(m.weights, rows)
	splits := c.outputs()
	args.out = viewOf(op.Out)
	switch {
	case m.gated != 0:
		args.bias = addressOf(op.Bias)
		if !m.exact() {
			args.next = d.newOperand(d.spareOperand(args.in), rows, op.Out.Cols, false)
			d.handoff = handoff{tensor: op.Out, operand: args.next}
		}
	case splits > 1 || op.Add || op.Bias.Exists():
		args.splitStride = uint64(rows * op.Out.Cols)
		args.out = view{d.reserve(&d.scratch.sums, splits*rows*op.Out.Cols*backend.ElementBytes), m.channels, m.channels}
		d.handoff = handoff{
			tensor: op.Out, add: op.Add,
			sums: sums{args.out.data, addressOf(op.Bias), args.splitStride, m.channels, int32(splits)},
		}
	}
	d.queue.products++
	d.launchProduct(args, c)
}

// spareStore tells the last launch, if it is still queued, that only its operand is wanted.
func (d *device) spareStore() {
	switch h := d.queue.last(); {
	case h == nil:
	case h.kernel == mergeKernel || h.kernel == mergeFewKernel:
		argumentsOf[attendArgs](h).out.data = 0
	case h.kernel >= firstProductKernel:
		argumentsOf[productArgs](h).out.data = 0
	}
}
