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

// offerOperand makes room for a kernel to leave its result ready for a product too. There is none if the kernel
// would have to pad it.
func (d *device) offerOperand(result backend.Tensor) operand {
	if result.Cols%stepCols == 0 {
		d.handoff = handoff{tensor: result, operand: d.newOperand(&d.scratch.operands[0], result.Rows, result.Cols, false)}
	}
	return d.handoff.operand
}

// operandFor gives a product's input, from the kernel that made it if it can.
func (d *device) operandFor(op backend.Linear, exact bool) operand {
	h := d.handoff
	if exact && !op.Norm.Weight.Exists() && viewOf(op.In).aligned() {
		d.settle()
		return viewOf(op.In).operand()
	}
	if exact || op.Norm.Weight.Exists() {
		return d.prepareOperand(op.In.Rows, d.reading(op.In, op.Norm), exact)
	}
	if h.tensor == op.In && h.operand.data != 0 {
		d.handoff = handoff{}
		if op.LastUse {
			d.spareStore()
		}
		return h.operand
	}
	if last := d.queue.last(); last != nil && last.kernel <= longAddAndNormKernel && h.sums.data == 0 && op.In.Cols%stepCols == 0 {
		if made := argumentsOf[prepareArgs](last); made.out == viewOf(op.In).operand() && int(made.x.cols) == op.In.Cols && int(last.shape.Grid[0]) == op.In.Rows {
			// Making room may send the queue off.
			if in := d.newOperand(&d.scratch.operands[0], op.In.Rows, op.In.Cols, false); d.queue.last() == last {
				made.out, made.normed, d.handoff = in, viewOf(op.In), handoff{}
				return in
			}
		}
	}
	return d.prepareOperand(op.In.Rows, d.reading(op.In, op.Norm), false)
}

type reorderArgs struct {
	out, in        operand
	order, experts address
	cols, width    int32
}

// reorder puts the columns of a product's input in the order of its weights, if they have one of their own.
func (d *device) reorder(args *productArgs, order address, width int) {
	if order == 0 {
		return
	}
	rows, cols := int(args.rows), args.stack[0].cols
	sorted := d.newOperand(&d.scratch.reordered, rows, int(cols), false)
	launch(d, reorderKernel, perColumn(rows, roundUp(int(cols), stepCols), 256), reorderArgs{sorted, args.in, order, args.experts, cols, int32(width)})
	args.in = sorted
}

func (d *device) Linear(op backend.Linear) {
	s, order, stacked := stackOf(op.Weights)
	rows, exact := op.In.Rows, s[0].exact()
	if rows == 0 {
		return
	}
	if !stacked {
		op.LastUse = false
		op.Weights.(*backend.Pieces).Multiply(d, op)
		return
	}
	in := d.operandFor(op, exact)
	args := productArgs{stack: s, in: in, out: viewOf(op.Out), rows: int32(rows)}
	c := d.cutFor(&s, rows, args.out.aligned() && s.sum(func(w weights) int { return int(w.channels % 2) }) == 0)
	d.reorder(&args, order, c.width)
	switch splits, cols := c.outputs(), int32(op.Out.Cols); {
	case s[0].gated != 0:
		args.bias, args.activation = addressOf(op.Bias), op.Activation
		if !exact {
			args.next = d.newOperand(d.spareOperand(args.in), rows, op.Out.Cols, false)
			d.handoff = handoff{tensor: op.Out, operand: args.next}
		}
	case splits > 1 || op.Add || op.Bias.Exists():
		args.splitStride = uint64(rows * op.Out.Cols)
		args.out = view{d.reserve(&d.scratch.sums, splits*rows*op.Out.Cols*backend.ElementBytes), cols, cols}
		d.handoff = handoff{tensor: op.Out, add: op.Add, sums: sums{args.out.data, addressOf(op.Bias), args.splitStride, cols, int32(splits)}}
	}
	d.queue.products++
	d.launchProduct(&args, c)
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
