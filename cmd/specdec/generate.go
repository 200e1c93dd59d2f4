package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/specdec/specdec"
)

const maxPromptBytes = 64 << 20

type generateCmd struct {
	Prompt    *string       `arg:"" optional:"" help:"What to answer. Without it, or with -, it is read from stdin."`
	MaxTokens int           `default:"512" help:"The most tokens in the answer."`
	Schema    *string       `placeholder:"FILE" help:"Answer with JSON that is valid under this JSON Schema."`
	JSON      bool          `name:"json" help:"Print one object: the text, the tokens and the counts by round."`
	Model     modelFlags    `embed:""`
	Draft     draftFlags    `embed:""`
	Sampling  samplingFlags `embed:""`
	Template  promptFlags   `embed:""`
}

func (g *generateCmd) Help() string {
	return `The answer streams to stdout; on a terminal, accepted guesses are green. A summary goes to stderr.

Examples:
  specdec generate "Write a Python function that merges two sorted lists."
  specdec generate --draft none "The same text, at plain speed."
  specdec generate --schema person.json "Describe Ada Lovelace in JSON."
  specdec generate --model ./model.gguf --draft ngram --temperature 0.7 --json < prompt.txt`
}

func (g *generateCmd) Validate() error {
	if g.MaxTokens < 1 {
		return errors.New("--max-tokens must be 1 or more")
	}
	return nil
}

func (g *generateCmd) Run(ctx context.Context, c *console) error {
	constraint, err := g.readSchema()
	if err != nil {
		return usageError("--schema: %w", err)
	}
	prompt, err := g.readPrompt(ctx, c)
	if err != nil {
		return err
	}
	model, err := g.Model.open(ctx, c)
	if err != nil {
		return err
	}
	defer model.Close()
	if !g.Template.Raw && model.Tokenizer != nil && !model.Tokenizer.HasTemplate() {
		return usageError("%s has no chat template: continue the text with --raw, or give a --chat-template", model.Name)
	}
	model.options.PrefixBytes = -1
	engine, err := model.openEngine(ctx, g.Draft)
	if err != nil {
		return err
	}
	defer engine.Close()

	g.Sampling.noteIgnored(c)
	request := g.Template.request(prompt)
	request.MaxTokens, request.Stop, request.Sampling = g.MaxTokens, g.Sampling.Stop, g.Sampling.sampling()
	if request.Sampling, err = g.Sampling.Source.apply(c, model.Model, request.Sampling); err != nil {
		return err
	}
	request.Constraint, request.Speculation = constraint, g.Draft.speculation(engine.Drafter().Block)
	if g.JSON {
		result, err := engine.Complete(ctx, request)
		if err != nil {
			return err
		}
		return c.printJSON(newAnswerJSON(result))
	}
	return streamAnswer(ctx, c, engine, request)
}

// readSchema returns nil without --schema.
func (g *generateCmd) readSchema() (*specdec.Constraint, error) {
	if g.Schema == nil {
		return nil, nil
	}
	schema, err := readText(*g.Schema, specdec.MaxConstraintBytes)
	if err != nil {
		return nil, err
	}
	return specdec.JSONSchema([]byte(schema))
}

func (g *generateCmd) readPrompt(ctx context.Context, c *console) (string, error) {
	var prompt string
	switch {
	case g.Prompt != nil && *g.Prompt != "-":
		prompt = *g.Prompt
	case g.Prompt == nil && isTerminal(c.stdin):
		return "", usageError("give a prompt, as an argument or on stdin")
	default:
		text, err := readUntilCancelled(ctx, io.LimitReader(c.stdin, maxPromptBytes+1))
		if err != nil {
			return "", fmt.Errorf("reading the prompt: %w", err)
		}
		if len(text) > maxPromptBytes {
			return "", fmt.Errorf("%w: the limit is %d MiB", specdec.ErrTooLong, maxPromptBytes>>20)
		}
		// The line's end is the shell's, not the user's; a raw text is taken to the byte.
		if prompt = string(text); !g.Template.Raw {
			prompt = strings.TrimRight(byOrderMark(prompt), "\r\n")
		}
	}
	if prompt == "" {
		return "", usageError("the prompt is empty")
	}
	return prompt, nil
}

