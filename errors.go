package specdec

import (
	"errors"
	"fmt"
)

var (
	// ErrBusy means that Options.MaxWaiting requests are waiting already.
	ErrBusy = errors.New("too many requests are waiting")
	// ErrClosed means that the Engine, Decoder or Generation was closed.
	ErrClosed = errors.New("closed before the answer was finished")
	// ErrTooLong means that a prompt leaves no room in the context, or that a request cannot fit the memory for
	// states even alone. It comes inside a RequestError.
	ErrTooLong = errors.New("the prompt is too long")
)

var errNoTarget = errors.New("the model has no target")

// A RequestError says what is wrong with a Request.
type RequestError struct {
	// Field names the member at fault, such as "TopP".
	Field string
	Err   error
}

func (e *RequestError) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e *RequestError) Unwrap() error { return e.Err }

func refuse(field, format string, values ...any) error {
	return &RequestError{Field: field, Err: fmt.Errorf(format, values...)}
}
