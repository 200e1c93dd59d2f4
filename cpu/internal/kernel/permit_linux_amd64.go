//go:build !purego

package kernel

import (
	"sync"
	"syscall"
)

// tilesPermitted asks Linux to let every thread of the process use AMX's registers. Kernels before 5.16 refuse, as do some sandboxes.
var tilesPermitted = sync.OnceValue(func() bool {
	const requestPermission, tileData = 0x1023, 18
	_, _, errno := syscall.Syscall(syscall.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
})
