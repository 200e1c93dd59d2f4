// Command specdec generates text by speculative decoding, compares drafters and serves models.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/adapt"
	"github.com/specdec/specdec/cmd/specdec/bundled"
)

const defaultModel = bundled.Model

type commands struct {
	Version kong.VersionFlag `help:"Print the version."`

	Generate generateCmd `cmd:"" help:"Answer a prompt."`
	Adapt    adaptCmd    `cmd:"" help:"Make a drafter for a model that has none, from another model's."`
	Capture  captureCmd  `cmd:"" help:"Save hidden states for a suite of prompts."`
	Eval     evalCmd     `cmd:"" help:"Compare drafters over suites of prompts."`
	Prompts  promptsCmd  `cmd:"" help:"Print the prompts of a suite as they are read."`
	Merge    mergeCmd    `cmd:"" help:"Join the shards of an evaluation."`
	Compare  compareCmd  `cmd:"" help:"Fail if acceptance fell or tokens changed between two evaluations."`
	Bench    benchCmd    `cmd:"" help:"Time passes by their rows, beside the memory bandwidth."`
	Serve    serveCmd    `cmd:"" help:"Serve a model over the HTTP APIs of OpenAI and Anthropic."`
	Doctor   doctorCmd   `cmd:"" help:"Check each device against the CPU, or check one model."`
}

const description = `Speculative decoding, with exactly the output of plain decoding.

Try: specdec generate "Write a Python function that merges two sorted lists."

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 a mismatch or a failed gate, 130 interrupted.`

const (
	exitFailed      = 1
	exitUsage       = 2
	exitMismatch    = 3
	exitInterrupted = 130
)

// An exitError ends the command with a code other than exitFailed.
type exitError struct {
	error
	code int
}

func (e exitError) Unwrap() error { return e.error }

func usageError(format string, values ...any) error {
	return exitError{fmt.Errorf(format, values...), exitUsage}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], &console{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}))
}

func run(ctx context.Context, arguments []string, c *console) int {
	if len(arguments) == 0 {
		arguments, c = []string{"--help"}, &console{stdout: c.stderr, stderr: c.stderr}
		run(ctx, arguments, c)
		return exitUsage
	}
	if arguments[0] == "help" {
		arguments = append(slices.Clone(arguments[1:]), "--help")
	}
	helped := false
	parser := kong.Must(&commands{}, kong.Name("specdec"), kong.Description(description),
		kong.Vars{"model": defaultModel, "version": version(), "adaptTokens": strconv.Itoa(adapt.DefaultTokens)}, kong.WithHyphenPrefixedParameters(true),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 110}),
		kong.Writers(c.stdout, c.stderr), kong.Exit(func(int) { helped = true }),
		kong.BindTo(ctx, (*context.Context)(nil)), kong.Bind(c), kong.Resolvers(kong.ResolverFunc(serveEnvironment)))
	command, err := parser.Parse(arguments)
	switch {
	case helped:
		return 0
	case err != nil:
		err = usageError("%w (%s)", err, advice(arguments[0], err))
	default:
		if name := command.Selected().Name; name == "eval" || name == "capture" {
			noteRepeats(c, command) // Many of their flags may be repeated, so a repeat of another is a likely mistake.
		}
		err = command.Run()
	}
	if err == nil {
		return 0
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = exitError{errors.New("interrupted"), exitInterrupted}
	}
	c.tell(slog.LevelError, strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; "))
	return exitCode(err)
}

// version has the tag or commit that go build stamps in a clone. go run stamps none, and gives (devel).
func version() string {
	module := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		module = build.Main.Version
	}
	return fmt.Sprintf("specdec %s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// advice names the cure for a prompt that was taken for several arguments or for a flag.
func advice(command string, err error) string {
	switch message := err.Error(); {
	case command != "generate":
	case strings.HasPrefix(message, "unexpected argument"):
		return "put the prompt in quotes"
	case strings.HasPrefix(message, "unknown flag"):
		return "see --help; put -- before a prompt that starts with a dash"
	}
	return "see --help"
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	if _, ok := errors.AsType[*specdec.RequestError](err); ok && !errors.Is(err, specdec.ErrTooLong) {
		return exitUsage
	}
	return exitFailed
}
