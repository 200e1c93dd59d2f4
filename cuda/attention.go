package cuda

import (
	"math"

	"github.com/specdec/specdec/cuda/internal/driver"
	"github.com/specdec/specdec/internal/backend"
)

const (
	maxHeadDim, maxGroup = 512, 32 // A group is the query heads of one key head.
	// Heads past this many channels are taken in halves, and in smaller groups.
	wholeHeadDim, maxHalvedGroup = 256, 16
)

type pages struct {
	layer, heads     int32
	dim, padded      int32
	exact, quantised int32
}

func pagesOf(l backend.KVLayout, layer int) pages {
	return pages{layer: int32(layer), heads: int32(l.Heads), dim: int32(l.Dim), padded: int32(roundUp(l.Dim, 32)), exact: flag(l.Exact), quantised: flag(l.Quantised && !l.Exact)}
}

func (p pages) queryBytes() int { return int(p.padded) * 2 << p.exact }

type rotateArgs struct {
	plan                    address
	pages                   pages
	q, k, v                 sums
	values                  view
	qNorm, kNorm, vNorm     norm
	rotary                  view
	queries                 address
	queryHeads, storedHeads int32
	perWarp, _              int32
}

type attendArgs struct {
	plan                  address
	pages                 pages
	queries, sums, totals address
	out                   view
	next                  operand
	sinks                 address
	queryHeads            int32
	scale                 float32
}

func (d *device) Attention(op backend.Attention) {
	heads := op.Q.Cols / op.Layout.Dim
	group := heads / op.Layout.Heads
	mostGroup := maxGroup
	if op.Layout.Dim > wholeHeadDim {
		mostGroup = maxHalvedGroup
	}
	if op.Layout.Dim > maxHeadDim || group > mostGroup {
		d.failf("attention has heads of %d channels in groups of %d, but the limits are %d and %d: use the CPU",
			op.Layout.Dim, group, maxHeadDim, mostGroup)
		return
	}
	want := tableKey{
		state: op.State, rows: op.Rows(), keyHeads: op.Layout.Heads, group: group, dim: op.Layout.Dim,
		window: op.Window, bidirectional: op.Bidirectional,
	}
	_, wideBytes := wideAttendKernel(op.Layout.Dim)
	want.wideFits = !op.Layout.Exact && op.Layout.Dim <= wholeHeadDim && wideBytes <= d.stream.SharedBytes
	plan := d.tableFor(want)
	rotated := d.rotate(op, plan.at, heads)
	if op.Out.Exists() {
		d.attend(op, plan, rotated)
	}
}

func (d *device) rotate(op backend.Attention, plan address, heads int) rotateArgs {
	const warps, fillingHeads, mostPerWarp = 4, 3840, 5 // with more heads than fill the card, a warp takes several
	args := rotateArgs{
		plan: plan, pages: pagesOf(op.Layout, op.Layer), q: viewOf(op.Q).sums(), k: viewOf(op.K).sums(), v: viewOf(op.V).sums(),
		qNorm: normOf(op.QNorm), kNorm: normOf(op.KNorm), vNorm: normOf(op.VNorm), rotary: viewOf(op.Rotary),
		queryHeads: int32(heads), storedHeads: int32(op.K.Cols / op.Layout.Dim),
	}
	if h := d.handoff; h.sums.data != 0 && !h.add && sideBySide(h.tensor, op) {
		args.q, args.k, args.v = h.sums, h.sums.from(op.Q.Cols), h.sums.from(h.tensor.Cols-op.V.Cols)
		args.values, d.handoff = viewOf(op.V), handoff{}
		if op.V == op.K {
			args.values = view{}
		}
	}
	d.settle()
	args.queries = d.reserve(&d.scratch.queries, op.Rows()*heads*args.pages.queryBytes())
	k := rotateAnyKernel
	switch quads := op.Layout.Dim%4 == 0 && args.q.aligned() && args.k.aligned() && args.v.aligned(); {
	case quads && op.Layout.Dim <= 128 && !op.VNorm.Weight.Exists():
		k = rotateKernel
	case quads && op.Layout.Dim <= 256:
		k = rotate256Kernel
	}
	heads += int(args.storedHeads)
	args.perWarp = int32(min(ceilDiv(op.Rows()*heads, fillingHeads), mostPerWarp))
	launch(d, k, blocks(op.Rows(), ceilDiv(heads, warps*int(args.perWarp)), 1, warps*warpLanes), args)
	return args
}

// sideBySide reports whether t is the queries, keys and values that there are, and nothing else.
func sideBySide(t backend.Tensor, op backend.Attention) bool {
	if op.V == op.K {
		op.V = backend.Tensor{}
	}
	first := 0
	for _, part := range [...]backend.Tensor{op.Q, op.K, op.V} {
		if part.Exists() && part != t.Columns(first, part.Cols) {
			return false
		}
		first += part.Cols
	}
	return first == t.Cols
}

