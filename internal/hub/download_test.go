package hub

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADownloadSurvivesABadNetwork(t *testing.T) {
	for name, test := range map[string]struct {
		first  http.HandlerFunc
		ranges []string
	}{
		"cut":         {func(w http.ResponseWriter, _ *http.Request) { sendPart(w, 1000) }, []string{"", "bytes=1000-"}},
		"stalled":     {func(w http.ResponseWriter, r *http.Request) { sendPart(w, 7); <-r.Context().Done() }, []string{"", "bytes=7-"}},
		"unavailable": {func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }, []string{"", ""}},
		"corrupted":   {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "x"+weights()[1:]) }, []string{"", ""}},
		"too long":    {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, weights()+"x") }, []string{"", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			if name == "stalled" {
				t.Setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
			}
			m.sabotage = func(n int, w http.ResponseWriter, r *http.Request) bool {
				if n == 1 {
					test.first(w, r)
				}
				return n == 1
			}
			requireWeights(t, mustResolve(t, model))
			assert.Equal(t, test.ranges, m.downloads)
		})
	}
}

func TestAnInterruptedDownloadResumesInTheNextRun(t *testing.T) {
	for name, ignoresRanges := range map[string]bool{"ranges": false, "no ranges": true} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			m.sabotage = func(n int, w http.ResponseWriter, r *http.Request) bool {
				if n == 1 {
					sendPart(w, 500)
					<-r.Context().Done()
				} else if ignoresRanges {
					r.Header.Del("Range")
				}
				return n == 1
			}
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			_, err := Resolve(ctx, model, func(file string, done, _ int64) {
				if file == weightsFile && done == 500 {
					interrupt()
				}
			})
			require.ErrorIs(t, err, context.Canceled)
			assert.NoFileExists(t, m.path("refs", "main"))
			requireWeights(t, mustResolve(t, model))
			assert.Equal(t, []string{"", "bytes=500-"}, m.downloads)
		})
	}
}

func TestAHugeFileComesInRanges(t *testing.T) {
	for name, test := range map[string]struct {
		storage func(http.ResponseWriter, *http.Request) bool
		ranges  []string
		fault   string
	}{
		"ranges": {ranges: []string{"bytes=0-399999", "bytes=400000-799999", "bytes=800000-999999"}},
		"a mirror without ranges": {
			storage: func(_ http.ResponseWriter, r *http.Request) bool { r.Header.Del("Range"); return false },
			ranges:  []string{"bytes=0-399999"},
		},
		"refused": {
			storage: func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(http.StatusBadRequest); return true },
			ranges:  []string{"bytes=0-399999"}, fault: "with: hf download org/model model.safetensors",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMock(t)
			m.sabotage = func(_ int, w http.ResponseWriter, r *http.Request) bool {
				return test.storage != nil && test.storage(w, r)
			}
			settings, err := readSettings()
			require.NoError(t, err)
			settings.largestWhole, settings.rangeBytes = 500_000, 400_000
			named, err := parseName(model)
			require.NoError(t, err)
			if snapshot, err := newFetcher(named, settings, Options{}).resolve(t.Context()); test.fault != "" {
				require.ErrorContains(t, err, test.fault)
			} else {
				require.NoError(t, err)
				requireWeights(t, snapshot)
			}
			assert.Equal(t, test.ranges, m.downloads)
		})
	}
}

func TestAFileThatNeverMatchesItsHashStaysOutOfTheCache(t *testing.T) {
	m := newMock(t)
	m.sabotage = func(_ int, w http.ResponseWriter, _ *http.Request) bool {
		fmt.Fprint(w, strings.Repeat("x", len(weights())))
		return true
	}
	_, err := Resolve(t.Context(), model, nil)
	require.ErrorContains(t, err, "model.safetensors: the download does not match its hash")
	assert.NoFileExists(t, m.path("blobs", digest(weights())))
	assert.NoFileExists(t, m.path("snapshots", mainCommit, weightsFile))
}

func TestSeveralProcessesDownloadOnce(t *testing.T) {
	const childMark = "SPECDEC_TEST_HUB_CHILD"
	if os.Getenv(childMark) != "" {
		requireWeights(t, mustResolve(t, model))
		return
	}
	m := newMock(t)
	m.mutex.Lock() // the race detector cannot see an order through other processes
	m.sabotage = func(int, http.ResponseWriter, *http.Request) bool {
		time.Sleep(300 * time.Millisecond) // lets the others reach the lock
		return false
	}
	m.mutex.Unlock()
	t.Setenv(childMark, "1")
	var children []*exec.Cmd
	for range 4 {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Stdout = new(strings.Builder)
		require.NoError(t, child.Start())
		children = append(children, child)
	}
	for _, child := range children {
		err := child.Wait()
		assert.NoError(t, err, "%s", child.Stdout)
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	assert.Len(t, m.downloads, 1)
}
