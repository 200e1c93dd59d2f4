package metal

import "github.com/specdec/specdec/internal/backend"

// An arena hands out parts of one buffer, and moves to a larger one when that is full.
// Parts of the old buffer last until the queue has run.
type arena struct {
	buffer *buffer
	used   int
}

// take returns nothing after a failure.
func (d *device) take(a *arena, bytes int) ([]byte, address) {
	bytes = roundUp(bytes, vectorBytes)
	if a.buffer == nil || a.used+bytes > a.buffer.bytes {
		larger, err := d.alloc((a.used + bytes) * 3 / 2)
		d.fail(err)
		if err != nil {
			return nil, 0
		}
		if a.buffer != nil {
			a.buffer.Free()
		}
		a.buffer, a.used = larger, 0
	}
	base := d.use(a.buffer, 0)
	if base == 0 {
		return nil, 0
	}
	a.used += bytes
	return a.buffer.Data[a.used-bytes : a.used], base + address(a.used-bytes)
}

// upload copies values to where they last until the queue has run.
func upload[T any](d *device, values []T) address {
	data, at := d.take(&d.uploads, len(bytesOf(values)))
	copy(data, bytesOf(values))
	return at
}

// temporary returns stale elements that last until the next resetScratch. Dispatches run in turn, so each
// operation can use the same memory.
func (d *device) temporary(elements int) address {
	_, at := d.take(&d.scratch, elements*backend.ElementBytes)
	return at
}

func (d *device) resetScratch() { d.scratch.used = 0 }
