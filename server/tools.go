package server

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/chatformat"
	"github.com/specdec/specdec/internal/grammar"
	"github.com/specdec/specdec/internal/opaque"
)

// toolName leaves out what ends a name in one of the formats.
var toolName = regexp.MustCompile(`^[\pL\pN_.:/-]{1,128}$`)

// A namespace is a group of functions, which only Responses has. The zero value is none.
type namespace struct{ name, description string }

// qualify returns the name under which the model sees a function, since templates know no namespaces.
func (n namespace) qualify(name string) string {
	if n.name == "" || n.name == "functions" { // the default one
		return name
	}
	return strings.TrimSuffix(n.name, "__") + "__" + name
}

// A toolSource is where a request has a function, and what it calls it.
type toolSource struct{ field, namespace, name string }

// readTool reads a function whose schema lies under a given name.
func (c *call) readTool(f fields, schemaName string, group namespace) *chatformat.Tool {
	var shown struct {
		Name        string          `json:"name"`
		Description string          `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
	}
	name := f.needText("name")
	shown.Name, shown.Parameters = group.qualify(name), f.take(schemaName)
	f.text("description", &shown.Description)
	shown.Description = strings.Join(nonEmpty([]string{group.description, shown.Description}), "\n\n")
	f.require(toolName.MatchString(shown.Name), "name", "must be 1 to 128 letters, digits or any of _ - . : /")
	f.require(c.toolIndex(shown.Name) < 0, "name", "another tool is called %.128q too", shown.Name)
	f.require(shown.Parameters == nil || shown.Parameters[0] == '{', schemaName, "must be a JSON Schema, as an object")
	tool := chatformat.Tool{Name: shown.Name, Definition: encode(shown), Parameters: shown.Parameters}
	f.flag("strict", &tool.Strict)
	f.ignore("cache_control", "defer_loading", "eager_input_streaming")
	c.toolSources[tool.Name] = toolSource{strings.TrimSuffix(strings.TrimSuffix(f.path, "."), ".function"), group.name, name}
	c.tools = append(c.tools, tool)
	c.choice.Tools = c.tools
	return &c.tools[len(c.tools)-1]
}

func (c *call) toolIndex(name string) int { return slices.IndexFunc(c.tools, named(name)) }

func named(name string) func(chatformat.Tool) bool {
	return func(tool chatformat.Tool) bool { return tool.Name == name }
}

// allowTool reads the name of a tool that the answer may call, to the exclusion of those that are not named.
func (c *call) allowTool(f fields) {
	if !c.choice.Narrowed {
		c.allowNoTools()
	}
	name := f.needText("name")
	i := c.toolIndex(name)
	if f.require(i >= 0, "name", "no tool is called %.128q", name) && !slices.ContainsFunc(c.choice.Tools, named(name)) {
		c.choice.Tools = append(c.choice.Tools, c.tools[i])
	}
}

func (c *call) allowNoTools() { c.choice.Tools, c.choice.Narrowed = nil, true }

// readToolChoice reads OpenAI's tool_choice and parallel_tool_calls, after the tools.
func (c *call) readToolChoice(f fields) {
	parallel := true
	f.flag("parallel_tool_calls", &parallel)
	c.choice.Single = !parallel
	if f.isText("tool_choice") {
		mode := f.oneOf("tool_choice", "auto", "none", "required")
		if c.choice.Required = mode == "required"; mode == "none" {
			c.allowNoTools()
		}
	}
	function := func(f fields) { flatOrNested(f, "function", c.allowTool) }
	f.object("tool_choice", func(f fields) {
		if f.oneOf("type", "function", "allowed_tools") == "function" {
			function(f)
			c.choice.Required, c.choice.Single = true, true
			return
		}
		flatOrNested(f, "allowed_tools", func(f fields) {
			c.allowNoTools()
			c.choice.Required = f.oneOf("mode", "auto", "required") == "required"
			f.list("tools", maxTools, func(f fields) {
				f.oneOf("type", "function")
				function(f)
			})
		})
	})
	c.checkToolChoice(f)
}

func (c *call) checkToolChoice(f fields) {
	f.require(!c.choice.Required || len(c.choice.Tools) > 0, "tool_choice", "asks for a call, but there are no tools")
}

// flatOrNested reads members that chat completions put in an object of their own, and Responses does not.
func flatOrNested(f fields, name string, read func(fields)) {
	if !f.object(name, read) {
		read(f)
	}
}

// readArguments reads an earlier call's arguments, which OpenAI writes into a string and templates want as an object.
// A string that holds no object is wrapped in one: a client sends back the broken call that a stream gave it, and a refusal
// would end its conversation for good.
func readArguments(f fields, name string) json.RawMessage {
	var text string
	if !f.isText(name) {
		text = string(f.take(name))
		f.require(text == "" || text[0] == '{', name, "must be a JSON object, or a string that holds one")
	} else {
		text = strings.TrimSpace(f.needText(name))
	}
	switch {
	case text == "":
		return []byte("{}")
	case text[0] != '{' || !json.Valid([]byte(text)):
		return encode(record{"INVALID_JSON": text})
	}
	return []byte(text)
}

// enforceTools returns the constraint that holds an answer to the call's choice of tools, and to its own constraint.
func (s *Server) enforceTools(c *call) (*specdec.Constraint, error) {
	own := c.request.Constraint
	var other *grammar.Part
	switch {
	case own != nil && s.format.Framed() && !c.conversation.Continue:
		other = new((*opaque.Open(own)).Part())
	case len(c.tools) == 0, own == nil && !c.choice.Binds():
		return own, nil
	case len(c.choice.Tools) == 0 && (own != nil || c.request.IgnoreEnd):
		return own, nil
	case own != nil:
		other = new((*opaque.Open(own)).Part())
	default:
		c.fieldNames["Constraint"] = "tools"
	}
	compiled, err := grammar.Compile(s.format.Grammar(c.choice, other))
	if err == nil {
		return opaque.New[specdec.Constraint](compiled), nil
	}
	if fault, ok := errors.AsType[*chatformat.ToolError](err); ok {
		return nil, badField(c.toolSources[fault.Name].field, "invalid_value", "%v", err)
	}
	return nil, badField("tools", "invalid_value", "their calls cannot be enforced: %v", err)
}
