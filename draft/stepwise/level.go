package stepwise

import (
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/target"
)

// A level is one pass through the blocks. At depth 0 its rows are the positions that the drafter has yet to see, up to
// the anchors. Deeper, they are the nodes that the device has picked.
//
// A device plans attention from shapes that the host knows, but the host does not know whose child a node is. So each
// node gets a lane of its own below the anchor, and attention runs over whole lanes, gathered from the queries, keys
// and values that earlier levels have kept. All products see only the new rows.
type level struct {
	blocks []block
	depth  int
	// wanted lists the rows of attention whose results go on. Without it, keys and values are only stored.
	wanted backend.Tensor
	// kept has, for each block, the projections of the anchors and all nodes. This level's start at row first.
	kept  []backend.Tensor
	first int
	// sources lists the row of kept for each row of attention, below depth 0.
	sources backend.Tensor

	spans     []backend.Span
	parents   []int
	positions []target.Row
	rope      layers.RememberedRope
	rotary    target.Input
}

func (l *level) reset(depth int) {
	l.depth, l.wanted = depth, backend.Tensor{}
	l.spans, l.parents, l.positions = l.spans[:0], l.parents[:0], l.positions[:0]
}

// add appends a session's span: a first row at some slot, and lanes of some length below it.
func (l *level) add(s *session, slot, lanes, length int) {
	first := len(l.parents)
	l.parents, l.positions = append(l.parents, -1), append(l.positions, target.Row{Position: slot})
	for row := range lanes * length {
		parent := row
		if row%length == 0 {
			parent = 0
		}
		l.parents, l.positions = append(l.parents, parent), append(l.positions, target.Row{Position: slot + 1 + row%length})
	}
	l.spans = slices.Grow(l.spans, 1)[:len(l.spans)+1]
	span := &l.spans[len(l.spans)-1]
	states := append(span.States[:0], s.kv)
	*span = backend.Span{First: first, Length: slot, Parents: l.parents[first:], Certain: 1, HiddenTo: firstSlot, States: states}
}

func (l *level) begin(p *layers.Pass) {
	_ = l.rope.Prepare(target.InputContext{Rows: l.positions}, &l.rotary) // Only a static shape can be too small.
	p.Rotary = p.Floats(l.rotary.Floats, l.rotary.Shape[1])
	p.Begin(l.spans)
}

// run adds a block to the residual stream x, where attention reads norm(u). The last block leaves only the wanted rows.
func (l *level) run(p *layers.Pass, index int, x, u backend.Tensor, norm backend.Norm) backend.Tensor {
	b, last := &l.blocks[index], index == len(l.blocks)-1
	var mixed backend.Tensor
	switch {
	case l.depth > 0:
		mixed = l.attendInLanes(p, index, u, norm)
	case last && !l.wanted.Exists():
		b.attention.Store(p, b.attention.QKV.Apply(p, u, norm))
		return backend.Tensor{}
	default:
		qkv := b.attention.QKV.Apply(p, u, norm)
		if l.wanted.Exists() {
			p.Gather(l.kept[index].Slice(0, l.wanted.Rows), qkv, l.wanted)
		}
		if mixed = b.attention.Mix(p, qkv); last {
			mixed, x = p.Pick(mixed, l.wanted), p.Pick(x, l.wanted)
		}
	}
	b.attention.Output.AddNormed(p, x, mixed, b.afterAttention, 0)
	b.feedForward.Forward(p, x, b.feedForwardNorm)
	return x
}

func (l *level) attendInLanes(p *layers.Pass, index int, u backend.Tensor, norm backend.Norm) backend.Tensor {
	a, kept := *l.blocks[index].attention, l.kept[index]
	if a.Window > 0 {
		a.Window += l.depth // As in training, a guess sees all that its anchor saw.
	}
	p.Linear(backend.Linear{Out: kept.Slice(l.first, u.Rows), In: u, Norm: norm, Weights: a.QKV.Weights, Bias: a.QKV.Bias})
	return p.Pick(a.Mix(p, p.Pick(kept, l.sources)), l.wanted)
}
