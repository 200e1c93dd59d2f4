package paging

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/internal/backend"
)

// ErrNoRoom is inside the error of a state that could not grow. Every state is then as good as it was.
var ErrNoRoom = errors.New("a state could not grow")

// Alloc returns a zeroed buffer for a state.
func Alloc(device backend.Memory, bytes int) (backend.Buffer, error) {
	buffer, err := device.Alloc(bytes)
	if errors.Is(err, backend.ErrOutOfMemory) {
		return nil, fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	return buffer, err
}

// A Pool is a Store of device buffers of one size. It keeps a few that are freed, with their stale contents.
type Pool struct {
	Device backend.Backend
	Bytes  int
	Spares int // the most that it keeps

	free []backend.Buffer
}

// New implements Store.
func (p *Pool) New() (backend.Buffer, error) {
	if len(p.free) == 0 {
		return Alloc(p.Device, p.Bytes)
	}
	buffer := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return buffer, nil
}

// Clone copies the whole buffer, since only its device knows where the slots lie.
func (p *Pool) Clone(from backend.Buffer, _ int) (backend.Buffer, error) {
	to, err := p.New()
	if err == nil {
		p.Device.CopyBuffer(to, from)
	}
	return to, err
}

// Free takes back a buffer, which may be nil.
func (p *Pool) Free(buffer backend.Buffer) {
	switch {
	case buffer == nil:
	case len(p.free) < p.Spares:
		p.free = append(p.free, buffer)
	default:
		buffer.Free()
	}
}

// Close frees the spares, and keeps none from then on.
func (p *Pool) Close() {
	for _, buffer := range p.free {
		buffer.Free()
	}
	p.free, p.Spares = nil, 0
}
