package specdec

import (
	"strings"

	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/grammar"
	"github.com/specdec/specdec/internal/grammar/schema"
	"github.com/specdec/specdec/internal/opaque"
)

// MaxConstraintBytes limits the size of a schema, and of a list of choices.
const MaxConstraintBytes = schema.MaxBytes

// A Constraint is the form that an answer must have. It is immutable, and any number of requests may share it,
// on any model. The functions that make one refuse what they cannot enforce, with a RequestError that names it.
type Constraint struct{ compiled }

type compiled = opaque.Box[*grammar.Grammar]

// JSONObject allows any JSON object.
func JSONObject() *Constraint {
	c, err := compile(grammar.Arguments(nil))
	if err != nil {
		panic(err) // The empty schema is within every limit.
	}
	return c
}

// JSONSchema allows JSON that is valid under a schema, with the members of an object in the schema's order.
func JSONSchema(schema []byte) (*Constraint, error) { return compile(grammar.Schema(schema)) }

// Regexp allows the texts that a pattern matches from end to end. The syntax is JSON Schema's, which is JavaScript's.
func Regexp(pattern string) (*Constraint, error) { return compile(grammar.Regexp(pattern)) }

// Choice allows exactly these texts.
func Choice(choices ...string) (*Constraint, error) {
	parts, size := make([]grammar.Part, len(choices)), len(choices)
	for i, choice := range choices {
		parts[i], size = grammar.Text(choice), size+len(choice)
	}
	switch {
	case len(choices) == 0:
		return nil, refuse("Constraint", "the list of choices is empty")
	case size > MaxConstraintBytes:
		return nil, refuse("Constraint", "the choices have %d bytes, but the limit is %d", size, MaxConstraintBytes)
	}
	return compile(grammar.Either(parts...))
}

func compile(part grammar.Part) (*Constraint, error) {
	g, err := grammar.Compile(part)
	if err != nil {
		return nil, &RequestError{"Constraint", err}
	}
	return opaque.New[Constraint](g), nil
}

// Reasoning describes the text in which a model thinks before it answers. A Constraint applies only after it.
//
// If the prompt ends in Open, the answer starts inside the reasoning. If it ends in Close, there is none. Otherwise the
// answer may start with Open.
type Reasoning struct {
	// Open and Close are its marks. By default they are those of the chat template, such as <think> and </think>,
	// provided that the prompt ends in Open, "enable_thinking" is true, there is a Budget, or the model always
	// reasons, as gpt-oss does.
	Open, Close string
	// Budget is the most tokens before Close, which is then forced. 0 means no limit.
	Budget int
}

func (r Reasoning) check() error {
	switch {
	case r.Budget < 0:
		return refuse("Reasoning", "the thinking budget is %d, but cannot be negative", r.Budget)
	case (r.Open == "") != (r.Close == ""):
		return refuse("Reasoning", "give both marks of the reasoning, or neither")
	case max(len(r.Open), len(r.Close)) > maxMarkBytes:
		return refuse("Reasoning", "a mark of the reasoning has more than %d bytes", maxMarkBytes)
	}
	return nil
}

const maxMarkBytes = 64

// reasoning says how the answer to a prompt starts.
func (r *Request) reasoning(t *Tokenizer, prompt []int32) grammar.Reasoning {
	found := grammar.Reasoning(r.Reasoning)
	expected := found.Close != "" || found.Budget > 0 || r.TemplateVariables["enable_thinking"] == true
	if found.Close == "" {
		found.Open, found.Close = t.reasoningMarks()
	}
	end := strings.TrimSpace(t.vocabulary.Decode(prompt[max(0, len(prompt)-2*maxMarkBytes):], false))
	switch {
	case found.Close == "" || strings.HasSuffix(end, strings.TrimSpace(found.Close)):
		return grammar.Reasoning{}
	case strings.HasSuffix(end, strings.TrimSpace(found.Open)):
		found.Open = ""
	case !expected && !strings.HasSuffix(end, chat.HarmonyTurn):
		return grammar.Reasoning{}
	}
	return found
}

// matcher returns what holds an answer to its Constraint and its thinking budget, or nil if it has neither.
func (d *Decoder) matcher(r *Request, prompt []int32) (*grammar.Matcher, error) {
	var g *grammar.Grammar
	field := "Reasoning"
	if r.Constraint != nil {
		g, field = *opaque.Open(r.Constraint), "Constraint"
	}
	switch {
	case r.Constraint == nil && r.Reasoning.Budget == 0:
		return nil, nil
	case d.tokenizer == nil:
		return nil, refuse(field, "a constraint or a thinking budget needs a tokenizer, and the model has none")
	case r.Constraint != nil && g == nil:
		return nil, refuse(field, "the constraint is empty: make it with JSONObject, JSONSchema, Regexp or Choice")
	case r.Constraint != nil && r.IgnoreEnd:
		return nil, refuse("IgnoreEnd", "an answer cannot go on past its end and also keep a constraint")
	}
	reasoning := r.reasoning(d.tokenizer, prompt)
	if g == nil && reasoning.Close == "" {
		return nil, nil
	}
	m, err := grammar.NewMatcher(d.vocabulary(), g, reasoning)
	if err != nil {
		return nil, &RequestError{field, err}
	}
	return m, nil
}
