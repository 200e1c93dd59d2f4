package cache

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/paging"
)

// fixed is convolution or recurrent state, which cannot truncate. A pass advances it over the certain rows,
// so that it is the round's checkpoint, and puts the guesses on a tape.
type fixed struct {
	device  backend.Backend
	layout  backend.Recurrence
	buffers [2]backend.Buffer
}

const checkpoint, tape = 0, 1

func (f *fixed) Prepare(_ int, step Step) error {
	if err := f.reserve(checkpoint, f.layout.StateBytes()); err != nil {
		return err
	}
	return f.reserve(tape, f.layout.TapeBytes(len(step.Tokens)-step.Certain))
}

func (f *fixed) reserve(which, bytes int) error {
	old := f.buffers[which]
	if bytes == 0 || old != nil && old.Bytes() >= bytes {
		return nil
	}
	if old != nil {
		old.Free() // Only a tape grows, and it is empty between steps.
	}
	buffer, err := paging.Alloc(f.device, bytes)
	f.buffers[which] = buffer
	return err
}

func (f *fixed) Replay(guesses []int) {
	if len(guesses) > 0 {
		f.device.Replay(f.layout, f.buffers[checkpoint], f.buffers[tape], guesses)
	}
}

func (f *fixed) Reset() {
	if f.buffers[checkpoint] != nil {
		f.device.Zero(f.buffers[checkpoint])
	}
}

func (f *fixed) Close() {
	for _, buffer := range f.buffers {
		if buffer != nil {
			buffer.Free()
		}
	}
	clear(f.buffers[:])
}

func (f *fixed) memory() []backend.Buffer { return f.buffers[:] }

func (f *fixed) footprint() Footprint {
	return Footprint{FixedBytes: f.layout.StateBytes(), GuessBytes: f.layout.TapeBytes(1)}
}

func (f *fixed) reaches(n, length int) bool { return n == length }

func (f *fixed) fork(int) (handler, error) {
	fork := &fixed{device: f.device, layout: f.layout}
	if err := fork.reserve(checkpoint, f.layout.StateBytes()); err != nil {
		return nil, err
	}
	f.device.CopyBuffer(fork.buffers[checkpoint], f.buffers[checkpoint])
	return fork, nil
}

// pinned is keys and values that a config declares fixed. It hides their Truncate, so rejection resets.
type pinned struct{ handler }

func (p pinned) reaches(n, length int) bool { return n == length }

func (p pinned) fork(n int) (handler, error) {
	fork, err := p.handler.fork(n)
	return pinned{fork}, err
}
