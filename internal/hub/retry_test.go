package hub

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABusyHubIsWaitedFor(t *testing.T) {
	newMock(t)
	settings, err := readSettings()
	require.NoError(t, err)
	for name, test := range map[string]struct {
		status        int
		header, value string
		waited        time.Duration
	}{
		"seconds":        {429, "Retry-After", "3", 5 * 4 * time.Second},
		"a date":         {503, "Retry-After", "Sat, 01 Jan 2000 00:01:00 GMT", 65 * time.Second}, // synctest begins at that midnight.
		"a spent limit":  {429, "RateLimit", `"resolvers";r=0;t=55`, 5 * 56 * time.Second},
		"a limit to use": {429, "RateLimit", `"resolvers";r=10;t=55`, (1 + 2 + 4 + 8 + 8) * time.Second},
		"a fault":        {500, "RateLimit", `"resolvers";r=0;t=55`, time.Second},
		"too long":       {429, "Retry-After", "86400", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			response := &http.Response{StatusCode: test.status, Header: http.Header{}}
			response.Header.Set(test.header, test.value)
			f, start := &fetcher{Options: Options{Warn: func(string) {}}, settings: settings}, time.Now()
			err := f.retry(t.Context(), func() (bool, error) { return false, f.refusal(response, configFile) })
			require.ErrorContains(t, err, "try again later")
			assert.Equal(t, test.waited, time.Since(start), name)
		})
	}
}

func TestADownloadOutlastsARateLimit(t *testing.T) {
	m := newMock(t)
	var opens time.Time
	m.intercept = func(w http.ResponseWriter, _ *http.Request) bool {
		if opens.IsZero() {
			opens = time.Now().Add(2 * time.Second)
		}
		if time.Now().After(opens) {
			return false
		}
		w.Header().Set("Retry-After", "2")
		w.WriteHeader(http.StatusTooManyRequests)
		return true
	}
	snapshot, warnings := resolveAloud(t, model)
	requireWeights(t, snapshot)
	assert.Contains(t, warnings, "waiting 3s")
}
