package chatformat

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/grammar"
)

// A Choice says which calls an answer may have.
type Choice struct {
	Tools []Tool
	// Narrowed is set if Tools may be fewer than those in the prompt.
	Narrowed bool
	// Required asks for calls and nothing else, and makes every tool strict.
	Required bool
	// Single allows one call at most.
	Single bool
}

// Binds reports whether a model that is left to itself could break the Choice.
func (c Choice) Binds() bool {
	return c.Narrowed || c.Required || c.Single || slices.ContainsFunc(c.Tools, func(tool Tool) bool { return tool.Strict })
}

// A ToolError names the tool at which a Grammar failed to compile.
type ToolError struct {
	Name string
	Err  error
}

func (e *ToolError) Error() string {
	return fmt.Sprintf("calls of %s cannot be enforced: %v", e.Name, e.Err)
}

// Grammar describes the answers that a Choice allows. An answer without calls must match other, unless that is nil.
func (f *Format) Grammar(choice Choice, other *grammar.Part) grammar.Part {
	calls := f.syntax.calls(choice)
	switch {
	case f.Framed() && choice.Required:
		return f.syntax.frame(calls, grammar.Either())
	case f.Framed():
		return f.syntax.frame(calls, *cmp.Or(other, new(grammar.Without(chat.HarmonyEnd))))
	case choice.Required:
		return calls
	case other != nil:
		return grammar.Either(calls, *other)
	case len(f.syntax.openers) > 0:
		return grammar.Sequence(grammar.Without(f.syntax.openers...), grammar.Repeat(calls, 0, 1))
	}
	return grammar.Either(calls, grammar.Regexp(`\s*(?:[^{\s][\s\S]*)?`))
}

func (s *syntax) calls(choice Choice) grammar.Part {
	alternatives := make([]grammar.Part, len(choice.Tools))
	for i, tool := range choice.Tools {
		switch {
		case !tool.Strict && !choice.Required:
			tool.Parameters = nil // any object
		case tool.Parameters == nil:
			tool.Parameters = []byte(`{"additionalProperties": false}`)
		}
		alternatives[i] = grammar.Explain(s.call(tool.Name, tool.Parameters), func(err error) error { return &ToolError{tool.Name, err} })
	}
	calls := grammar.Either(alternatives...)
	if !choice.Single && !s.single {
		calls = grammar.Sequence(calls, grammar.Repeat(grammar.Sequence(grammar.Text(s.separator), calls), 0, grammar.Unbounded))
	}
	return grammar.Sequence(marks(s.before...), calls, marks(s.after...))
}

// marks is a run of texts, each of which may be a special token.
func marks(texts ...string) grammar.Part {
	parts := make([]grammar.Part, len(texts))
	for i, text := range texts {
		parts[i] = grammar.Mark(text)
	}
	return grammar.Sequence(parts...)
}

// openCall is a call in JSON, but for its last brace.
func openCall(name, argumentsKey string, parameters []byte) grammar.Part {
	head := `{"name": ` + quote(name) + ", " + quote(argumentsKey) + ": "
	return grammar.Sequence(grammar.Text(head), grammar.Arguments(parameters))
}

func listedCall(name string, parameters []byte) grammar.Part {
	return grammar.Sequence(openCall(name, "arguments", parameters), grammar.Text("}"))
}

func taggedCall(name string, parameters []byte) grammar.Part {
	return grammar.Sequence(marks(callOpen, "\n"), listedCall(name, parameters), marks("\n", callClose))
}

func llamaCall(name string, parameters []byte) grammar.Part {
	return grammar.Sequence(openCall(name, "parameters", parameters), grammar.Text("}"))
}

func nemoCall(name string, parameters []byte) grammar.Part {
	return grammar.Sequence(openCall(name, "arguments", parameters), grammar.Regexp(`(?:, "id": "`+shortID+`")?\}`))
}

func mistralCall(name string, parameters []byte) grammar.Part {
	id := grammar.Repeat(grammar.Sequence(grammar.Mark(mistralID), grammar.Regexp(shortID)), 0, 1)
	return grammar.Sequence(grammar.Mark(mistralCalls), grammar.Text(name), id, grammar.Mark(mistralArguments), grammar.Arguments(parameters))
}

func xmlCall(name string, parameters []byte) grammar.Part {
	members := grammar.ParameterFormat{Open: parameterOpen, Middle: ">\n", Close: "\n" + parameterClose + "\n"}
	return grammar.Sequence(
		grammar.Mark(callOpen), grammar.Text("\n"+functionOpen+name+">\n"), grammar.Parameters(parameters, members),
		grammar.Text(functionClose+"\n"), grammar.Mark(callClose))
}
