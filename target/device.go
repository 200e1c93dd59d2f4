package target

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
)

// A Device is where built-in models and drafters run; see cpu.New. It serves one goroutine at a time.
type Device struct{ handle }

type handle = opaque.Box[backend.Handle]

// Name describes the device and what decides its rounding. Devices of one name give the same bits.
func (d *Device) Name() string { return backend.Of(d).Name() }

// Close frees everything on the device. Close what runs on it first.
func (d *Device) Close() error { return backend.Of(d).Close() }
