package cuda

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
)

func TestOpenSaysWhatIsMissing(t *testing.T) {
	_, err := open("libnothing.so.1", 0, false)
	require.ErrorContains(t, err, "no NVIDIA driver of version 550 or newer")
	require.ErrorIs(t, err, ErrNoDevice)

	e := newEmulator(t)
	_, err = open(e.library, 1, false)
	require.ErrorContains(t, err, "there is no GPU 1")
	e.failNext("cuInit")
	_, err = open(e.library, 0, false)
	require.ErrorContains(t, err, "no usable GPU")
}

// exercise makes every kind of driver call.
func exercise(d *device) error {
	x, err := backend.Upload(d, []float32{1, 2, 3, 4}, 2)
	if err != nil {
		return err
	}
	for range patience + 2 {
		for range shortestGraph {
			d.Gate(x, x)
		}
		if _, err := d.Read(x); err != nil {
			return err
		}
	}
	d.CopyBuffer(x.Buffer, x.Buffer)
	wait, err := d.Fetch(x)
	if err == nil {
		_, err = wait(nil)
	}
	return err
}

func TestEveryDriverFailureIsReportedAndLeaksNothing(t *testing.T) {
	e := newEmulator(t)
	for _, function := range []string{
		"cuDriverGetVersion", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetName", "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain",
		"cuCtxPushCurrent_v2", "cuStreamCreate", "cuMemPoolCreate", "cuMemPoolSetAttribute", "cuModuleLoadData", "cuModuleGetFunction",
		"cuFuncSetAttribute", "cuMemAllocFromPoolAsync", "cuMemsetD8Async", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2",
		"cuMemcpyDtoDAsync_v2", "cuLaunchKernelEx", "cuStreamSynchronize", "cuStreamBeginCapture_v2", "cuGraphInstantiateWithFlags",
		"cuGraphLaunch", "cuEventCreate", "cuMemAllocHost_v2", "cuEventRecord", "cuEventSynchronize",
	} {
		before := e.count("Handles")
		e.failNext(function)
		d, err := open(e.library, 0, false)
		if err == nil {
			err = exercise(d)
			require.NoError(t, exercise(d), "after a failure of %s", function)
			require.NoError(t, d.Close())
		}
		require.ErrorContains(t, err, function+": refused by the emulator")
		assert.Equal(t, before, e.count("Handles"), "after a failure of %s", function)
	}
}

func TestRunningOutOfMemoryIsAnErrorThatPasses(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) {
		d := r.open(t)
		_, err := d.Alloc(1 << 40)
		require.ErrorContains(t, err, "1048576 MiB more are needed")
		require.ErrorIs(t, err, backend.ErrOutOfMemory)

		d.reserve(&d.scratch.sums, 1<<40)
		require.ErrorIs(t, d.Sync(), backend.ErrOutOfMemory)
		require.NoError(t, exercise(d))
	})
}

func TestAGraphForWhichThereIsNoMemoryIsDoneWithout(t *testing.T) {
	e := newEmulator(t)
	d := e.open(t)
	e.refuseNext("cuGraphInstantiateWithFlags", 2)
	require.NoError(t, exercise(d))
	e.refuseNext("cuMemAllocHost_v2", 2)
	_, err := d.Fetch(upload(t, d, make([]float32, 1<<16), 1))
	require.ErrorIs(t, err, backend.ErrOutOfMemory)
}

func TestFreedMemoryIsAvailableAgain(t *testing.T) {
	const size, slack = 128 << 20, 8 << 20
	onEachRig(t, func(t *testing.T, r rig) {
		d := r.open(t)
		b, err := d.Alloc(size)
		require.NoError(t, err)
		during, known := d.Available()
		require.True(t, known)
		b.Free()
		require.NoError(t, d.Sync())
		after, _ := d.Available()
		assert.InDelta(t, size, after-during, slack)
	})
}

func TestAClosedDeviceRefuses(t *testing.T) {
	d := newEmulator(t).open(t)
	x := upload(t, d, []float32{1}, 1)
	wait, err := d.Fetch(x)
	require.NoError(t, err)
	require.NoError(t, d.Close())

	_, err = wait(nil)
	require.ErrorIs(t, err, errClosed)
	require.ErrorIs(t, exercise(d), errClosed)
	d.Gate(x, x)
	_, err = d.Read(x)
	require.ErrorIs(t, err, errClosed)
}

func TestOldGraphsAreDropped(t *testing.T) {
	e := newEmulator(t)
	d := e.open(t)
	x := upload(t, d, make([]float32, 2*maxGraphs), 1)
	before, replays := e.count("Handles"), e.count("Replays")
	for row := range x.Rows {
		for range patience + 1 {
			for range shortestGraph {
				d.Gate(x.Slice(row, 1), x.Slice(0, 1))
			}
			require.NoError(t, d.Sync())
		}
	}
	assert.Equal(t, x.Rows, e.count("Replays")-replays)
	assert.Equal(t, maxGraphs, e.count("Handles")-before)
}

func TestSeriesThatComeOnceDisplaceNoGraph(t *testing.T) {
	e := newEmulator(t)
	d := e.open(t)
	x := upload(t, d, make([]float32, 2*maxGraphs), 1)
	series := func(row int) {
		for range shortestGraph {
			d.Gate(x.Slice(row, 1), x.Slice(0, 1))
		}
		require.NoError(t, d.Sync())
	}
	for range patience + 1 {
		series(0)
	}
	for row := range x.Rows {
		series(row)
	}
	replays := e.count("Replays")
	series(0)
	assert.Equal(t, replays+1, e.count("Replays"))
	assert.False(t, d.Warming(), "they are no passes")
}

func TestADeviceIsWarmingUntilAPassHasItsGraph(t *testing.T) {
	l := newLayer(t, newEmulator(t).open(t), backend.BF16, 64, 1, 1, 32)
	x, out := upload(t, l.device, make([]float32, 64), 64), upload(t, l.device, make([]float32, 64), 64)
	for run := range passPatience + 3 {
		for range passProducts {
			l.Linear(backend.Linear{Out: out, In: x, Weights: l.down})
		}
		require.NoError(t, l.Sync())
		assert.Equal(t, run <= passPatience, l.Warming(), "run %d", run)
	}
}
