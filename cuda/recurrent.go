package cuda

import (
	"slices"

	"github.com/specdec/specdec/cuda/internal/driver"
	"github.com/specdec/specdec/internal/backend"
)

const maxKeyDim, maxReplayed = 128, 15

func (d *device) lineage(state, rows int) address {
	d.settle()
	return d.tableFor(tableKey{lineage: true, state: state, rows: rows}).at
}

type convLayout struct{ layers, channels, taps, layer int32 }

func convLayoutOf(l backend.ConvLayout, layer int) convLayout {
	return convLayout{int32(l.Layers), int32(l.Channels), int32(l.Taps), int32(layer)}
}

type convArgs struct {
	lineage         address
	layout          convLayout
	out, in, kernel view
}

func (d *device) Conv(op backend.Conv) {
	args := convArgs{d.lineage(op.State, op.In.Rows), convLayoutOf(op.Layout, op.Layer), viewOf(op.Out), viewOf(op.In), viewOf(op.Kernel)}
	const perThread = 4
	launch(d, convKernel, perColumn(op.In.Rows, ceilDiv(op.In.Cols, perThread), 256), args)
	launch(d, convAdvanceKernel, perColumn(len(d.pass.spans), op.In.Cols, 256), args)
}

type blockConvArgs struct {
	lineage                address
	out, in, base, dynamic view
	taps, add              int32
}

func (d *device) BlockConv(op backend.BlockConv) {
	launch(d, blockConvKernel, perColumn(op.In.Rows, op.In.Cols, 256), blockConvArgs{
		d.lineage(noState, op.In.Rows), viewOf(op.Out), viewOf(op.In), viewOf(op.Base), viewOf(op.Dynamic), int32(op.Base.Rows), flag(op.Add),
	})
}

type deltaLayout struct{ layers, keyHeads, valueHeads, keyDim, valueDim, layer int32 }

func deltaLayoutOf(l backend.DeltaLayout, layer int) deltaLayout {
	return deltaLayout{int32(l.Layers), int32(l.KeyHeads), int32(l.ValueHeads), int32(l.KeyDim), int32(l.ValueDim), int32(layer)}
}

// perStateColumn gives eight lanes to each column of count states.
func perStateColumn(count int, l backend.DeltaLayout) driver.Shape {
	return blocks(count, l.ValueHeads*ceilDiv(l.ValueDim*8, maxKeyDim), 1, maxKeyDim)
}

type deltaArgs struct {
	lineage               address
	layout                deltaLayout
	out, q, k, v, z, a, b view
	rate, bias            address
	norm                  norm
	next                  operand
	gates                 address
}

func (d *device) DeltaRule(op backend.DeltaRule) {
	rows, l := op.Out.Rows, op.Layout
	if l.KeyDim > maxKeyDim {
		d.failf("the delta rule has keys of %d channels, but the limit is %d: use the CPU", l.KeyDim, maxKeyDim)
	}
	args := deltaArgs{
		lineage: d.lineage(op.State, rows), layout: deltaLayoutOf(l, op.Layer),
		out: viewOf(op.Out), q: viewOf(op.Q), k: viewOf(op.K), v: viewOf(op.V), z: viewOf(op.Z), a: viewOf(op.A), b: viewOf(op.B),
		rate: addressOf(op.Rate), bias: addressOf(op.Bias), norm: normOf(op.Norm),
		gates: d.reserve(&d.scratch.gates, rows*l.ValueHeads*2*backend.ElementBytes),
	}
	args.next = d.offerOperand(op.Out)
	launch(d, deltaPrepareKernel, perColumn(rows, l.KeyHeads*warpLanes, 256), args)
	launch(d, deltaKernel, d.deltaShape(rows, l), args)
	launch(d, deltaFinishKernel, perColumn(rows, l.ValueHeads*warpLanes, 256), args)
}

// deltaShape adds a warp that fetches the rows. Blocks that start early crowd onto the first multiprocessors to come
// free, so with many rows each asks for enough shared memory to keep them apart.
func (d *device) deltaShape(rows int, l backend.DeltaLayout) driver.Shape {
	const stageBytes, manyRows = 30 << 10, 8
	shape := perStateColumn(len(d.pass.spans), l)
	shape.Threads, shape.Shared = shape.Threads+warpLanes, stageBytes
	if together := ceilDiv(int(shape.Grid[0]*shape.Grid[1]), d.stream.Multiprocessors); rows >= manyRows {
		shape.Shared = max(stageBytes, int32(roundUp(d.stream.SharedBytes/(together+1)+1, 1<<10)))
	}
	return shape
}

type tapeArgs struct {
	state, tape address
	guesses     [maxReplayed]int32
	count       int32
}

type replayArgs[Layout any] struct {
	tapeArgs
	layout Layout
}

func (d *device) Replay(layout backend.Recurrence, state, tape backend.Buffer, guesses []int) {
	d.settle()
	for some := range slices.Chunk(guesses, maxReplayed) {
		t := tapeArgs{state: addressOfBuffer(state), tape: addressOfBuffer(tape), count: int32(len(some))}
		for i, guess := range some {
			t.guesses[i] = int32(guess)
		}
		switch l := layout.(type) {
		case backend.ConvLayout:
			launch(d, convReplayKernel, perColumn(l.Layers, l.Channels, 256), replayArgs[convLayout]{t, convLayoutOf(l, 0)})
		case backend.DeltaLayout:
			launch(d, deltaReplayKernel, perStateColumn(l.Layers, l), replayArgs[deltaLayout]{t, deltaLayoutOf(l, 0)})
		default:
			d.failf("a state of type %T cannot be replayed", layout)
		}
	}
}
