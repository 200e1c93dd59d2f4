package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const (
	// A broken network gets few and quick attempts, so that its error comes soon.
	quickAttempts = 3
	quickPause    = 200 * time.Millisecond
	// A hub that asks for patience gets as much as huggingface_hub gives it.
	patientAttempts = 6
	longestBackoff  = 8 * time.Second
	longestWait     = 10 * time.Minute
)

// spentLimit matches a RateLimit header that has no requests left, and takes the seconds until it has.
var spentLimit = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// A transientError may go away on another attempt.
type transientError struct {
	error
	patient bool
	wait    time.Duration // as the hub asked; 0 if it did not say
}

func (e transientError) Unwrap() error { return e.error }

// busy adds to an error how long its response says to wait.
func busy(response *http.Response, err error) transientError {
	limited, after := response.StatusCode == http.StatusTooManyRequests, response.Header.Get("Retry-After")
	if match := spentLimit.FindStringSubmatch(response.Header.Get("RateLimit")); limited && match != nil {
		after = match[1]
	}
	const rounding = time.Second // The headers count whole seconds.
	var wait time.Duration
	if seconds, err := strconv.ParseUint(after, 10, 32); err == nil {
		wait = time.Duration(seconds)*time.Second + rounding
	} else if date, err := http.ParseTime(after); err == nil {
		wait = max(time.Until(date), 0) + rounding
	}
	return transientError{err, limited || wait > 0, wait}
}

// pause returns how long to wait after a number of failures, and whether to try again at all.
func (e transientError) pause(failures int) (time.Duration, bool) {
	switch {
	case !e.patient:
		return quickPause * time.Duration(failures*failures), failures < quickAttempts
	case e.wait > 0:
		return e.wait, failures < patientAttempts
	}
	return min(time.Second<<failures/2, longestBackoff), failures < patientAttempts
}

// retry repeats an attempt while it fails in passing. An attempt that advanced is not counted.
func (f *fetcher) retry(ctx context.Context, attempt func() (advanced bool, err error)) error {
	for failures := 1; ; failures++ {
		advanced, err := attempt()
		if advanced {
			failures = 0
		}
		transient, isTransient := errors.AsType[transientError](err)
		pause, again := transient.pause(failures)
		switch {
		case !isTransient || !again:
			return err
		case pause > longestWait:
			return fmt.Errorf("%w, in %v", err, pause.Round(time.Second))
		case transient.patient:
			f.Warn(fmt.Sprintf("%s is busy, or limits requests; waiting %v", f.settings.endpoint.Host, pause.Round(time.Second)))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
