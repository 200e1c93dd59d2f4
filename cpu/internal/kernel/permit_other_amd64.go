//go:build !purego && !linux

package kernel

func tilesPermitted() bool { return false }
