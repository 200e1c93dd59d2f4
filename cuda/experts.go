package cuda

import "github.com/specdec/specdec/internal/backend"

const maxExperts, mostSharedRows = 4096, 64

type routeArgs struct {
	sums                             sums
	logits, in                       view
	rounded                          operand
	slots, weights, sources, experts address
	scales                           address
	rows, chosen, renormalize        int32
	blocks, width, _                 int32
}

type mixture struct {
	slots, weights address
	chosen, _      int32
}

// Experts gives each choice of an expert a slot in a block of that expert's, and multiplies all blocks at once.
// If one block holds all rows, each chosen expert multiplies them all, which saves gathering its own.
// The results are mixed by the launch that next reads Out.
func (d *device) Experts(op backend.Experts) {
	gateUp, down, rows := op.GateUp.(*matrix), op.Down.(*matrix), op.In.Rows
	if gateUp.experts > maxExperts || gateUp.exact() != down.exact() {
		d.failf("a mixture needs at most %d experts, all in F32 or none", maxExperts)
	}
	if rows == 0 {
		return
	}
	exact := gateUp.exact()
	shared := !exact && gateUp.order == 0 && rows <= mostSharedRows
	routes := d.route(op, gateUp.experts, exact, shared)
	width, slots := int(routes.width), int(routes.blocks*routes.width)

	product := productArgs{stack: stack{gateUp.weights}, expertBytes: uint64(gateUp.expertBytes), experts: routes.experts, rows: int32(slots)}
	product.bias, product.activation = addressOf(op.GateUpBias), op.Activation
	if shared {
		product.in, product.usedRows, product.sharedInput = routes.rounded, int32(rows), 1
	} else {
		product.in = d.prepareOperand(slots, prepareArgs{x: viewOf(op.In), sources: routes.sources}, exact)
	}
	product.next = d.newOperand(d.spareOperand(product.in), slots, int(gateUp.channels), exact)
	c := cut{width: width, teams: 2, splits: 1, ringBytes: halfRing, lead: usualLead, mostBlocks: 2 * d.stream.Multiprocessors}
	d.reorder(&product, gateUp.order, width)
	d.launchProduct(&product, c)

	product.stack, product.expertBytes, product.in, product.next = stack{down.weights}, uint64(down.expertBytes), product.next, operand{}
	product.out = view{d.reserve(&d.scratch.sums, slots*op.Out.Cols*backend.ElementBytes), down.channels, down.channels}
	product.sharedInput, product.routed, product.bias = 0, 1, addressOf(op.DownBias)
	d.reorder(&product, down.order, width)
	d.launchProduct(&product, c)

	d.handoff = handoff{tensor: op.Out, add: !op.Replace, sums: product.out.sums(), mixture: mixture{slots: routes.slots, weights: routes.weights, chosen: routes.chosen}}
}

// route chooses each row's experts and sorts the choices into blocks, of which there are as many as could be needed.
func (d *device) route(op backend.Experts, experts int, exact, shared bool) routeArgs {
	const blockRows = 16
	rows, count, width := op.In.Rows, op.In.Rows*op.Chosen, narrowest
	most := min(count, experts)
	if shared {
		width = widthFor(rows)
	} else {
		if !exact {
			width = widthFor(count/experts + 1)
		}
		most = min(count, experts+count/width)
	}
	args := routeArgs{
		sums: viewOf(op.Router).sums(), logits: viewOf(op.Router), scales: addressOf(op.Scales),
		rows: int32(rows), chosen: int32(op.Chosen), renormalize: flag(op.Renormalize), blocks: int32(most), width: int32(width),
	}
	if h := d.handoff; h.tensor == op.Router && h.sums.data != 0 && !h.add {
		args.sums, d.handoff = h.sums, handoff{}
	}
	d.settle()
	args.slots = d.reserve(&d.scratch.choices, (2*count+most*(1+width))*backend.ElementBytes)
	args.weights = args.slots.Plus(count * backend.ElementBytes)
	args.experts = args.weights.Plus(count * backend.ElementBytes)
	shape := blocks(ceilDiv(rows, blockRows), 1, 1, max(min(rows, blockRows), 4)*warpLanes)
	if shared {
		args.in, args.rounded = viewOf(op.In), d.newOperand(&d.scratch.operands[0], rows, op.In.Cols, false)
		shape.Grid[1] += int32(min(rows, blockRows))
	} else {
		args.sources = args.experts.Plus(most * backend.ElementBytes)
	}
	launch(d, routeKernel, shape, args)
	if rows > blockRows {
		launch(d, groupKernel, blocks(1, 1, 1, 1024), args)
	}
	return args
}
