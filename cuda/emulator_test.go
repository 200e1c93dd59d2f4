package cuda

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"

	"github.com/specdec/specdec/cuda/internal/driver"
	"github.com/specdec/specdec/cuda/internal/kernels/source"
	"github.com/specdec/specdec/cuda/internal/native"
)

// An emulator is a stand-in for the driver's library, which runs the kernels' source on the CPU.
type emulator struct {
	library  string
	controls map[string]uintptr
}

// newEmulator builds the library once for each version of its source.
func newEmulator(tb testing.TB) emulator {
	tb.Helper()
	if runtime.GOOS != "linux" || !cpu.X86.HasAVX2 {
		tb.Skip("the emulator needs Linux and AVX2")
	}
	if _, err := exec.LookPath("g++"); err != nil && os.Getenv("CI") == "" {
		tb.Skip("the emulator needs g++ 12 or newer")
	}
	const fibers = "../internal/gpu/testdata"
	text := []byte(source.Digest())
	for _, name := range []string{"testdata/emulator/driver.cpp", "testdata/emulator/hardware.cuh", fibers + "/fibers.h"} {
		file, err := os.ReadFile(name)
		require.NoError(tb, err)
		text = append(text, file...)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = tb.TempDir()
	}
	e := emulator{library: filepath.Join(cache, "specdec-tests", fmt.Sprintf("cuda-%.8x.so", sha256.Sum256(text)))}
	if _, err := os.Stat(e.library); err != nil {
		require.NoError(tb, os.MkdirAll(filepath.Dir(e.library), 0o700))
		partial := fmt.Sprint(e.library, ".", os.Getpid())
		output, err := exec.Command("g++", "-std=c++17", "-O2", "-march=haswell", "-ffp-contract=off", "-fno-strict-aliasing",
			"-shared", "-fPIC", "-fvisibility=hidden", "-Itestdata/emulator", "-I"+fibers, "-Iinternal/kernels/source",
			"testdata/emulator/driver.cpp", "-o", partial).CombinedOutput()
		require.NoError(tb, err, "%s", output)
		require.NoError(tb, os.Rename(partial, e.library))
	}
	e.controls, err = native.Load(e.library, "emulatorFail", "emulatorShared", "emulatorHandles", "emulatorReplays", "emulatorDownloaded")
	require.NoError(tb, err)
	return e
}

// failNext makes the next call of a driver function fail.
func (e emulator) failNext(function string) { e.refuseNext(function, 719) }

func (e emulator) refuseNext(function string, status uintptr) {
	native.Call(e.controls["emulatorFail"], uintptr(unsafe.Pointer(&append([]byte(function), 0)[0])), status)
}

// openLarge gives blocks as much shared memory as Hopper does.
func (e emulator) openLarge(tb testing.TB) *device {
	defer native.Call(e.controls["emulatorShared"], uintptr(native.Call(e.controls["emulatorShared"], 227<<10)))
	return e.open(tb)
}

func (e emulator) count(what string) int { return int(native.Call(e.controls["emulator"+what])) }

func (e emulator) open(tb testing.TB) *device {
	tb.Helper()
	d, err := open(e.library, 0, false)
	require.NoError(tb, err)
	d.workspaceStep = 64 << 10 // so that workspaces grow, and end near their guard pages
	tb.Cleanup(func() { require.NoError(tb, d.Close()) })
	return d
}

func openCard(tb testing.TB, portable bool) *device {
	tb.Helper()
	stream, err := driver.Open(driver.Library, 0)
	if err != nil {
		tb.Skipf("needs an NVIDIA GPU: %v", err)
	}
	defer stream.Close() // after the device has taken its own hold on the context
	d, err := open(driver.Library, 0, portable)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, d.Close()) })
	return d
}

// A rig is one way to run the kernels.
type rig struct {
	open     func(testing.TB) *device
	emulated bool
}

// onEachRig runs a test in the emulator and, if there is a card, with its own kernels and with the portable ones.
func onEachRig(t *testing.T, test func(*testing.T, rig)) {
	t.Run("emulator", func(t *testing.T) { test(t, rig{newEmulator(t).open, true}) })
	for name, portable := range map[string]bool{"card": false, "portable": true} {
		t.Run(name, func(t *testing.T) {
			openCard(t, portable)
			test(t, rig{open: func(tb testing.TB) *device { return openCard(tb, portable) }})
		})
	}
}
