package server

import (
	"encoding/json"

	"github.com/specdec/specdec"
)

// constrain gives the call the constraint that a member asks for.
func (c *call) constrain(f fields, name string, compile func() (*specdec.Constraint, error)) {
	other, taken := c.fieldNames["Constraint"]
	if f.require(!taken, name, "cannot be combined with %s", other); f.invalid != nil {
		return
	}
	constraint, err := compile()
	f.require(err == nil, name, "%v", err)
	c.request.Constraint, c.fieldNames["Constraint"] = constraint, f.path+name
}

func (c *call) constrainToObject(f fields, name string) {
	c.constrain(f, name, func() (*specdec.Constraint, error) { return specdec.JSONObject(), nil })
}

// readSchema reads a JSON Schema, which may have been written into a string, and reports whether there was one.
func (c *call) readSchema(f fields, name string) bool {
	var schema json.RawMessage
	if f.isText(name) {
		schema = []byte(f.needText(name))
	} else if schema = f.take(name); schema == nil {
		return false
	}
	c.constrain(f, name, func() (*specdec.Constraint, error) { return specdec.JSONSchema(schema) })
	return true
}

// readFormat reads the form of the answer, as OpenAI and Anthropic write it. Only chat completions nest the schema.
func (c *call) readFormat(f fields) {
	described := func(f fields) {
		f.ignore("name", "description", "strict") // A schema is always enforced, and never shown.
		f.require(c.readSchema(f, "schema"), "schema", "is missing")
	}
	switch f.oneOf("type", "text", "json_object", "json_schema") {
	case "json_object":
		if !c.readSchema(f, "schema") { // llama.cpp's addition
			c.constrainToObject(f, "type")
		}
	case "json_schema":
		if !f.object("json_schema", described) {
			described(f)
		}
	}
}

// readConstraint reads OpenAI's response_format, and what vLLM and llama.cpp have beside it.
func (c *call) readConstraint(f fields) {
	f.object("response_format", c.readFormat)
	c.readSchema(f, "json_schema")
	c.readGuides(f, "guided_")
	f.object("structured_outputs", func(f fields) {
		c.readGuides(f, "")
		var object bool
		if f.flag("json_object", &object); object {
			c.constrainToObject(f, "json_object")
		}
	})
}

func (c *call) readGuides(f fields, prefix string) {
	c.readSchema(f, prefix+"json")
	var pattern string
	if f.text(prefix+"regex", &pattern) {
		c.constrain(f, prefix+"regex", func() (*specdec.Constraint, error) { return specdec.Regexp(pattern) })
	}
	if raw := f.take(prefix + "choice"); raw != nil {
		choices, ok := oneOrMany[string](raw)
		f.require(ok, prefix+"choice", "must be a list of strings")
		c.constrain(f, prefix+"choice", func() (*specdec.Constraint, error) { return specdec.Choice(choices...) })
	}
}
