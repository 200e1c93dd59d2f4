package cpu

import (
	"math"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/cpu/internal/memory"
	"github.com/specdec/specdec/cpu/internal/panel"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

const pageSlots = backend.PageSlots

// valueLevels is the largest level of a 16-bit value. It leaves the rest of an int32 to the weights.
const valueLevels = 1<<12 - 1

// A pageLayout arranges each head of each layer in a page as panels. First come the keys, with slots for
// channels: [slot/32, dim, slot%32]. Then come the values, summed over slots: [dim/32, slot, dim%32].
// Unless they are exact, they are int16, and a word has two that are adjacent on the summed axis.
type pageLayout struct {
	backend.KVLayout
	format panel.Format
	padded int // Dim in whole panels
}

func newPageLayout(l backend.KVLayout) pageLayout {
	if l.Exact {
		return pageLayout{l, panel.F32, roundUp(l.Dim, panel.Width)}
	}
	return pageLayout{l, panel.Pairs, roundUp(l.Dim, panel.Width)}
}

func (l *pageLayout) perWord() int { return 2 / l.format.Lines(2) }

// head returns the keys and values of one head, counted through all layers, in the page that holds slot.
func (l *pageLayout) head(pages []backend.Buffer, head, slot int) []byte {
	bytes := 2 * 4 * l.value(0, 0)
	return bytesOf(pages[slot/pageSlots])[head*bytes:][:bytes]
}

// key is the word of a head at which a slot's key starts.
func (l *pageLayout) key(slot int) int {
	return slot%pageSlots/panel.Width*panel.Width*l.format.Lines(l.padded) + slot%panel.Width
}

// value is the word of a head that holds a slot's value in a channel that starts a panel.
func (l *pageLayout) value(slot, channel int) int {
	return l.format.Lines(pageSlots)*(l.padded+channel) + l.format.Lines(slot%pageSlots)*panel.Width
}

// copyWords takes n words that are so many apart.
func copyWords(dst, src []uint32, n, srcStride int) {
	for i := range n {
		dst[i*panel.Width] = src[i*srcStride]
	}
}

// putValue copies a panel's channels of one slot, from elements that are so many apart.
func putValue[T int16 | uint32](l *pageLayout, head []T, slot, channel int, src []T, srcStride int) {
	perWord := l.perWord()
	dst := head[l.value(slot, channel)*perWord+slot%perWord:]
	for c := range panel.Width {
		dst[c*perWord] = src[c*srcStride]
	}
}

func putSlot[T int16 | uint32](l *pageLayout, head []byte, slot int, key, value []T) {
	copyWords(memory.As[uint32](head)[l.key(slot):], memory.As[uint32](key), l.format.Lines(l.padded), 1)
	for c := 0; c < l.padded; c += panel.Width {
		putValue(l, memory.As[T](head), slot, c, value[c:], 1)
	}
}

func moveSlot[T int16 | uint32](l *pageLayout, dst, src []byte, to, from int) {
	copyWords(memory.As[uint32](dst)[l.key(to):], memory.As[uint32](src)[l.key(from):], l.format.Lines(l.padded), panel.Width)
	for c, perWord := 0, l.perWord(); c < l.padded; c += panel.Width {
		putValue(l, memory.As[T](dst), to, c, memory.As[T](src)[l.value(from, c)*perWord+from%perWord:], perWord)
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
		moveSlot[uint32](l, dst, src, j.to, j.from)
	} else {
		moveSlot[int16](l, dst, src, j.to, j.from)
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
	t.row, t.halves = memory.Scratch(t.row, 3*l.padded), memory.Scratch(t.halves, 2*l.padded)
	clear(t.row)
	key, value := t.row[:l.padded], t.row[l.padded:2*l.padded]
	for _, span := range j.spans {
		for i := range span.Parents {
			r, slot := span.First+i, span.Length+i
			j.keyNorm.apply(j.kernels, key, j.k.row(r)[head*l.Dim:][:l.Dim])
			rotate(j.kernels, key, j.rotary.row(r))
			j.valueNorm.apply(j.kernels, value, j.v.row(r)[head*l.Dim:][:l.Dim])
			// Rows that do not see a slot weigh its value by zero, so it must be finite. Its key spoils the others instead.
			if !(j.kernels.Dot(value, value) <= math.MaxFloat32) {
				clear(value)
				key[0] = float32(math.NaN())
			}
			dst := l.head(span.States[j.state], j.layer*l.Heads+head, slot)
			if l.Exact {
				putSlot(l, dst, slot, memory.As[uint32](key), memory.As[uint32](value))
				continue
			}
			j.round(t.halves, key, value, t.row[2*l.padded:])
			putSlot(l, dst, slot, t.halves, t.halves[l.padded:])
		}
	}
}

// round writes the levels of a key and then of its value. The key's also carry both scales, as panel.ScaleLines describes.
func (j *keyStore) round(levels []int16, key, value, spare []float32) {
	k := j.kernels
	k.Scale(spare, value, -1)
	scales := [2]uint16{ceilBF16(k.I16Scale(key)), ceilBF16(max(k.Max(value), k.Max(spare), 0x1p-26) / valueLevels)}
	inverse := 1 / weight.FromBF16(scales[0])
	k.ToI16(levels, key, inverse)
	k.ToI16(levels[len(key):], value, 1/weight.FromBF16(scales[1]))
	for i, v := range key[:2*panel.ScaleLines] {
		// Take the nearest level with the right lowest bit.
		bit := int32(scales[i%2] >> (i / 2) & 1)
		levels[i] = int16(2*kernel.Round((v*inverse-float32(bit))/2) + bit)
	}
}

// ceilBF16 rounds a positive number up. A NaN stays one.
func ceilBF16(x float32) uint16 {
	const notANumber = 0x7fc0
	return uint16(min((math.Float32bits(x)&math.MaxInt32+0xffff)>>16, notANumber))
}

func rotate(k *kernel.Set, head, angles []float32) {
	n := len(angles) / 2
	k.Rotate(head[:n], head[n:2*n], angles[:n], angles[n:])
}
