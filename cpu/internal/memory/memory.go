// Package memory takes zeroed memory from the system, outside Go's heap, in huge pages where it can.
package memory

import (
	"fmt"
	"unsafe"

	"github.com/specdec/specdec/internal/backend"
)

const (
	hugePage  = 2 << 20
	chunkSize = 64 << 20
	lineSize  = 64
)

// A Heap owns blocks until they are freed or it is closed. The zero Heap is ready for use.
type Heap struct {
	blocks map[*Block]struct{}
	shared *mapping // AllocShared cuts its next block from this.
}

// A Block is memory that starts on a cache line.
type Block struct {
	Data []byte // nil once freed

	heap    *Heap
	mapping *mapping
}

type mapping struct {
	whole, unused []byte
	blocks        int
}

// Alloc returns a block that goes back to the system as soon as it is freed.
func (h *Heap) Alloc(bytes int) (*Block, error) {
	m, err := newMapping(bytes)
	if err != nil {
		return nil, err
	}
	return h.cut(m, bytes), nil
}

// AllocShared returns a block that shares huge pages with its neighbours, and goes back when they all do.
func (h *Heap) AllocShared(bytes int) (*Block, error) {
	if bytes < 0 || bytes > chunkSize/4 {
		return h.Alloc(bytes)
	}
	if h.shared == nil || h.shared.blocks == 0 || len(h.shared.unused) < bytes+lineSize {
		m, err := newMapping(chunkSize)
		if err != nil {
			return nil, err
		}
		h.shared = m
	}
	return h.cut(h.shared, bytes), nil
}

func newMapping(bytes int) (*mapping, error) {
	size := bytes + lineSize
	if bytes >= hugePage {
		size += hugePage
	}
	if bytes < 0 || size < 0 {
		return nil, fmt.Errorf("cannot allocate %d bytes", bytes)
	}
	whole, err := reserveLeavingRoom(size)
	if err != nil {
		return nil, fmt.Errorf("%w for %d MiB more: try a smaller model, format or context: %w", backend.ErrOutOfMemory, (bytes+1<<20-1)>>20, err)
	}
	m := &mapping{whole: whole, unused: whole}
	if bytes >= hugePage {
		m.unused = whole[-Address(whole)%hugePage:]
		preferHugePages(m.unused[:bytes/hugePage*hugePage])
	}
	return m, nil
}

// reserveLeavingRoom fails before the process's limit is reached, since Go's own heap cannot survive that.
func reserveLeavingRoom(bytes int) ([]byte, error) {
	const room = 8 << 20
	probe, err := reserve(room)
	if err != nil {
		return nil, err
	}
	defer release(probe)
	return reserve(bytes)
}

func (h *Heap) cut(m *mapping, bytes int) *Block {
	b := &Block{Data: m.unused[:bytes:bytes], heap: h, mapping: m}
	m.unused = m.unused[(bytes+lineSize-1)/lineSize*lineSize:]
	m.blocks++
	if h.blocks == nil {
		h.blocks = map[*Block]struct{}{}
	}
	h.blocks[b] = struct{}{}
	return b
}

// Close frees every block.
func (h *Heap) Close() {
	for b := range h.blocks {
		b.Free()
	}
}

// Bytes is the block's size.
func (b *Block) Bytes() int { return len(b.Data) }

// Free does nothing the second time.
func (b *Block) Free() {
	if b.mapping == nil {
		return
	}
	b.mapping.blocks--
	if b.mapping.blocks == 0 {
		release(b.mapping.whole)
	}
	delete(b.heap.blocks, b)
	b.Data, b.mapping = nil, nil
}

// A Number is an element that memory can be viewed as.
type Number interface {
	~byte | ~int8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~uint64 | ~float32
}

// As views a slice as one of another element type.
func As[To, From Number](s []From) []To {
	var from From
	var to To
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}

// Address is where a slice starts.
func Address(s []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(s))) }

// Scratch returns n stale elements that start on a cache line, in s if it has room and else on Go's heap.
func Scratch[T Number](s []T, n int) []T {
	if n <= cap(s) {
		return s[:n]
	}
	var element T
	raw := make([]byte, (n+n/2)*int(unsafe.Sizeof(element))+2*lineSize)
	return As[T](raw[-Address(raw)%lineSize : len(raw)-lineSize])[:n]
}
