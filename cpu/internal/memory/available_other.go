//go:build !linux

package memory

import "github.com/KimMachineGun/automemlimit/memlimit"

// Available is about how much more memory the process can take. This system is asked only for the machine's total,
// since it makes room by compressing or paging out what other programs hold.
func (h *Heap) Available() (bytes int, known bool) {
	total, err := memlimit.FromSystem()
	left := int(total)
	for block := range h.blocks {
		left -= block.Bytes()
	}
	return max(left, 0), err == nil
}
