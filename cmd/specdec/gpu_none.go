//go:build nogpu

package main

import (
	"errors"

	"github.com/specdec/specdec/target"
)

// gpus leaves out the drivers, whose loading needs the system's dynamic linker.
func gpus(modelFlags) devices {
	absent := errors.New("this command was built with -tags nogpu")
	open := func() (*target.Device, error) { return nil, absent }
	return devices{{Name: "cuda", Open: open, Absent: absent}, {Name: "metal", Open: open, Absent: absent}}
}
