package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/server"
)

type serveCmd struct {
	Addr        string     `default:"127.0.0.1:8080" help:"Where to listen. Port 0 picks a free one."`
	APIKey      *string    `name:"api-key" env:"SPECDEC_API_KEY" placeholder:"KEY" help:"Require this key, as a bearer token or in X-Api-Key."`
	Name        string     `placeholder:"NAME" help:"What clients call the model. The default is --model."`
	Alias       []string   `placeholder:"NAME" help:"Further names for the model."`
	AllowOrigin []string   `placeholder:"URL" help:"Sites whose pages may call, or * for all. The default is all with a key, and none without."`
	LogLevel    slog.Level `default:"info" placeholder:"LEVEL" help:"debug, info (a line for each request), warn (for each refusal) or error."`
	LogFormat   string     `default:"text" enum:"text,json" help:"text or json."`

	MaxRunning  int           `group:"Limits" default:"32" help:"Requests decoded at once."`
	MaxWaiting  int           `group:"Limits" default:"256" help:"Requests that may wait; the next gets a 429."`
	MaxBody     int64         `group:"Limits" default:"4" help:"MiB in a request's body; more gets a 413."`
	MaxContext  int           `group:"Limits" placeholder:"N" help:"Tokens of one request, prompt and answer together. The default is the model's context."`
	StateMemory int           `group:"Limits" placeholder:"MIB" help:"MiB for the states of requests, the drafter and the prefix cache. The default is most of what is free."`
	PrefixCache *int          `group:"Limits" placeholder:"MIB" help:"MiB of it for earlier prompts; 0 for none. The default is 512, more for large checkpoints, or all of a --state-memory."`
	Drain       time.Duration `group:"Limits" default:"30s" help:"How long running requests may take after SIGTERM."`
	Stall       time.Duration `group:"Limits" default:"30s" help:"How long a round may last before /health reports that it hangs."`

	Defaults serveDefaults `embed:"" group:"Defaults for requests"`
	Model    modelFlags    `embed:""`
	Draft    draftFlags    `embed:""`
}

// serveDefaults say what a request leaves unsaid.
type serveDefaults struct {
	MaxTokens         int            `placeholder:"N" help:"Without it, 16 for a completion and the whole context for a chat."`
	Source            samplingSource `name:"sampling" placeholder:"model" help:"As for generate."`
	Temperature       float64        `default:"1" help:"1 is OpenAI's default; 0 is greedy."`
	TopK              int            `placeholder:"K" help:"As for generate."`
	TopP              float64        `default:"1" help:"As for generate."`
	MinP              float64        `placeholder:"P" help:"As for generate."`
	Stop              []string       `sep:"none" placeholder:"TEXT" help:"As for generate."`
	Thinking          bool           `help:"Switch on the template's thinking mode."`
	ThinkingBudget    int            `placeholder:"N" help:"The most tokens of reasoning."`
	SeparateReasoning bool           `help:"Send a chat's reasoning as reasoning and reasoning_content, not in its content."`
}

// serveEnvironment gives a flag of serve that is not on the command line its value from a variable, such as
// SPECDEC_MAX_RUNNING. An empty variable counts as unset, as templates of deployments leave many so.
func serveEnvironment(_ *kong.Context, parent *kong.Path, flag *kong.Flag) (any, error) {
	value := os.Getenv("SPECDEC_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_")))
	if value == "" || parent.Command == nil || parent.Command.Name != "serve" {
		return nil, nil
	}
	return value, nil
}

func (d *serveDefaults) sampling() *samplingFlags {
	return &samplingFlags{Temperature: d.Temperature, TopK: d.TopK, TopP: d.TopP, MinP: d.MinP}
}

func (s *serveCmd) Help() string {
	return `It answers /v1/chat/completions, /v1/completions, /v1/responses, /v1/messages, /v1/models, /tokenize, /detokenize, /health and /metrics.

Every flag can come from the environment instead: SPECDEC_MAX_RUNNING=8 is --max-running 8.

Example:
  specdec serve &
  curl localhost:8080/v1/chat/completions -d '{"messages": [{"role": "user", "content": "Hello"}]}'`
}

