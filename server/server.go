// Package server puts an Engine behind the HTTP APIs of OpenAI and Anthropic, with Prometheus metrics.
package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chatformat"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/tokenizer"
)

// Options configure a Server. The limit on waiting requests is the Engine's, specdec.Options.MaxWaiting.
type Options struct {
	// Name is what clients call the model; its own Name by default.
	Name string
	// Aliases are further names for it.
	Aliases []string
	// APIKey, if set, is the key that every path but /health requires, as a bearer token or in X-Api-Key.
	APIKey string
	// Origins lists the sites whose pages may call, such as https://example.com, or "*" for all. By default that is
	// all of them if there is an APIKey, and else none.
	Origins []string
	// MaxBodyBytes limits a request's body; 4 MiB by default.
	MaxBodyBytes int64
	// MaxChoices limits a call's prompts times its n; 64 by default. Each choice takes a place in the Engine, so a call
	// with more than its MaxRunning and MaxWaiting together could only ever get a 429.
	MaxChoices int
	// Drain is how long Serve lets running requests finish; 30 seconds by default.
	Drain time.Duration
	// Stall is how long a round may last before /health reports that it hangs; 30 seconds by default.
	Stall time.Duration
	// Defaults gives what a request leaves unsaid: MaxTokens, Stop, StopTokens, Reasoning, Sampling but for its Seed,
	// Speculation and TemplateVariables. The zero value is greedy, whereas OpenAI's default is a Temperature of 1.
	Defaults specdec.Request
	// SeparateReasoning takes the reasoning out of a chat's content, unless the request says otherwise.
	SeparateReasoning bool
	// Logger, if set, gets a record for each request.
	Logger *slog.Logger
	// OnError, if set, is told of each request that fails with a 500 or for want of memory, and when /health begins to fail.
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

	vocabulary *tokenizer.Tokenizer
	format     *chatformat.Format
}

// New returns a Server for an Engine whose model has a tokenizer.
func New(engine *specdec.Engine, options Options) (*Server, error) {
	model := engine.Model()
	if model.Tokenizer == nil {
		return nil, fmt.Errorf("model %s has no tokenizer, which a server needs: add its tokenizer.json", model.Name)
	}
	options.Name = cmp.Or(options.Name, model.Name, "model")
	options, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	parts := opaque.Open(model.Tokenizer)
	s := &Server{
		engine: engine, options: options, metrics: newMetrics(engine, options.Name), created: time.Now().Unix(),
		vocabulary: parts.Vocabulary, format: chatformat.Detect(parts.Source, parts.Render),
	}
	if marks := options.Defaults.Reasoning; marks.Open != "" && marks.Close != "" {
		s.format.ThinkOpen, s.format.ThinkClose = marks.Open, marks.Close
	}
	s.health = health{engine: engine, options: &s.options}
	s.handler = s.routes()
	options.Logger.Debug("chat format", "calls", s.format.Name(), "reasoning", s.format.ThinkOpen+s.format.ThinkClose)
	return s, nil
}

func (o Options) withDefaults() (_ Options, err error) {
	switch {
	case o.MaxBodyBytes < 0 || o.MaxChoices < 0 || o.Drain < 0 || o.Stall < 0:
		return o, errors.New("options MaxBodyBytes, MaxChoices, Drain and Stall cannot be negative")
	case strings.TrimSpace(o.APIKey) != o.APIKey:
		return o, errors.New("the API key begins or ends with a space or a line break, so no client could send it")
	case slices.Contains(o.Defaults.Stop, ""):
		return o, errors.New("option Defaults: a stop string is empty")
	}
	if err := errors.Join(o.Defaults.Sampling.Check(), o.Defaults.Speculation.Check()); err != nil {
		return o, fmt.Errorf("option Defaults: %w", err)
	}
	if o.Origins, err = cleanOrigins(o.Origins); err != nil {
		return o, err
	}
	if len(o.Origins) == 0 && o.APIKey != "" {
		o.Origins = []string{anyOrigin}
	}
	o.Name = strings.ToValidUTF8(o.Name, "\uFFFD")
	o.Aliases = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(o.Aliases))), func(alias string) bool {
		return alias == "" || alias == o.Name
	})
	o.MaxBodyBytes = cmp.Or(o.MaxBodyBytes, 4<<20)
	o.MaxChoices = cmp.Or(o.MaxChoices, 64)
	o.Drain = cmp.Or(o.Drain, 30*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	return o, nil
}

func (s *Server) routes() *http.ServeMux {
	mux := http.NewServeMux()
	for path, answer := range map[string]endpoint{
		"/v1/chat/completions":         s.generate(s.readChat),
		"/v1/completions":              s.generate(s.readCompletion),
		"/v1/responses":                s.generate(s.readResponses),
		messagesPath:                   s.generate(s.readMessages),
		messagesPath + "/count_tokens": s.withFields(s.countTokens),
		"/tokenize":                    s.withFields(s.tokenize),
		"/detokenize":                  s.withFields(s.detokenize),
	} {
		mux.Handle(path, s.handle(s.guard(http.MethodPost, answer)))
	}
	for path, answer := range map[string]endpoint{
		"/v1/models": s.listModels, "/v1/models/{$}": s.listModels, "/v1/models/{name...}": s.describeModel, "/metrics": s.metrics.serve,
	} {
		mux.Handle(path, s.handle(s.guard(http.MethodGet, answer)))
	}
	mux.Handle("/health", s.handle(func(x *exchange) error {
		s.health.serve(x, x.request)
		return nil
	}))
	mux.Handle("/", s.handle(func(*exchange) error {
		return failure(http.StatusNotFound, "unknown_url", "no such path; use /v1/chat/completions, /v1/completions, /v1/responses, "+
			"/v1/messages, /v1/models, /tokenize, /detokenize, /health or /metrics")
	}))
	return mux
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.handler.ServeHTTP(w, r) }
