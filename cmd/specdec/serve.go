package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/server"
)

type serveCmd struct {
	Addr        string        `default:"127.0.0.1:8080" help:"Where to listen. Port 0 picks a free one."`
	APIKey      string        `name:"api-key" env:"SPECDEC_API_KEY" placeholder:"KEY" help:"Require this bearer token."`
	Name        string        `placeholder:"NAME" help:"What clients call the model. The default is --model."`
	MaxRunning  int           `group:"Limits" default:"32" help:"Requests decoded at once."`
	MaxWaiting  int           `group:"Limits" default:"256" help:"Requests that may wait; the next gets a 429."`
	MaxBody     int64         `group:"Limits" default:"4" help:"MiB in a request's body; more gets a 413."`
	PrefixCache int           `group:"Limits" default:"512" help:"MiB for the states of earlier prompts; 0 for none."`
	Drain       time.Duration `group:"Limits" default:"30s" help:"How long running requests may take after SIGTERM."`

	Defaults serveDefaults `embed:""`
	Model    modelFlags    `embed:""`
	Draft    draftFlags    `embed:""`
}

// serveDefaults say what a request leaves unsaid.
type serveDefaults struct {
	Source samplingSource `group:"Defaults for requests" name:"sampling" placeholder:"model" help:"As for generate."`

	MaxTokens   int     `group:"Defaults for requests" placeholder:"N" help:"Without it, 16 for a completion and the whole context for a chat."`
	Temperature float64 `group:"Defaults for requests" default:"1" help:"1 is OpenAI's default; 0 is greedy."`
	TopK        int     `group:"Defaults for requests" placeholder:"K" help:"As for generate."`
	TopP        float64 `group:"Defaults for requests" default:"1" help:"As for generate."`
	MinP        float64 `group:"Defaults for requests" placeholder:"P" help:"As for generate."`
	Thinking    bool    `group:"Defaults for requests" help:"Switch on the template's thinking mode."`
}

func (d *serveDefaults) sampling() *samplingFlags {
	return &samplingFlags{Temperature: d.Temperature, TopK: d.TopK, TopP: d.TopP, MinP: d.MinP}
}

func (s *serveCmd) Help() string {
	return `It answers /v1/chat/completions, /v1/completions, /v1/models, /health and /metrics.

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
	case s.PrefixCache < 0 || s.PrefixCache > tebibyte:
		return fmt.Errorf("--prefix-cache must be from 0 to %d MiB", tebibyte)
	case s.Drain <= 0:
		return errors.New("--drain must be a positive time, such as 30s")
	case s.Defaults.MaxTokens < 0:
		return errors.New("--max-tokens cannot be negative")
	}
	return s.Defaults.sampling().Validate()
}

func (s *serveCmd) Run(ctx context.Context, c *console) error {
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
	model.options.MaxRunning, model.options.MaxWaiting = s.MaxRunning, s.MaxWaiting
	model.options.PrefixBytes = cmp.Or(s.PrefixCache<<20, -1)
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
	if s.APIKey == "" && !listener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		c.note("anyone who can reach this address can use the model; set --api-key")
	}
	c.note(fmt.Sprintf("serving %s at http://%s/v1", options.Name, listener.Addr()))
	return web.Serve(ctx, listener)
}

func (s *serveCmd) options(engine *specdec.Engine, c *console) server.Options {
	return server.Options{
		Name: cmp.Or(s.Name, engine.Model().Name), APIKey: s.APIKey, MaxBodyBytes: s.MaxBody << 20, Drain: s.Drain,
		MaxChoices: min(64, s.MaxRunning+s.MaxWaiting),
		OnError:    func(err error) { c.note(err.Error()) },
		Defaults: specdec.Request{
			MaxTokens: s.Defaults.MaxTokens, Sampling: s.Defaults.sampling().sampling(),
			Speculation:       s.Draft.speculation(engine.Drafter().Block),
			TemplateVariables: map[string]any{"enable_thinking": s.Defaults.Thinking},
		},
	}
}
