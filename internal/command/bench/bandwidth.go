package bench

import (
	"slices"
	"time"

	"github.com/specdec/specdec/internal/backend"
)

const (
	probeLine     = 1 << 20
	maxProbeBytes = 1 << 30 // far more than any cache holds
)

// A streamer is a device that can read every byte of a buffer as fast as its memory allows.
type streamer interface{ Stream(backend.Buffer) }

// readTimer times moving about as many bytes as a pass reads, so that caches help the probe as much as the pass.
// A device that cannot only read makes a copy, and both directions count.
func (b *bench) readTimer(passBytes int) (t timer, bytes int, err error) {
	lines := min(passBytes, maxProbeBytes)/probeLine + 1
	src, err := b.filledBuffer(lines)
	if err != nil {
		return nil, 0, err
	}
	device, streams := b.device.(streamer)
	move, bytes := func() { device.Stream(src) }, src.Bytes()
	if !streams {
		dst, err := b.filledBuffer(lines)
		if err != nil {
			return nil, 0, err
		}
		move, bytes = func() { b.device.CopyBuffer(dst, src) }, 2*bytes
	}
	return func() (time.Duration, error) {
		return b.timed(func() error {
			move()
			return nil
		})
	}, bytes, nil
}

// filledBuffer writes to every page, since all untouched ones may be the same memory.
func (b *bench) filledBuffer(lines int) (backend.Buffer, error) {
	buffer, err := b.device.Alloc(lines * probeLine)
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, buffer.Free)
	ones := slices.Repeat([]float32{1}, probeLine/backend.ElementBytes)
	for line := range lines {
		b.device.Write(backend.Dense(buffer, lines, len(ones)).Slice(line, 1), ones)
	}
	return buffer, nil
}
