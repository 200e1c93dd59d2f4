package backend

import "errors"

// ErrOutOfMemory is inside every error of a device that could not get memory.
var ErrOutOfMemory = errors.New("out of memory")

// A Finite device knows how much more it can allocate.
type Finite interface {
	// Available is that many bytes, if the system tells.
	Available() (bytes int, known bool)
}

// Available is what a device can still allocate, if that is known.
func Available(device Backend) (bytes int, known bool) {
	if finite, ok := device.(Finite); ok {
		return finite.Available()
	}
	return 0, false
}
