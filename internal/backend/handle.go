package backend

import (
	"sync"

	"github.com/specdec/specdec/internal/opaque"
)

// A Handle is what a target.Device holds.
type Handle struct {
	Backend Backend
	// Turn is held by whichever of the device's models is using it.
	Turn *sync.Mutex
}

// NewHandle returns a handle with a turn of its own.
func NewHandle(b Backend) Handle { return Handle{b, new(sync.Mutex)} }

// Of returns the Backend of a target.Device.
func Of(device opaque.Holder[Handle]) Backend { return opaque.Open(device).Backend }
