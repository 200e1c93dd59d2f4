//go:build linux && amd64

package metal

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/conformance"
	"github.com/specdec/specdec/metal/internal/emulator"
)

// plant changes one place in the source.
func plant(t *testing.T, source, right, wrong string) string {
	require.Equal(t, 1, strings.Count(source, right), right)
	return strings.Replace(source, right, wrong, 1)
}

// fewKernels is the start of the source, up to the products in float32, which compiles quickly.
func fewKernels(t *testing.T) string {
	source, _, found := strings.Cut(kernelSource(), "MATRIX_KERNELS(16)")
	require.True(t, found)
	return source
}

func runCheck(t *testing.T, d *device, name string) error {
	checks := conformance.Checks(conformance.Options{})
	i := slices.IndexFunc(checks, func(c conformance.Check) bool { return c.Name == name })
	require.GreaterOrEqual(t, i, 0, name)
	_, err := checks[i].Run(d)
	return err
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	const barrier = "threadgroup_barrier(mem_flags::mem_threadgroup);  // "
	type fault struct{ right, wrong, check, report string }
	// The faults of one round are in different kernels, so they share a compilation.
	for _, round := range [][]fault{{
		{barrier + "every sum is there", "", "norm/1100-of-1100", "a barrier is missing"},
		{barrier + "the last slab is read", "{}", "linear/f32/1312x[10]", "a barrier is missing"},
		{"if (at.index < a.count) a.out", "if (at.index <= a.count) a.out", "memory/order", "out of bounds"},
	}, {
		{"  squares = simd_sum(squares);", "  squares = at.lane < 16 ? simd_sum(squares) :\n simd_sum(0.0f);", "norm/70-of-70", "diverge"},
		{"<threadgroup float4*>(tile)", "<threadgroup float4*>(tile + 1)", "linear/f32/128x[64]", "misaligned"},
		{"row_of(a.x, at.item)[at.index] *=", "row_of(a.x, 0)[at.index] *=", "gate/77-by-1", "a race with another threadgroup"},
	}} {
		source := fewKernels(t)
		for _, f := range round {
			source = plant(t, source, f.right, f.wrong)
		}
		t.Run(round[0].report, func(t *testing.T) {
			d := openOn(t, emulate(t, emulator.Mac{}), source)
			for _, f := range round {
				assert.ErrorContains(t, runCheck(t, d, f.check), f.report, f.right)
			}
			assert.NoError(t, runCheck(t, d, "gather"), "the device goes on after a failure")
		})
	}
}

func TestABufferThatIsNotResidentIsCaught(t *testing.T) {
	d := openEmulated(t).(*device)
	out, err := backend.Upload(d, []float32{1}, 1)
	require.NoError(t, err)
	in, err := d.alloc(4)
	require.NoError(t, err)
	d.copyRows(out, denseView(address(in.Address), 1), 1, 0)
	assert.ErrorContains(t, d.Sync(), "not resident")
}

func TestWrongAddressSpacesAreCaught(t *testing.T) {
	needClang(t)
	for _, f := range [][3]string{
		{"inline device float* row_of(", "inline thread float* row_of(", "cannot initialize"},
		{"<threadgroup float4*>(tile)", "<device float4*>(tile)", "error"},
		{"thread Softmax<LANE_VECTORS>& s", "Softmax<LANE_VECTORS>& s", "names no address space"},
	} {
		assert.ErrorContains(t, emulator.CheckAddressSpaces(plant(t, kernelSource(), f[0], f[1])), f[2], f[1])
	}
}

func TestACompilerErrorNamesItsLine(t *testing.T) {
	_, err := open(emulate(t, emulator.Mac{}).Lookup, plant(t, fewKernels(t), "1.0f / (1.0f + exp(-x))", "1.0 / (1.0 + exp(-x))"))
	assert.Regexp(t, `(?s)compiling the kernels.*common\.metal:\d+`, err)
	assert.False(t, errors.Is(err, ErrNoDevice))
}
