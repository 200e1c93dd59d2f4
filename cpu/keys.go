package cpu

import (
	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
)

const pageSlots = backend.PageSlots

// A pageLayout arranges each head of each layer in a page as panels. First come the keys, with slots for
// channels: [slot/32, dim, slot%32]. Then come the values, summed over slots: [dim/32, slot, dim%32].
type pageLayout struct {
	backend.KVLayout
	format panel.Format
	padded int // Dim in whole panels
	size   int // of an element
}

func newPageLayout(l backend.KVLayout) pageLayout {
	if l.Exact {
		return pageLayout{l, panel.F32, roundUp(l.Dim, panel.Width), 4}
	}
	return pageLayout{l, panel.F16, roundUp(l.Dim, panel.Width), 2}
}

// head returns the keys and values of one head, counted through all layers, in the page that holds slot.
func (l *pageLayout) head(pages []backend.Buffer, head, slot int) []byte {
	bytes := 2 * pageSlots * l.padded * l.size
	return bytesOf(pages[slot/pageSlots])[head*bytes:][:bytes]
}

// key is the element of a head at which a slot's key starts.
func (l *pageLayout) key(slot int) int {
	return slot%pageSlots/panel.Width*panel.Width*l.padded + slot%panel.Width
}

// value is the element of a head that holds a channel of a slot's value.
func (l *pageLayout) value(slot, channel int) int {
	return pageSlots*(l.padded+channel/panel.Width*panel.Width) + slot%pageSlots*panel.Width + channel%panel.Width
}

func putSlot[T uint16 | float32](l *pageLayout, head []T, slot int, key, value []T) {
	keys := head[l.key(slot):]
	for c, v := range key[:l.Dim] {
		keys[c*panel.Width] = v
	}
	for c := 0; c < l.padded; c += panel.Width {
		copy(head[l.value(slot, c):], value[c:c+panel.Width])
	}
}

func moveSlot[T uint16 | float32](l *pageLayout, dst, src []T, to, from int) {
	toKey, fromKey := dst[l.key(to):], src[l.key(from):]
	for c := range l.Dim {
		toKey[c*panel.Width] = fromKey[c*panel.Width]
	}
	for c := 0; c < l.padded; c += panel.Width {
		copy(dst[l.value(to, c):], src[l.value(from, c):][:panel.Width])
	}
}

// keyMove is a job with a task for each head of each layer.
type keyMove struct {
	layout   pageLayout
	pages    []backend.Buffer
	to, from int
}

func (d *device) MoveKV(layout backend.KVLayout, pages []backend.Buffer, to, from int) {
	if d.closed {
		return
	}
	d.move = keyMove{newPageLayout(layout), pages, to, from}
	d.run(&d.move, layout.Layers*layout.Heads, layout.Layers*layout.Heads*layout.Dim*4)
}

func (j *keyMove) Do(head, _ int) {
	l := &j.layout
	dst, src := l.head(j.pages, head, j.to), l.head(j.pages, head, j.from)
	if l.Exact {
		moveSlot(l, memory.As[float32](dst), memory.As[float32](src), j.to, j.from)
	} else {
		moveSlot(l, memory.As[uint16](dst), memory.As[uint16](src), j.to, j.from)
	}
}

// keyStore is a job that stores keys and values, with a task for each head.
type keyStore struct {
	*device
	layout             pageLayout
	k, v, rotary       grid
	keyNorm, valueNorm norm
	state, layer       int
}

func (j *keyStore) Do(head, thread int) {
	t, l := j.threads[thread], &j.layout
	t.row, t.halves = memory.Scratch(t.row, 2*l.padded), memory.Scratch(t.halves, 2*l.padded)
	clear(t.row)
	for _, span := range j.spans {
		for i := range span.Parents {
			r, slot := span.First+i, span.Length+i
			j.keyNorm.apply(j.kernels, t.row, j.k.row(r)[head*l.Dim:][:l.Dim])
			rotate(j.kernels, t.row, j.rotary.row(r))
			j.valueNorm.apply(j.kernels, t.row[l.padded:], j.v.row(r)[head*l.Dim:][:l.Dim])
			dst := l.head(span.States[j.state], j.layer*l.Heads+head, slot)
			if l.Exact {
				putSlot(l, memory.As[float32](dst), slot, t.row, t.row[l.padded:])
				continue
			}
			j.kernels.ToF16(t.halves, t.row)
			saturate(t.halves)
			putSlot(l, memory.As[uint16](dst), slot, t.halves, t.halves[l.padded:])
		}
	}
}

// saturate turns infinities into the largest float16, since one would spoil every row that sees it.
func saturate(halves []uint16) {
	const infinity = 0x7c00
	for i, h := range halves {
		if h&0x7fff == infinity {
			halves[i]--
		}
	}
}

func rotate(k *kernel.Set, head, angles []float32) {
	n := len(angles) / 2
	k.Rotate(head[:n], head[n:2*n], angles[:n], angles[n:])
}
