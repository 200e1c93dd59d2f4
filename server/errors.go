package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/target"
)

// statusClientLeft is nginx's, for a request whose client hung up.
const statusClientLeft = 499

// An apiError is an error in OpenAI's format.
type apiError struct {
	status  int
	cause   error   // of a fault that the operator should hear of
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

// translate gives the Engine's errors their status. names has the fields that set some members of the Request.
func translate(err error, names map[string]string) *apiError {
	if known, ok := errors.AsType[*apiError](err); ok {
		return known
	}
	fault, isFault := errors.AsType[*specdec.RequestError](err)
	switch {
	case errors.Is(err, specdec.ErrTooLong):
		return badField(names["Prompt"], "context_length_exceeded", "%v", err)
	case isFault:
		return badField(cmp.Or(names[fault.Field], snakeCase(fault.Field)), "invalid_value", "%v", err)
	case errors.Is(err, specdec.ErrBusy):
		return failure(http.StatusTooManyRequests, "queue_full", "%v; try again shortly", err)
	case errors.Is(err, specdec.ErrClosed):
		return failure(http.StatusServiceUnavailable, "shutting_down", "the server is shutting down; try again")
	case errors.Is(err, target.ErrOutOfMemory):
		shortage := failure(http.StatusServiceUnavailable, "out_of_memory", "%v", err)
		shortage.cause = err
		return shortage
	case errors.Is(err, context.Canceled):
		return failure(statusClientLeft, "cancelled", "the request was cancelled")
	}
	internal := failure(http.StatusInternalServerError, "internal_error", "%v", err)
	internal.cause = err
	return internal
}

// explain is translate for a call. Agents shorten their history when they see certain words, so a prompt that is too
// long gets OpenAI's beside the Engine's, which are Anthropic's.
func (s *Server) explain(err error, c *call) *apiError {
	if errors.Is(err, specdec.ErrTooLong) {
		err = fmt.Errorf("%w. This model's maximum context length is %d tokens", err, s.context())
	}
	return translate(err, c.fieldNames)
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

func openAIError(err *apiError) record { return record{"error": err} }

// anthropicError keeps OpenAI's param and code, which its own format lacks.
func anthropicError(err *apiError) record {
	renamed := *err
	switch err.status {
	case http.StatusUnauthorized:
		renamed.Type = "authentication_error"
	case http.StatusForbidden:
		renamed.Type = "permission_error"
	case http.StatusNotFound:
		renamed.Type = "not_found_error"
	case http.StatusRequestEntityTooLarge:
		renamed.Type = "request_too_large"
	case http.StatusInternalServerError:
		renamed.Type = "api_error"
	case http.StatusServiceUnavailable:
		renamed.Type = "overloaded_error"
	}
	return record{"type": "error", "error": &renamed}
}

// report counts an error, and follows up one that is the server's own.
func (s *Server) report(x *exchange, err *apiError) {
	x.failure = err
	s.metrics.errors.WithLabelValues(strconv.Itoa(err.status)).Inc()
	if err.cause != nil {
		s.options.OnError(fmt.Errorf("a request failed: %w", err.cause))
	}
	if err.status >= http.StatusInternalServerError {
		s.health.doubt()
	}
}

func (s *Server) refuse(x *exchange, err error) {
	refusal, format := translate(err, nil), openAIError
	if strings.HasPrefix(x.request.URL.Path, messagesPath) {
		format = anthropicError
	}
	if refusal.status == http.StatusTooManyRequests {
		x.Header().Set("Retry-After", "1")
	}
	s.report(x, refusal)
	writeJSON(x, refusal.status, format(refusal))
	discardBody(x, x.request)
}
