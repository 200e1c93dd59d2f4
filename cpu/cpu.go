// Package cpu runs models on the processor, with assembly for AVX-512, AVX2 and NEON over a portable fallback.
package cpu

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/specdec/specdec/cpu/internal/kernel"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/target"
)

const maxThreads = 1024

// Options configure a device. The zero value is the fastest choice for most machines.
type Options struct {
	// Threads defaults to GOMAXPROCS, which follows a container's CPU limit. It never changes a result.
	Threads int
	// ISA is one of ISAs. It defaults to the environment's SPECDEC_ISA, and then to the best.
	ISA string
}

// New opens the processor as a device. Close it to end its threads and free its memory.
func New(o Options) (*target.Device, error) {
	if o.Threads < 0 || o.Threads > maxThreads {
		return nil, fmt.Errorf("%d threads: give 1 to %d, or 0 for one on each CPU", o.Threads, maxThreads)
	}
	names := ISAs()
	name := cmp.Or(o.ISA, os.Getenv("SPECDEC_ISA"), names[0])
	i := slices.Index(names, strings.ToLower(name))
	if i < 0 {
		return nil, fmt.Errorf("instruction set %q is not available here: set SPECDEC_ISA or Options.ISA to one of %s",
			name, strings.Join(names, ", "))
	}
	d := newDevice(kernel.Sets()[i], cmp.Or(o.Threads, runtime.GOMAXPROCS(0)))
	return opaque.New[target.Device](backend.NewHandle(d)), nil
}

// ISAs names the instruction sets that this processor can run, best first. The last is "portable".
func ISAs() []string {
	var names []string
	for _, set := range kernel.Sets() {
		names = append(names, set.Name)
	}
	return names
}
