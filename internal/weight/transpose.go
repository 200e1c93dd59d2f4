package weight

import (
	"fmt"
	"slices"
	"sync"
)

// A Transposer swaps the axes of matrices. Each new row is spread over all of a stored matrix, so that is read whole.
// It holds the latest few, by name, which is enough because devices pack a matrix or two at a time.
type Transposer struct {
	mutex  sync.Mutex
	latest []heldTranspose // oldest first
	bytes  int
}

// Transpose takes a matrix whose numbers have two or four bytes.
func (h *Transposer) Transpose(source Tensor) Tensor {
	size := source.Encoding.Bytes(source.Rows())
	return Computed(source.Name, source.Encoding, []int{source.Cols(), source.Rows()}, func(dst []byte, first int) error {
		whole, err := h.get(source)()
		if err == nil {
			copy(dst, whole[first*size:])
		}
		return err
	})
}

type heldTranspose struct {
	name  string
	bytes int
	read  func() ([]byte, error)
}

const (
	heldBytes = 32 << 20
	leastHeld = 6 // the levels, scales and zeros of a gate and an up projection
)

func (h *Transposer) get(source Tensor) func() ([]byte, error) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, held := range slices.Backward(h.latest) {
		if held.name == source.Name {
			return held.read
		}
	}
	added := heldTranspose{source.Name, source.Rows() * source.RowBytes(), sync.OnceValues(func() ([]byte, error) { return swapAxes(source) })}
	h.latest, h.bytes = append(h.latest, added), h.bytes+added.bytes
	for h.bytes > heldBytes && len(h.latest) > leastHeld {
		h.bytes -= h.latest[0].bytes
		h.latest = slices.Delete(h.latest, 0, 1)
	}
	return added.read
}

// swapAxes reads a few rows at a time, which then fill a cache line of each new row.
func swapAxes(t Tensor) ([]byte, error) {
	const step = 16
	rows, rowBytes, size := t.Rows(), t.RowBytes(), t.Encoding.Bytes(1)
	if size != 2 && size != 4 {
		return nil, fmt.Errorf("tensor %s is in %v, which cannot be transposed", t.Name, t.Encoding)
	}
	swapped, stored := make([]byte, rows*rowBytes), make([]byte, min(step, rows)*rowBytes)
	for first := 0; first < rows; first += step {
		n := min(step, rows-first)
		if err := t.ReadRows(stored[:n*rowBytes], first); err != nil {
			return nil, err
		}
		for col := range t.Cols() {
			to, from := swapped[(col*rows+first)*size:], stored[col*size:]
			for row := range n {
				if size == 4 {
					*(*[4]byte)(to[4*row:]) = [4]byte(from[row*rowBytes:])
				} else {
					*(*[2]byte)(to[2*row:]) = [2]byte(from[row*rowBytes:])
				}
			}
		}
	}
	return swapped, nil
}
