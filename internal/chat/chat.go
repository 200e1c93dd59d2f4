// Package chat renders a model's Jinja chat template as transformers does.
package chat

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// MaxTemplateBytes limits a template's source.
const MaxTemplateBytes = 256 << 10

const byteOrderMark = "\uFEFF"

// A Message is one turn of a conversation.
type Message struct{ Role, Content string }

// A Template is safe for concurrent use.
type Template struct {
	compiled      *jinja.Template
	specialTokens map[string]string
}

// New compiles the template of config.
func New(config Config) (_ *Template, err error) {
	defer explain(&err)
	if config.Template == "" {
		return nil, errors.New("the model has none; supply one, or use a raw prompt")
	}
	if len(config.Template) > MaxTemplateBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(config.Template), MaxTemplateBytes)
	}
	if !utf8.ValidString(config.Template) {
		return nil, errors.New("it is not UTF-8 text")
	}
	source, err := rewrite(strings.TrimPrefix(config.Template, byteOrderMark))
	if err != nil {
		return nil, err
	}
	compiled, err := jinja.Compile(source)
	if err != nil {
		return nil, err
	}
	return &Template{compiled: compiled, specialTokens: maps.Clone(config.SpecialTokens)}, nil
}

// Render returns the prompt for a conversation. The template sees variables as their JSON, so a
// json.RawMessage keeps the order of its keys. They can override the special tokens and
// add_generation_prompt, which is true by default, but not the messages.
func (t *Template) Render(messages []Message, variables map[string]any) (_ string, err error) {
	defer explain(&err)
	if len(messages) == 0 {
		return "", errors.New("the conversation is empty; give at least one message")
	}
	scope := map[string]jinja.Value{
		"add_generation_prompt": jinja.NewBool(true),
		"tools":                 jinja.None(),
		"documents":             jinja.None(),
	}
	for name, token := range t.specialTokens {
		scope[name] = jinja.NewString(token)
	}
	for name, variable := range variables {
		if scope[name], err = fromGo(variable); err != nil {
			return "", fmt.Errorf("variable %q: %w", name, err)
		}
	}
	scope["messages"] = messageList(messages)
	functions := new(budget).functions()
	if functions[DateVariable], err = clock(scope[DateVariable]); err != nil {
		return "", err
	}
	for name, call := range functions {
		scope[name] = jinja.NewCallable(name, call)
	}
	return t.compiled.RenderValues(scope)
}

func messageList(messages []Message) jinja.Value {
	items := make([]jinja.Value, len(messages))
	for i, message := range messages {
		items[i] = jinja.NewDict()
		items[i].AsDict().Set("role", jinja.NewString(message.Role))
		items[i].AsDict().Set("content", jinja.NewString(message.Content))
	}
	return jinja.NewList(items)
}

// explain, deferred, names the template in an error and turns a panic of the engine into one.
func explain(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("the engine cannot run it: %v", cause)
	}
	if *err != nil {
		*err = fmt.Errorf("chat template: %w", *err)
	}
}
