package cuda

import "github.com/specdec/specdec/internal/backend"

const maxExperts = 4096

type groupArgs struct {
	choices, slots, sources, experts address
	count, chosen, blocks, width     int32
}

type mixArgs struct {
	out, results        view
	slots, logWeights   address
	chosen, renormalize int32
}

// Experts gives each choice of an expert a slot in a block of that expert's, and multiplies all blocks at once.
func (d *device) Experts(op backend.Experts) {
	gateUp, down, rows := op.GateUp.(*matrix), op.Down.(*matrix), op.In.Rows
	d.settle()
	if gateUp.experts > maxExperts || gateUp.exact() != down.exact() {
		d.failf("a mixture needs at most %d experts, all in F32 or none", maxExperts)
	}
	exact := gateUp.exact()
	groups, logWeights := d.route(op, gateUp.experts, exact)
	c, slots := cut{width: int(groups.width), teams: 2, splits: 1, ringBytes: halfRing, lead: usualLead}, int(groups.blocks*groups.width)

	product := productArgs{
		weights: gateUp.weights, expertBytes: uint64(gateUp.expertBytes), experts: groups.experts, rows: int32(slots),
		in:   d.prepareOperand(slots, prepareArgs{x: viewOf(op.In), sources: groups.sources}, exact),
		next: d.newOperand(&d.scratch.operands[1], slots, int(gateUp.channels), exact),
	}
	d.launchProduct(product, c)

	product.weights, product.expertBytes, product.in, product.next = down.weights, uint64(down.expertBytes), product.next, operand{}
	product.out = view{d.reserve(&d.scratch.sums, slots*op.Out.Cols*backend.ElementBytes), down.channels, down.channels}
	d.launchProduct(product, c)

	launch(d, mixKernel, perColumn(rows, op.Out.Cols, 256),
		mixArgs{viewOf(op.Out), product.out, groups.slots, logWeights, groups.chosen, flag(op.Renormalize)})
}

// route chooses each row's experts and sorts the choices into blocks, of which it launches as many as could be needed.
func (d *device) route(op backend.Experts, experts int, exact bool) (args groupArgs, logWeights address) {
	count, width := op.In.Rows*op.Chosen, narrowest
	if !exact {
		width = widthFor(count/experts + 1)
	}
	most := min(count, experts+count/width)
	args = groupArgs{count: int32(count), chosen: int32(op.Chosen), blocks: int32(most), width: int32(width)}
	args.choices = d.reserve(&d.scratch.routes, (3*count+most*(1+width))*backend.ElementBytes)
	logWeights = args.choices.Plus(count * backend.ElementBytes)
	args.slots = logWeights.Plus(count * backend.ElementBytes)
	args.experts = args.slots.Plus(count * backend.ElementBytes)
	args.sources = args.experts.Plus(most * backend.ElementBytes)

	d.topK(op.In.Rows, topKArgs{
		logits: viewOf(op.Router), scale: 1,
		ids: view{args.choices, args.chosen, args.chosen}, logProbs: view{logWeights, args.chosen, args.chosen},
	})
	launch(d, groupKernel, blocks(1, 1, 1, 256), args)
	return args, logWeights
}
