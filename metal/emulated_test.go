//go:build linux && amd64

package metal

import (
	"log"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/cpu"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/backendtest"
	"github.com/specdec/specdec/internal/backend/modeltest"
	"github.com/specdec/specdec/metal/internal/emulator"
)

// compiled is where all tests keep their compiled kernels.
var compiled string

func TestMain(m *testing.M) {
	var err error
	if compiled, err = os.MkdirTemp("", "metal"); err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(compiled)
	m.Run()
}

func needClang(tb testing.TB) {
	if _, err := exec.LookPath(emulator.Clang); err != nil || !cpu.X86.HasFMA {
		require.Empty(tb, os.Getenv("CI"), "CI must run the emulator")
		tb.Skip("the emulator needs clang++ and a processor with FMA")
	}
}

// emulate returns a Mac that must end the test with no fault and no leak.
func emulate(tb testing.TB, mac emulator.Mac) *emulator.Emulator {
	needClang(tb)
	e := emulator.New(compiled, mac)
	tb.Cleanup(func() { assert.NoError(tb, e.Check()) })
	return e
}

func openOn(tb testing.TB, e *emulator.Emulator, source string) *device {
	d, err := open(e.Lookup, source)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, d.Close()) })
	return d
}

func openEmulated(tb testing.TB) backend.Backend {
	return openOn(tb, emulate(tb, emulator.Mac{}), kernelSource())
}

// sizes leaves out the large checks, which take minutes, unless they are asked for.
func sizes() []backendtest.Option {
	if os.Getenv("SPECDEC_METAL_LARGE") != "" {
		return nil
	}
	return []backendtest.Option{backendtest.Small()}
}

func TestConformance(t *testing.T) { backendtest.Run(t, openEmulated, sizes()...) }

func TestStoredEncodings(t *testing.T) { backendtest.CheckEncodings(t, openEmulated(t), 1e-5) }

func TestScatteredColumns(t *testing.T) { backendtest.CheckScattered(t, openEmulated(t), 1e-5) }

func TestMixedGate(t *testing.T) { backendtest.CheckMixedGate(t, openEmulated(t), 5e-3) }

func TestKeysAndValuesSaturate(t *testing.T) { backendtest.CheckSaturation(t, openEmulated(t)) }

func TestModels(t *testing.T) { modeltest.Run(t, openEmulated, sizes()...) }

func TestAddressSpaces(t *testing.T) {
	needClang(t)
	require.NoError(t, emulator.CheckAddressSpaces(kernelSource()))
}