// byOrderMark decodes a text as its byte order mark says. Windows' shells and editors write UTF-16.
func byOrderMark(text string) string {
	decoded, _, _ := transform.String(unicode.BOMOverride(transform.Nop), text) // what is broken becomes U+FFFD
	return decoded
}

func readUntilCancelled(ctx context.Context, r io.Reader) ([]byte, error) {
	var text []byte
	read := make(chan error, 1)
	go func() {
		var err error
		text, err = io.ReadAll(r)
		read <- err
	}()
	select {
	case err := <-read:
		return text, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func streamAnswer(ctx context.Context, c *console, engine *specdec.Engine, request specdec.Request) error {
	terminal, begun := isTerminal(c.stdout), false
	for chunk, err := range engine.Generate(ctx, request) {
		text := chunk.Text
		if terminal {
			text = tinted(chunk.Tokens, os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
		}
		if begun = begun || err == nil; chunk.Result != nil || begun && err != nil {
			text += "\n"
		}
		if _, writeErr := io.WriteString(c.stdout, text); err != nil || writeErr != nil {
			return errors.Join(err, writeErr)
		}
		if chunk.Result != nil {
			fmt.Fprintln(c.stderr, summary(chunk.Result))
		}
	}
	return nil
}

func tinted(tokens []specdec.Token, colour bool) string {
	const green, plain = "\x1b[32m", "\x1b[0m"
	var text strings.Builder
	for _, token := range tokens {
		if token.Guessed && colour {
			text.WriteString(green + inert(token.Text) + plain)
		} else {
			text.WriteString(inert(token.Text))
		}
	}
	return text.String()
}

func summary(result *specdec.Result) string {
	s := result.Stats
	line := fmt.Sprintf("%d tokens, %.0f a second; %.2f a round (%d of %d guesses accepted); first token in %.2f s",
		len(result.Tokens), s.TokensPerSecond(), s.AcceptanceLength(), s.Accepted, s.Drafted, s.FirstToken.Seconds())
	if result.FinishReason == specdec.FinishLength {
		line += "; cut at the token limit"
	}
	return line
}

type answerJSON struct {
	Text         string               `json:"text"`
	Tokens       []int32              `json:"tokens"`
	PromptTokens []int32              `json:"prompt_tokens"`
	FinishReason specdec.FinishReason `json:"finish_reason"`
	Stats        statsJSON            `json:"stats"`
}

type statsJSON struct {
	Rounds           int     `json:"rounds"`
	Drafted          int     `json:"drafted"`
	Accepted         int     `json:"accepted"`
	AcceptedByRound  []int   `json:"accepted_by_round"`
	DraftedByRound   []int   `json:"drafted_by_round"`
	AcceptanceLength float64 `json:"acceptance_length"`
	TokensPerSecond  float64 `json:"tokens_per_second"`
	FirstToken       float64 `json:"first_token_seconds"`
	Draft            float64 `json:"draft_seconds"`
	Verify           float64 `json:"verify_seconds"`
	Rollback         float64 `json:"rollback_seconds"`
}

func newAnswerJSON(result *specdec.Result) answerJSON {
	s := result.Stats
	return answerJSON{result.Text, result.Tokens, result.PromptTokens, result.FinishReason, statsJSON{
		Rounds: s.Rounds, Drafted: s.Drafted, Accepted: s.Accepted,
		// No rounds are [] rather than null.
		AcceptedByRound: append([]int{}, s.AcceptedByRound...), DraftedByRound: append([]int{}, s.DraftedByRound...),
		AcceptanceLength: s.AcceptanceLength(), TokensPerSecond: s.TokensPerSecond(),
		FirstToken: s.FirstToken.Seconds(), Draft: s.Draft.Seconds(), Verify: s.Verify.Seconds(), Rollback: s.Rollback.Seconds(),
	}}
}