func (s sums) from(col int) sums {
	s.data = s.data.Plus(col * backend.ElementBytes)
	if s.bias != 0 {
		s.bias = s.bias.Plus(col * backend.ElementBytes)
	}
	return s
}

// aligned reports whether the sums can be loaded four columns at a time.
func (s sums) aligned() bool {
	return (s.data|s.bias)%16 == 0 && (s.splitStride|uint64(s.stride))%4 == 0
}

func (d *device) attend(op backend.Attention, plan table, rotated rotateArgs) {
	const threads = 128
	heads, padded := int(rotated.queryHeads), int(rotated.pages.padded)
	args := attendArgs{
		plan: plan.at, pages: rotated.pages, queries: rotated.queries, out: viewOf(op.Out), queryHeads: rotated.queryHeads,
		sums:   d.reserve(&d.scratch.parts, plan.parts*heads*padded*backend.ElementBytes),
		totals: d.reserve(&d.scratch.totals, plan.parts*heads*2*backend.ElementBytes),
		scale:  float32(math.Log2E / math.Sqrt(float64(op.Layout.Dim))),
		sinks:  addressOf(op.Sinks),
	}
	if op.Scale != 0 {
		args.scale = math.Log2E * op.Scale
	}
	if !op.Layout.Exact {
		args.next = d.offerOperand(op.Out)
	}

	shape := blocks(op.Layout.Heads, 1, plan.tasks, threads)
	switch {
	case op.Layout.Exact:
		shape.Grid[1] = int32(min(heads/op.Layout.Heads*op.Out.Rows, 8))
		launch(d, exactAttendKernel, shape, args)
	case plan.wide:
		k, sharedBytes := wideAttendKernel(padded)
		shape.Threads, shape.Shared = 2*wideQueries, int32(sharedBytes)
		launch(d, k, shape, args)
	default:
		k, _, sharedBytes := attendKernel(padded)
		shape.Shared = int32(sharedBytes)
		launch(d, k, shape, args)
	}
	merge := mergeKernel
	if op.Out.Rows > mostDividedRows && plan.parts <= 2*op.Out.Rows {
		merge = mergeFewKernel
	}
	launch(d, merge, perColumn(op.Out.Rows, heads*padded/4, threads), args)
}

// attendKernel also gives the queries that one of its blocks takes, and the shared memory that it needs.
func attendKernel(dim int) (k kernel, queries, sharedBytes int) {
	k, queries, cols, sheets := attend256Kernel, 32, 256, 1
	switch {
	case dim <= 64:
		k, queries, cols, sheets = attend64Kernel, 64, 64, 2
	case dim <= 128:
		k, queries, cols, sheets = attend128Kernel, 64, 128, 2
	case dim > wholeHeadDim:
		k, queries, cols = attend512Kernel, maxHalvedGroup, maxHeadDim
	}
	const recordBytes = 32
	return k, queries, queries*(recordBytes+2*(cols+chunkPositions)) + sheets*chunkPositions*min(cols, wholeHeadDim)*2
}

const wideQueries = 128

// wideAttendKernel also gives its shared memory: three chunks of keys and values, or one and the queries.
func wideAttendKernel(dim int) (k kernel, sharedBytes int) {
	const columnBytes = 2 * chunkPositions
	switch {
	case dim <= 64:
		return wideAttend64Kernel, 6 * 64 * columnBytes
	case dim <= 128:
		return wideAttend128Kernel, 6 * 128 * columnBytes
	default:
		return wideAttend256Kernel, 3 * 256 * columnBytes
	}
}

const maxMoves = 16

type moveArgs struct {
	to, from         [maxMoves]address
	count, slotBytes int32
}

func (d *device) MoveKV(layout backend.KVLayout, table []backend.Buffer, to, from int) {
	const threadBytes, blockBytes = 16, 1024 // Only the widest heads in float32 take two blocks.
	d.settle()
	slotBytes := layout.SlotBytes()
	for first := 0; first < slotBytes; first += blockBytes {
		at := func(slot int) address {
			return addressOfBuffer(table[slot/backend.PageSlots]).Plus(slot%backend.PageSlots*slotBytes + first)
		}
		shape := blocks(2*layout.Layers*layout.Heads, 1, 1, min(slotBytes-first, blockBytes)/threadBytes)
		d.move(shape, at(to), at(from), slotBytes)
	}
}

// move joins the launch before it if that also moves slots, so that a path is compacted by one kernel.
func (d *device) move(shape driver.Shape, to, from address, slotBytes int) {
	if h := d.queue.last(); h != nil && h.kernel == moveKernel && h.shape == shape {
		if last := argumentsOf[moveArgs](h); last.count < maxMoves && int(last.slotBytes) == slotBytes {
			last.to[last.count], last.from[last.count] = to, from
			last.count++
			return
		}
	}
	launch(d, moveKernel, shape, moveArgs{[maxMoves]address{to}, [maxMoves]address{from}, 1, int32(slotBytes)})
}
