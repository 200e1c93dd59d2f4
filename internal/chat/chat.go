// Package chat renders a model's Jinja chat template as transformers does.
package chat

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/ardanlabs/jinja"
)

// MaxTemplateBytes limits a template's source.
const MaxTemplateBytes = 256 << 10

const byteOrderMark = "\uFEFF"

// A Template is safe for concurrent use.
type Template struct {
	compiled      *jinja.Template
	withTools     func() (*jinja.Template, error) // nil unless the model has a second template for tools
	specialTokens map[string]string
}

// New compiles the template of config.
func New(config Config) (_ *Template, err error) {
	defer explain(&err)
	t := &Template{specialTokens: maps.Clone(config.SpecialTokens)}
	if config.ToolTemplate != "" {
		t.withTools = sync.OnceValues(func() (*jinja.Template, error) { return compile(config.ToolTemplate) })
	}
	if t.compiled, err = compile(config.Template); err != nil {
		return nil, err
	}
	return t, nil
}

func compile(source string) (*jinja.Template, error) {
	switch {
	case source == "":
		return nil, errors.New("the model has none; supply one, or use a raw prompt")
	case len(source) > MaxTemplateBytes:
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(source), MaxTemplateBytes)
	case !utf8.ValidString(source):
		return nil, errors.New("it is not UTF-8 text")
	}
	source, err := rewrite(strings.TrimPrefix(source, byteOrderMark))
	if err != nil {
		return nil, err
	}
	return jinja.Compile(source)
}

// Render returns the prompt for a conversation.
func (t *Template) Render(c Conversation) (_ string, err error) {
	defer explain(&err)
	if len(c.Messages) == 0 {
		return "", errors.New("the conversation is empty; give at least one message")
	}
	compiled := t.compiled
	if len(c.Tools) > 0 && t.withTools != nil {
		if compiled, err = t.withTools(); err != nil {
			return "", err
		}
	}
	scope, err := t.scope(c)
	if err != nil {
		return "", err
	}
	prompt, err := compiled.RenderValues(scope)
	if err == nil && c.Continue {
		return cutAtMark(prompt)
	}
	return prompt, err
}

// scope has all that a template can name.
func (t *Template) scope(c Conversation) (_ map[string]jinja.Value, err error) {
	scope := map[string]jinja.Value{
		"add_generation_prompt": jinja.NewBool(true),
		"tools":                 jinja.None(),
		"documents":             jinja.None(),
	}
	for name, token := range t.specialTokens {
		scope[name] = jinja.NewString(token)
	}
	for name, variable := range c.Variables {
		if scope[name], err = fromGo(variable); err != nil {
			return nil, fmt.Errorf("variable %q: %w", name, err)
		}
	}
	if len(c.Tools) > 0 {
		if scope["tools"], err = toolList(c.Tools); err != nil {
			return nil, fmt.Errorf("the tools: %w", err)
		}
	}
	if c.Continue {
		c.Messages, scope["add_generation_prompt"] = markEnd(c.Messages), jinja.NewBool(false)
	}
	if scope["messages"], err = messageList(c.Messages); err != nil {
		return nil, err
	}
	functions := new(budget).functions()
	if functions[DateVariable], err = clock(scope[DateVariable]); err != nil {
		return nil, err
	}
	for name, call := range functions {
		scope[name] = jinja.NewCallable(name, call)
	}
	return scope, nil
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
