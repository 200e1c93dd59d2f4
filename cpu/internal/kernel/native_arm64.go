//go:build !purego

package kernel

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

// Every Mac with an arm64 processor has the dot-product instructions. Macs keep to those until i8mm has been timed on one.
func native() (sets []*Set) {
	if cpu.ARM64.HasASIMDDP && cpu.ARM64.HasI8MM && runtime.GOOS != "darwin" {
		sets = append(sets, newI8MM())
	}
	if cpu.ARM64.HasASIMDDP || runtime.GOOS == "darwin" {
		sets = append(sets, newNEON())
	}
	return sets
}
