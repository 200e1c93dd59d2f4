package metal

import (
	"cmp"
	"fmt"

	"github.com/specdec/specdec/internal/backend"
)

const (
	maxSplits             = 16
	quadHeads             = 4
	narrowDim, maxHeadDim = 256, 512
)

type kvLayout struct{ heads, dim, padded int32 }

func layoutOf(l backend.KVLayout) kvLayout {
	return kvLayout{int32(l.Heads), int32(l.Dim), int32(roundUp(l.Dim, 4))}
}

// kvKernels are the instances for one type of keys and values.
type kvKernels struct{ prepare, split, wideSplit, move string }

func kernelsFor(l backend.KVLayout) kvKernels {
	if l.Exact {
		return kvKernels{"attention_prepare_32", "attention_split_32", "attention_wide_split_32", "move_kv_32"}
	}
	return kvKernels{"attention_prepare_16", "attention_split_16", "attention_wide_split_16", "move_kv_16"}
}

type attentionArguments struct {
	pass                          pass
	out, q, k, v, rotary          view
	qNorm, kNorm, vNorm           norm
	sinks, queries, partials      address
	layout                        kvLayout
	layer, group, quads           int32
	window, bidirectional, splits int32
	scale                         float32
}

func (d *device) Attention(op backend.Attention) {
	l, rows := op.Layout, len(d.tables.rows)
	if l.Dim > maxHeadDim {
		d.fail(fmt.Errorf("attention heads of %d channels are past the limit of %d: use the CPU", l.Dim, maxHeadDim))
	}
	d.makeRoom(2 * int64(rows) * int64(d.tables.slots) * int64(op.Q.Cols))
	group := op.Q.Cols / (l.Heads * l.Dim)
	quads, splits := ceilDiv(group, quadHeads), min(ceilDiv(d.tables.slots, backend.PageSlots), maxSplits)
	a := attentionArguments{
		pass: d.pass(op.State, cmp.Or(op.K, op.Q)),
		out:  d.view(op.Out), q: d.view(op.Q), k: d.view(op.K), v: d.view(op.V), rotary: d.view(op.Rotary),
		qNorm: d.norm(op.QNorm), kNorm: d.norm(op.KNorm), vNorm: d.norm(op.VNorm), sinks: d.start(op.Sinks), scale: op.Scale,
		layout: layoutOf(l), layer: int32(op.Layer), group: int32(group), quads: int32(quads),
		window: int32(op.Window), bidirectional: flag(op.Bidirectional), splits: int32(splits),
	}
	d.resetScratch()
	heads, padded := rows*l.Heads*quads*quadHeads, int(a.layout.padded)
	a.queries, a.partials = d.temporary(heads*padded), d.temporary(heads*splits*(2+padded))

	launch(d, kernelsFor(l).prepare, eachSimdgroup(rows, l.Heads*(1+group)), a)
	if op.Out.Exists() {
		g := eachSimdgroup(rows, l.Heads*quads)
		g.parts = splits
		split := kernelsFor(l).split
		if l.Dim > narrowDim {
			split = kernelsFor(l).wideSplit
		}
		launch(d, split, g, a)
		launch(d, "attention_merge", eachThread(rows, op.Out.Cols), a)
	}
}

type moveArguments struct {
	toPage, fromPage address
	layout           kvLayout
	to, from         int32
}

func (d *device) MoveKV(l backend.KVLayout, pages []backend.Buffer, to, from int) {
	a := moveArguments{
		d.use(pages[to/backend.PageSlots], l.PageBytes()), d.use(pages[from/backend.PageSlots], l.PageBytes()),
		layoutOf(l), int32(to), int32(from),
	}
	launch(d, kernelsFor(l).move, eachThread(l.Layers*l.Heads, int(a.layout.padded)), a)
}
