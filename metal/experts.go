package metal

import (
	"fmt"

	"github.com/specdec/specdec/internal/backend"
)

const batchElements = 2 + maxTileRows

type expertsArguments struct {
	out, router, results                   view
	experts, shares, batches, scales       address
	chosen, renormalize, choices, tileRows int32
	replace, _                             int32
}

func (d *device) Experts(op backend.Experts) {
	if m, ok := op.GateUp.(*matrix); !ok || m.experts != op.Router.Cols || op.Chosen > m.experts {
		d.fail(fmt.Errorf("choosing %d of %d experts does not fit the weights", op.Chosen, op.Router.Cols))
		return
	}
	rows, choices := op.In.Rows, op.In.Rows*op.Chosen
	d.makeRoom(productWork(op.GateUp, choices) + productWork(op.Down, choices))
	innerCols, _ := op.GateUp.Shape()
	// A tile has room for twice an expert's mean load, and for a few more rows where that is tiny.
	tile := tileFor(min(rows, 2+2*choices/op.Router.Cols))

	d.resetScratch()
	inner := denseView(d.temporary(choices*innerCols), innerCols)
	a := expertsArguments{
		out: d.view(op.Out), router: d.view(op.Router), results: denseView(d.temporary(choices*op.Out.Cols), op.Out.Cols),
		experts: d.temporary(choices), shares: d.temporary(choices), batches: d.temporary(choices * batchElements),
		chosen: int32(op.Chosen), renormalize: flag(op.Renormalize), choices: int32(choices), tileRows: int32(tileHeights[tile]),
		scales: d.start(op.Scales), replace: flag(op.Replace),
	}
	launch(d, "experts_route", eachSimdgroup(rows, 1), a)
	launch(d, "experts_batch", eachThread(1, choices), a)
	d.multiply(op.GateUp, tile, choices, productArguments{
		out: inner, in: d.view(op.In), bias: d.start(op.GateUpBias), batches: a.batches, fanOut: a.chosen, activation: op.Activation,
	})
	d.multiply(op.Down, tile, choices, productArguments{out: a.results, in: inner, bias: d.start(op.DownBias), batches: a.batches, fanOut: 1})
	launch(d, "experts_combine", eachThread(rows, op.Out.Cols), a)
}
