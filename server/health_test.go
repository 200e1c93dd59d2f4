package server

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/target"
)

// A faultyDevice fails every read while it is broken.
type faultyDevice struct {
	backend.Backend
	broken atomic.Bool
	hung   sync.Mutex // Reads wait while it is held.
}

var errDeviceLost = errors.New("device lost")

func (d *faultyDevice) answer() error {
	d.hung.Lock()
	defer d.hung.Unlock()
	if d.broken.Load() {
		return errDeviceLost
	}
	return nil
}

func (d *faultyDevice) Read(src backend.Tensor) ([]float32, error) {
	if err := d.answer(); err != nil {
		return nil, err
	}
	return d.Backend.Read(src)
}

func (d *faultyDevice) ReadInts(src backend.Tensor) ([]int32, error) {
	if err := d.answer(); err != nil {
		return nil, err
	}
	return d.Backend.ReadInts(src)
}

// startFaulty also returns what OnError is told.
func startFaulty(t *testing.T, options Options) (rig, *faultyDevice, chan error) {
	sound, err := cpu.New(cpu.Options{Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, sound.Close()) })
	device, told := &faultyDevice{Backend: backend.Of(sound)}, make(chan error, 100)
	options.OnError = func(err error) { told <- err }
	return start(t, "llama", specdec.Options{Device: opaque.New[target.Device](backend.NewHandle(device))}, options), device, told
}

// verdict is the status of /health once no trial is running.
func (r rig) verdict(t *testing.T) int {
	require.Eventually(t, func() bool { return !r.health.trying.Load() }, patience, time.Millisecond)
	status, text := r.fetch(t, "/health", nil)
	assert.NotContains(t, text, errDeviceLost.Error())
	return status
}

func TestHealthFollowsADeviceThatFailsAndRecovers(t *testing.T) {
	r, device, told := startFaulty(t, Options{})
	device.broken.Store(true)
	status, _ := r.fetch(t, chatPath, ask("a"))
	require.Equal(t, http.StatusInternalServerError, status)
	for range 3 {
		require.Equal(t, http.StatusServiceUnavailable, r.verdict(t))
	}
	require.Len(t, told, 2, "the request, and the first trial alone")
	assert.ErrorIs(t, <-told, errDeviceLost)
	assert.ErrorContains(t, <-told, "/health answers 503")

	device.broken.Store(false)
	r.verdict(t) // starts a trial, with no help from a client
	assert.Equal(t, http.StatusOK, r.verdict(t))
}

func TestHealthReportsAPassThatHangs(t *testing.T) {
	r, device, _ := startFaulty(t, Options{Stall: 20 * time.Millisecond})
	device.hung.Lock()
	answered := make(chan error)
	go func() {
		_, err := r.try(t.Context(), chatPath, ask("a"))
		answered <- err
	}()
	assert.Eventually(t, func() bool {
		status, text := r.fetch(t, "/health", nil)
		return status == http.StatusServiceUnavailable && strings.Contains(text, "stalled")
	}, patience, time.Millisecond)
	device.hung.Unlock()
	require.NoError(t, <-answered)
	assert.Equal(t, http.StatusOK, r.verdict(t))
}

func TestHealthNoticesADeviceThatFailsWhileIdle(t *testing.T) {
	r, device, _ := startFaulty(t, Options{})
	r.health.quiet = time.Nanosecond
	device.broken.Store(true)
	r.verdict(t) // starts a trial
	assert.Equal(t, http.StatusServiceUnavailable, r.verdict(t))
	r.verdict(t)
}

func TestRequestsThatFailAloneAreReportedAndLeaveHealthAlone(t *testing.T) {
	var options Options
	errGrammar := errors.New("grammar")
	options.Defaults.Sampling.Processor = func(answer []int32, _ []float32) error {
		if len(answer) == 30 {
			return errGrammar
		}
		return nil
	}
	r, _, told := startFaulty(t, options)
	for _, stream := range []bool{false, true} {
		_, err := r.try(t.Context(), chatPath, long(stream))
		require.ErrorContains(t, err, "grammar")
		assert.Equal(t, http.StatusOK, r.verdict(t))
		require.Len(t, told, 1)
		assert.ErrorIs(t, <-told, errGrammar)
	}
	status, _ := r.fetch(t, chatPath, "{")
	assert.Equal(t, http.StatusBadRequest, status)
	assert.Empty(t, told, "a client's mistake is not the server's")
}

func TestAClosedEngineIsUnhealthy(t *testing.T) {
	r, _, told := startFaulty(t, Options{})
	require.NoError(t, r.engine.Close())
	status, _ := r.fetch(t, chatPath, ask("a"))
	assert.Equal(t, http.StatusServiceUnavailable, status)
	assert.Equal(t, http.StatusServiceUnavailable, r.verdict(t))
	assert.Empty(t, told)
}
