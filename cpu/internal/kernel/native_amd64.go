//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

// Every processor with AVX2 and FMA also has F16C, which package cpu does not report.
func native() (sets []*Set) {
	avx2 := cpu.X86.HasAVX2 && cpu.X86.HasFMA
	avx512 := avx2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL
	amx := cpu.X86.HasAMXTile && cpu.X86.HasAMXInt8 && cpu.X86.HasAMXBF16
	if avx512 && cpu.X86.HasAVX512VNNI && amx && tilesPermitted() {
		sets = append(sets, newAMX())
	}
	if avx512 && cpu.X86.HasAVX512VNNI {
		sets = append(sets, newAVX512VNNI())
	}
	if avx512 {
		sets = append(sets, newAVX512())
	}
	if avx2 && cpu.X86.HasAVXVNNI {
		sets = append(sets, newAVXVNNI())
	}
	if avx2 {
		sets = append(sets, newAVX2())
	}
	return sets
}
