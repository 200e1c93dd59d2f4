// Package server puts an Engine behind OpenAI's HTTP API, with Prometheus metrics.
package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/specdec/specdec"
)

// Patience with clients.
const (
	headerTimeout = 10 * time.Second
	stallTimeout  = 30 * time.Second // for a body to arrive, and for each write
	lingerTimeout = 5 * time.Second  // for the rest of a refused request's body
	idleTimeout   = 2 * time.Minute
)

// Options configure a Server. The limit on waiting requests is the Engine's, specdec.Options.MaxWaiting.
type Options struct {
	// Name is what clients call the model; its own Name by default.
	Name string
	// APIKey, if set, is the bearer token that every path but /health requires.
	APIKey string
	// MaxBodyBytes limits a request's body; 4 MiB by default.
	MaxBodyBytes int64
	// MaxChoices limits a call's prompts times its n; 64 by default. Each choice takes a place in the Engine, so a call
	// with more than its MaxRunning and MaxWaiting together could only ever get a 429.
	MaxChoices int
	// Drain is how long Serve lets running requests finish; 30 seconds by default.
	Drain time.Duration
	// Stall is how long a round may last before /health reports that it hangs; 30 seconds by default.
	Stall time.Duration
	// Defaults gives what a request leaves unsaid: MaxTokens, Sampling but for its Seed, Speculation and
	// TemplateVariables. The zero value is greedy, whereas OpenAI's default is a Temperature of 1.
	Defaults specdec.Request
	// OnError, if set, is told of each request that fails with a 500, and when /health begins to fail.
	// Several goroutines may call it at once.
	OnError func(error)
}

// A Server is an http.Handler for one Engine, which stays the caller's to close.
type Server struct {
	engine  *specdec.Engine
	options Options
	metrics *metrics
	health  health
	created int64
	handler http.Handler
}

// New returns a Server for an Engine whose model has a tokenizer.
func New(engine *specdec.Engine, options Options) (*Server, error) {
	model := engine.Model()
	if model.Tokenizer == nil {
		return nil, fmt.Errorf("model %s has no tokenizer, which a server needs: add its tokenizer.json", model.Name)
	}
	if options.MaxBodyBytes < 0 || options.MaxChoices < 0 || options.Drain < 0 {
		return nil, errors.New("options MaxBodyBytes, MaxChoices and Drain cannot be negative")
	}
	if strings.TrimSpace(options.APIKey) != options.APIKey {
		return nil, errors.New("the API key begins or ends with a space or a line break, so no client could send it")
	}
	if err := errors.Join(options.Defaults.Sampling.Check(), options.Defaults.Speculation.Check()); err != nil {
		return nil, fmt.Errorf("option Defaults: %w", err)
	}
	options.Name = strings.ToValidUTF8(cmp.Or(options.Name, model.Name, "model"), "\uFFFD")
	options.MaxBodyBytes = cmp.Or(options.MaxBodyBytes, 4<<20)
	options.MaxChoices = cmp.Or(options.MaxChoices, 64)
	options.Drain = cmp.Or(options.Drain, 30*time.Second)
	if options.OnError == nil {
		options.OnError = func(error) {}
	}
	s := &Server{engine: engine, options: options, metrics: newMetrics(engine, options.Name), created: time.Now().Unix()}
	s.health = health{engine: engine, options: &s.options}
	s.handler = s.routes()
	return s, nil
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/v1/chat/completions", s.guard(http.MethodPost, s.generate(s.readChat)))
	mux.Handle("/v1/completions", s.guard(http.MethodPost, s.generate(s.readCompletion)))
	mux.Handle("/v1/models", s.guard(http.MethodGet, s.listModels))
	mux.Handle("/v1/models/{name...}", s.guard(http.MethodGet, s.describeModel))
	mux.Handle("/metrics", s.guard(http.MethodGet, s.metrics.serve))
	mux.HandleFunc("/health", s.health.serve)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.refuse(w, r, failure(http.StatusNotFound, "unknown_url",
			"no such path; use /v1/chat/completions, /v1/completions, /v1/models, /health or /metrics"))
	})
	return mux
}

// An endpoint answers a request, or returns an error without having written anything.
type endpoint func(http.ResponseWriter, *http.Request) error

func (s *Server) guard(method string, answer endpoint) http.HandlerFunc {
	origins := http.NewCrossOriginProtection() // or any web page could use a server on loopback
	return func(w http.ResponseWriter, r *http.Request) {
		if s.options.APIKey != "" && admitPages(w, r) {
			return
		}
		var err error
		switch {
		case !s.authorized(r):
			w.Header().Set("WWW-Authenticate", "Bearer")
			err = failure(http.StatusUnauthorized, "invalid_api_key", "send the server's key as Authorization: Bearer KEY")
		case r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet):
			w.Header().Set("Allow", method)
			err = failure(http.StatusMethodNotAllowed, "method_not_allowed", "this path takes %s", method)
		case s.options.APIKey == "" && origins.Check(r) != nil:
			err = failure(http.StatusForbidden, "cross_origin", "a page of another site needs a server with an API key")
		default:
			err = answer(w, r)
		}
		if err != nil {
			s.refuse(w, r, err)
		}
	}
}

// admitPages lets a page of any site call, and answers a browser's preflight, which never carries the key.
func admitPages(w http.ResponseWriter, r *http.Request) (answered bool) {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	if r.Method != http.MethodOptions {
		return false
	}
	w.Header().Set("Access-Control-Allow-Headers", "Authorization, *")
	w.WriteHeader(http.StatusNoContent)
	return true
}

func (s *Server) authorized(r *http.Request) bool {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given, wanted := sha256.Sum256([]byte(key)), sha256.Sum256([]byte(s.options.APIKey)) // hides the length too
	return s.options.APIKey == "" || strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.handler.ServeHTTP(w, r) }

// Serve answers on a listener until ctx ends, and then drains: it closes the listener and waits for running
// requests. Those that outlast Options.Drain get an error, and so does the caller.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	requests, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	web := &http.Server{
		Handler: s, BaseContext: func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: headerTimeout, ReadTimeout: stallTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: 64 << 10,
	}
	defer web.Close()
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	if shutDown(web, s.options.Drain) {
		return nil
	}
	abort(specdec.ErrClosed)
	shutDown(web, time.Second) // to tell them
	return fmt.Errorf("requests were still running after %v, and were cut off", s.options.Drain)
}

func shutDown(web *http.Server, patience time.Duration) (drained bool) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return !errors.Is(web.Shutdown(ctx), context.DeadlineExceeded)
}
