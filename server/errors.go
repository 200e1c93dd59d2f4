package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/specdec/specdec"
)

// statusClientLeft is nginx's, for a request whose client hung up.
const statusClientLeft = 499

// An apiError is an error in OpenAI's format.
type apiError struct {
	status  int
	cause   error   // of a 500
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    string  `json:"code"`
}

func (e *apiError) Error() string { return e.Message }

func failure(status int, code, format string, values ...any) *apiError {
	kind := "invalid_request_error"
	if status == http.StatusTooManyRequests {
		kind = "rate_limit_error"
	} else if status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return &apiError{status: status, Message: fmt.Sprintf(format, values...), Type: kind, Code: code}
}

func badField(param, code, format string, values ...any) *apiError {
	err := failure(http.StatusBadRequest, code, "%s: %s", param, fmt.Sprintf(format, values...))
	err.Param = &param
	return err
}

// translate gives the Engine's errors their status. prompt names the field that held the prompt.
func translate(err error, prompt string) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	fault, isFault := errors.AsType[*specdec.RequestError](err)
	switch {
	case errors.Is(err, specdec.ErrTooLong):
		return badField(prompt, "context_length_exceeded", "%v", err)
	case isFault && slices.Contains([]string{"Prompt", "Tokens", "Messages"}, fault.Field):
		return badField(prompt, "invalid_value", "%v", err)
	case isFault && fault.Field == "Hint":
		return badField("prediction.content", "invalid_value", "%v", err)
	case isFault:
		return badField(snakeCase(fault.Field), "invalid_value", "%v", err)
	case errors.Is(err, specdec.ErrBusy):
		return failure(http.StatusTooManyRequests, "queue_full", "%v; try again shortly", err)
	case errors.Is(err, specdec.ErrClosed):
		return failure(http.StatusServiceUnavailable, "shutting_down", "the server is shutting down; try again")
	case errors.Is(err, context.Canceled):
		return failure(statusClientLeft, "cancelled", "the request was cancelled")
	}
	internal := failure(http.StatusInternalServerError, "internal_error", "%v", err)
	internal.cause = err
	return internal
}

// snakeCase turns a member of specdec.Request, such as TopP, into its field, top_p.
func snakeCase(member string) string {
	var name []byte
	for i, letter := range []byte(member) {
		if i > 0 && letter <= 'Z' {
			name = append(name, '_')
		}
		name = append(name, letter)
	}
	return strings.ToLower(string(name))
}

// report counts an error, follows up one that is the server's own, and returns its body.
func (s *Server) report(err *apiError) any {
	s.metrics.errors.WithLabelValues(strconv.Itoa(err.status)).Inc()
	if err.cause != nil {
		s.options.OnError(fmt.Errorf("a request failed: %w", err.cause))
	}
	if err.status >= http.StatusInternalServerError {
		s.health.doubt()
	}
	return map[string]*apiError{"error": err}
}

func (s *Server) refuse(w http.ResponseWriter, r *http.Request, err error) {
	refusal := translate(err, "")
	if refusal.status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "1")
	}
	writeJSON(w, refusal.status, s.report(refusal))
	discardBody(w, r)
}