func (s *serveCmd) Validate() error {
	const tebibyte = 1 << 20 // in MiB
	_, port, err := net.SplitHostPort(s.Addr)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	switch {
	case err != nil:
		return errors.New("--addr must be HOST:PORT, such as 127.0.0.1:8080")
	case s.MaxRunning < 1 || s.MaxWaiting < 1:
		return errors.New("--max-running and --max-waiting must be 1 or more")
	case s.MaxBody < 1 || s.MaxBody > 1024:
		return errors.New("--max-body must be from 1 to 1024 MiB")
	case s.MaxContext < 0 || s.MaxContext == 1:
		return errors.New("--max-context must be 2 or more")
	case s.StateMemory < 0 || s.StateMemory > tebibyte:
		return fmt.Errorf("--state-memory must be from 1 to %d MiB", tebibyte)
	case s.PrefixCache != nil && (*s.PrefixCache < 0 || *s.PrefixCache > tebibyte):
		return fmt.Errorf("--prefix-cache must be from 0 to %d MiB", tebibyte)
	case s.Drain <= 0 || s.Stall <= 0:
		return errors.New("--drain and --stall must be positive times, such as 30s")
	case s.Defaults.MaxTokens < 0 || s.Defaults.ThinkingBudget < 0:
		return errors.New("--max-tokens and --thinking-budget cannot be negative")
	case slices.Contains(s.Defaults.Stop, ""):
		return errors.New("--stop is empty")
	}
	return s.Defaults.sampling().Validate()
}

func (s *serveCmd) Run(ctx context.Context, c *console) error {
	if s.LogFormat == "json" {
		c.notes = slog.New(slog.NewJSONHandler(c.stderr, nil))
	}
	// Before the model, so that a port in use costs no wait. Early clients wait in the backlog.
	listener, err := net.Listen("tcp", s.Addr)
	if err != nil {
		return fmt.Errorf("%w; choose another --addr", err)
	}
	defer listener.Close()
	model, err := s.Model.open(ctx, c)
	if err != nil {
		return err
	}
	defer model.Close()
	s.limit(&model.options)
	engine, err := model.openEngine(ctx, s.Draft)
	if err != nil {
		return err
	}
	defer engine.Close()
	options := s.options(engine, c)
	if options.Defaults.Sampling, err = s.Defaults.Source.apply(c, model.Model, options.Defaults.Sampling); err != nil {
		return err
	}
	web, err := server.New(engine, options)
	if err != nil {
		return err
	}
	s.warnIfOpen(c, listener.Addr().(*net.TCPAddr).IP)
	c.note(fmt.Sprintf("serving %s at http://%s/v1", options.Name, listener.Addr()))
	c.note(describeRoom(engine.Status()))
	return web.Serve(ctx, listener)
}

func (s *serveCmd) limit(options *specdec.Options) {
	options.MaxRunning, options.MaxWaiting = s.MaxRunning, s.MaxWaiting
	options.MaxContext, options.StateBytes = s.MaxContext, s.StateMemory<<20
	if s.PrefixCache != nil {
		options.PrefixBytes = cmp.Or(*s.PrefixCache<<20, -1)
	}
}

func (s *serveCmd) key() string { return *cmp.Or(s.APIKey, new("")) }

func (s *serveCmd) warnIfOpen(c *console, address net.IP) {
	if s.APIKey != nil && s.key() == "" {
		c.warn("the API key is set but empty, so no key is required")
	}
	if s.key() == "" && !address.IsLoopback() {
		c.warn("anyone who can reach this address can use the model; set --api-key")
	}
}

func describeRoom(status specdec.Status) string {
	if status.Tokens == 0 {
		return fmt.Sprintf("a request may have %d tokens", status.Context)
	}
	room := fmt.Sprintf("%d MiB for states: about %d tokens fit in all, and %d in one request", status.StateBytes>>20, status.Tokens, status.Context)
	if status.Context > status.Tokens {
		room += " that runs alone"
	}
	return room
}

func (s *serveCmd) logger(c *console) *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	if s.LogFormat == "json" {
		return slog.New(slog.NewJSONHandler(c.stderr, options))
	}
	return slog.New(slog.NewTextHandler(c.stderr, options))
}

func (s *serveCmd) options(engine *specdec.Engine, c *console) server.Options {
	return server.Options{
		Name: cmp.Or(s.Name, engine.Model().Name), Aliases: s.Alias, APIKey: s.key(), Origins: s.AllowOrigin,
		MaxBodyBytes: s.MaxBody << 20, MaxChoices: min(64, s.MaxRunning+s.MaxWaiting), Drain: s.Drain, Stall: s.Stall,
		Logger: s.logger(c), OnError: func(err error) { c.warn(err.Error()) },
		SeparateReasoning: s.Defaults.SeparateReasoning,
		Defaults: specdec.Request{
			MaxTokens: s.Defaults.MaxTokens, Stop: s.Defaults.Stop, Sampling: s.Defaults.sampling().sampling(),
			Reasoning:         specdec.Reasoning{Budget: s.Defaults.ThinkingBudget},
			Speculation:       s.Draft.speculation(engine.Drafter().Block),
			TemplateVariables: map[string]any{"enable_thinking": s.Defaults.Thinking},
		},
	}
}
