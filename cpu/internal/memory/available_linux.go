package memory

import (
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"golang.org/x/sys/unix"
)

// Available is how much more memory the process can take: the least that the machine, its cgroup and its own limits leave.
func (h *Heap) Available() (bytes int, known bool) {
	left, known := size("/proc/meminfo", "MemAvailable")
	within := func(limit uint64, use string) {
		used, _ := size("/proc/self/status", use)
		left = min(left, int(min(limit, math.MaxInt))-used)
	}
	if limit, err := memlimit.FromCgroup(); err == nil {
		within(limit, "RssAnon") // The cgroup drops cached files before it runs out.
	}
	for resource, use := range map[int]string{unix.RLIMIT_DATA: "VmData", unix.RLIMIT_AS: "VmSize"} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil {
			within(limit.Cur, use)
		}
	}
	return max(left, 0), known
}

// size reads a line such as "VmData:   1024 kB".
func size(file, name string) (bytes int, found bool) {
	text, _ := os.ReadFile(file) // Without the file, the line is not found.
	_, line, _ := strings.Cut(string(text), "\n"+name+":")
	_, err := fmt.Sscan(line, &bytes)
	return bytes << 10, err == nil
}
