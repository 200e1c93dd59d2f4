package cuda

import "github.com/specdec/specdec/internal/backend"

// A handoff is what one operation leaves for the very next, which saves a kernel if it can use it.
type handoff struct {
	tensor backend.Tensor
	// If there are sums, the tensor does not hold its values until they are added up into it.
	sums    sums
	mixture mixture
	add     bool
	sandwich
	copy view // optional: where the values must then be copied
	// If there is an operand, it is a copy of the tensor that is ready for a product.
	operand operand
}

// finishing starts a launch that finishes the tensor.
func (h *handoff) finishing() prepareArgs {
	return prepareArgs{sums: h.sums, mixture: h.mixture, add: flag(h.add), x: viewOf(h.tensor), copy: h.copy, after: h.after, scale: h.scale}
}

// settle finishes the last operation by itself.
func (d *device) settle() {
	h := d.handoff
	d.handoff = (handoff{})
	if h.sums.data != 0 {
		d.launchPrepare(h.tensor.Rows, h.finishing())
	}
}

type prepareArgs struct {
	sums             sums
	mixture          mixture
	x, copy          view
	norm, after      norm
	out              operand
	normed           view
	sources          address
	add, run, padded int32
	scale            float32
}

// reading starts a launch that reads all of x, and that finishes x first if the last operation left it so.
func (d *device) reading(x backend.Tensor, n backend.Norm) prepareArgs {
	args := prepareArgs{x: viewOf(x)}
	if h := d.handoff; h.tensor == x && (h.scale == 0 || n.Weight.Cols == x.Cols) {
		args, d.handoff = h.finishing(), handoff{}
	}
	d.settle()
	args.norm = normOf(n)
	return args
}

func (d *device) launchPrepare(rows int, args prepareArgs) {
	const mostThreads, perThread, unnormedRun = 512, 8, 2048
	args.run = max(args.norm.cols, args.after.cols)
	if args.run == 0 {
		args.run = max(1, min(args.x.cols, unnormedRun))
	}
	threads := min(mostThreads, roundUp(ceilDiv(int(args.run), perThread), warpLanes))
	k := prepareKernel
	switch {
	case args.scale != 0:
		k = addNormedKernel
	case args.addsAndNorms() && int(args.run) <= threads*perThread:
		k = addAndNormKernel
	case args.addsAndNorms() && int(args.run) <= threads*perThread*3/2:
		k = longAddAndNormKernel
	}
	launch(d, k, blocks(rows, ceilDiv(int(args.x.cols), int(args.run)), 1, threads), args)
}

// addsAndNorms reports whether a launch is the usual step between two of a layer's products, with everything aligned.
func (a *prepareArgs) addsAndNorms() bool {
	return a.add != 0 && a.sums.bias == 0 && a.norm.cols == a.x.cols && a.x.cols%stepCols == 0 && a.out.data != 0 &&
		a.sums.aligned() && a.x.aligned() && a.copy.aligned() && view{data: a.out.data | a.norm.weight, stride: a.out.stride}.aligned()
}

func (d *device) Norm(out, x backend.Tensor, n backend.Norm) {
	args := d.reading(x, n)
	args.out = viewOf(out).operand()
	d.launchPrepare(x.Rows, args)
}

func (d *device) Gather(out, x, rows backend.Tensor) {
	d.settle()
	sources := addressOf(rows)
	if !dense(rows) {
		sources = d.reserve(&d.scratch.routes, rows.Rows*backend.ElementBytes)
		d.launchPrepare(rows.Rows, prepareArgs{x: viewOf(rows), out: operand{sources, 1, 1}})
	}
	d.launchPrepare(out.Rows, prepareArgs{x: viewOf(x), out: viewOf(out).operand(), sources: sources})
}

type embedArgs struct {
	table         weights
	out, tokens   view
	order         address
	vocabulary, _ int32
}

func (d *device) Embed(out backend.Tensor, table backend.Matrix, tokens backend.Tensor) {
	d.settle()
	vocabulary, _ := table.Shape()
	pieces, first := []backend.Matrix{table}, int32(0)
	if mixed, ok := table.(*backend.Pieces); ok {
		pieces = *mixed
	}
	for _, piece := range pieces {
		args := embedArgs{table: piece.(*matrix).weights, out: viewOf(out), tokens: viewOf(tokens), order: piece.(*matrix).order, vocabulary: int32(vocabulary)}
		args.table.first, first = first, first+args.table.channels
		launch(d, embedKernel, perColumn(out.Rows, out.Cols, 256), args)
	}
}

type gateArgs struct {
	x, gate view
	next    operand
}

func (d *device) Gate(x, gate backend.Tensor) {
	d.settle()
	launch(d, gateKernel, perColumn(x.Rows, x.Cols, 256), gateArgs{viewOf(x), viewOf(gate), d.offerOperand(x)})
}

type topKArgs struct {
	logits, ids, logProbs view
	keys, masses          address
	slices                int32
	scale                 float32
	firstRanks, _         int32
}

func (d *device) TopK(op backend.TopK) {
	d.settle()
	d.topK(op.Logits.Rows, topKArgs{logits: viewOf(op.Logits), ids: viewOf(op.IDs), logProbs: viewOf(op.LogProbs), scale: op.Scale})
}

func (d *device) topK(rows int, args topKArgs) {
	const sliceCols, mostSlices, keyBytes = 16 * warpLanes, 1024, 8
	const ranksPerBlock = 1000 // beyond which it pays to list only the ranks that can matter
	args.slices = int32(ceilDiv(int(args.logits.cols), sliceCols))
	if args.slices > mostSlices || args.ids.cols > args.logits.cols {
		d.failf("cannot rank the best %d of %d logits: the most in a row is %d", args.ids.cols, args.logits.cols, sliceCols*mostSlices)
	}
	lists := rows * int(args.slices)
	args.keys = d.reserve(&d.scratch.keys, lists*(int(args.ids.cols)*keyBytes+backend.ElementBytes))
	args.masses = args.keys.Plus(lists * int(args.ids.cols) * keyBytes)
	perSlice := perColumn(rows, int(args.slices)*warpLanes, 128)
	args.firstRanks = args.ids.cols
	if args.slices > 1 && lists*int(args.ids.cols) > d.enoughBlocks*ranksPerBlock {
		args.firstRanks = 1
	}
	launch(d, topOfSlicesKernel, perSlice, args)
	if args.firstRanks < args.ids.cols {
		launch(d, restOfSlicesKernel, perSlice, args)
	}
	launch(d, topOfRowsKernel, perColumn(rows, int(args.slices), mostSlices), args)
}
