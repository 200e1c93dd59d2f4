package server

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"time"
)

// An endpoint answers a request, or returns an error without having written anything.
type endpoint func(*exchange) error

// An exchange is a request and its response, with what the log says of them.
type exchange struct {
	http.ResponseWriter
	request *http.Request
	id      string
	began   time.Time

	status              int
	failure             *apiError
	prompted, generated int // tokens
}

func (x *exchange) WriteHeader(status int) {
	x.status = status
	x.ResponseWriter.WriteHeader(status)
}

// Unwrap is for http.ResponseController.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// usableID matches the ids that are taken from clients.
var usableID = regexp.MustCompile(`^[!-~]{1,128}$`)

// handle gives an endpoint what all have: an id, CORS, errors and the log.
func (s *Server) handle(answer endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		x := &exchange{ResponseWriter: w, request: r, id: r.Header.Get("X-Request-Id"), began: time.Now()}
		if !usableID.MatchString(x.id) {
			x.id = "req_" + rand.Text()
		}
		w.Header().Set("X-Request-Id", x.id)
		w.Header().Set("Request-Id", x.id) // where Anthropic's clients look
		defer s.log(x)
		if s.admitPages(x) {
			return
		}
		if err := answer(x); err != nil {
			s.refuse(x, err)
		}
	}
}

// log leaves out the query and all text of the request and the answer, but for what an error quotes.
func (s *Server) log(x *exchange) {
	r, level := x.request, slog.LevelInfo
	switch {
	case x.failure != nil && x.failure.status >= http.StatusInternalServerError:
		level = slog.LevelError
	case x.failure != nil || x.status >= http.StatusBadRequest:
		level = slog.LevelWarn
	case r.URL.Path == "/health" || r.URL.Path == "/metrics" || r.Method == http.MethodOptions:
		level = slog.LevelDebug
	}
	if !s.options.Logger.Enabled(r.Context(), level) {
		return
	}
	attributes := []slog.Attr{
		slog.String("id", x.id), slog.String("client", r.RemoteAddr), slog.String("method", fmt.Sprintf("%.20s", r.Method)),
		slog.String("path", fmt.Sprintf("%.200s", r.URL.Path)), slog.Int("status", cmp.Or(x.status, http.StatusOK)),
		slog.Float64("seconds", float64(time.Since(x.began).Milliseconds())/1000),
	}
	if x.prompted > 0 {
		attributes = append(attributes, slog.Int("prompt_tokens", x.prompted), slog.Int("completion_tokens", x.generated))
	}
	if x.failure != nil {
		attributes = append(attributes, slog.String("code", x.failure.Code), slog.String("error", fmt.Sprintf("%.500s", x.failure.Message)))
	}
	s.options.Logger.LogAttrs(r.Context(), level, "request", attributes...)
}
