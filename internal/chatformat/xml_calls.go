package chatformat

import (
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strings"
)

// taggedXML reads Qwen3-Coder's <function=name><parameter=key>value</parameter></function>, and writes it as JSON.
func (p *Parser) taggedXML() bool {
	p.take(callOpen)
	if p.peek("{") { // fine-tunes fall back on Qwen3's way
		return p.taggedJSON()
	}
	if !p.take(functionOpen) {
		return false
	}
	name, mark := p.word(">")
	if mark == "" || !p.parameters(p.beginCall(name)) {
		return false
	}
	p.close(callClose)
	return true
}

func (p *Parser) parameters(call *Part) bool {
	tool, _ := p.tool(call.Name)
	var schema any
	_ = json.Unmarshal(tool.Parameters, &schema) // without one, each value's look decides its type
	call.text.WriteString("{")
	for separator := ""; p.take(parameterOpen); separator = ", " {
		key, mark := p.word(">")
		if mark == "" {
			return false
		}
		call.text.WriteString(separator + quote(key) + ": ")
		if !p.parameter(&call.text, memberTypes(schema, key)) {
			return false
		}
	}
	if !p.take(functionClose) && !p.peek(callClose) {
		return false
	}
	call.text.WriteString("}")
	p.endCall(call)
	return true
}

// parameter reads a value that may have any of some types. Only one that must be a string can stream.
func (p *Parser) parameter(out *strings.Builder, types []string) bool {
	if slices.Equal(types, []string{"string"}) {
		return streamString(out, p.bareValue)
	}
	var text strings.Builder
	whole := p.bareValue(func(piece string) { text.WriteString(piece) })
	if whole {
		out.WriteString(typed(text.String(), types))
	}
	return whole
}

// bareValue hands on a value without the line breaks around it. A </parameter> ends it only before another tag of
// the call, so that a file which mentions one stays whole.
func (p *Parser) bareValue(write func(string)) bool {
	if p.sees("\n") {
		p.at++
	}
	for {
		mark := p.until(write, "\n"+parameterClose, parameterClose)
		if mark == "" {
			return false
		}
		p.at += len(mark)
		if p.peek(parameterOpen) || p.peek(functionClose) || p.peek(callClose) {
			return true
		}
		write(mark)
	}
}

// typed writes a bare value as JSON.
func typed(text string, types []string) string {
	raw := fromPython(strings.TrimSpace(text))
	var value any
	if json.Unmarshal([]byte(raw), &value) != nil {
		return quote(text)
	}
	kind := typeOf(value)
	fits := slices.Contains(types, kind) || kind == "integer" && slices.Contains(types, "number")
	if kind == "string" || !fits && slices.Contains(types, "string") {
		return quote(text)
	}
	return raw
}

var (
	pythonWord   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|True|False|None`)
	pythonEscape = strings.NewReplacer(`\\`, `\\`, `\'`, `'`, `\"`, `\"`, `"`, `\"`, `\x`, `\u00`)
)

// fromPython leaves JSON as it is. Templates show values as Python prints them, so models write ['a', None] too.
func fromPython(text string) string {
	return pythonWord.ReplaceAllStringFunc(text, func(word string) string {
		switch word[0] {
		case '"':
			return word
		case '\'':
			return `"` + pythonEscape.Replace(word[1:len(word)-1]) + `"`
		case 'N':
			return "null"
		}
		return strings.ToLower(word)
	})
}

func typeOf(value any) string {
	switch value := value.(type) {
	case nil:
		return "null"
	case bool:
		return "boolean"
	case string:
		return "string"
	case []any:
		return "array"
	case float64:
		if value == math.Trunc(value) {
			return "integer"
		}
		return "number"
	}
	return "object"
}

// memberTypes lists the types that an object's schema names for a member, once each.
func memberTypes(root any, key string) (types []string) {
	for _, object := range branches(root, root) {
		properties, _ := object["properties"].(map[string]any)
		member, declared := properties[key]
		if !declared {
			member = object["additionalProperties"]
		}
		for _, schema := range branches(root, member) {
			names, _ := schema["type"].([]any)
			for _, name := range append(names, schema["type"]) {
				if name, ok := name.(string); ok {
					types = append(types, name)
				}
			}
			values, _ := schema["enum"].([]any)
			if value, ok := schema["const"]; ok {
				values = append(values, value)
			}
			for _, value := range values {
				types = append(types, typeOf(value))
			}
		}
	}
	slices.Sort(types)
	return slices.Compact(types)
}

// branches lists a schema with those that it refers to or combines.
func branches(root, schema any) (all []map[string]any) {
	const most = 256 // references may form a loop
	for queue := []any{schema}; len(queue) > 0 && len(all) < most; queue = queue[1:] {
		object, ok := queue[0].(map[string]any)
		if !ok {
			continue
		}
		all = append(all, object)
		if reference, ok := object["$ref"].(string); ok {
			queue = append(queue, follow(root, reference))
		}
		for _, keyword := range [...]string{"anyOf", "oneOf", "allOf"} {
			list, _ := object[keyword].([]any)
			queue = append(queue, list[:min(len(list), most)]...)
		}
	}
	return all
}

// follow resolves a reference such as #/$defs/Name, or returns nil.
func follow(value any, reference string) any {
	for _, key := range strings.Split(reference, "/")[1:] {
		object, _ := value.(map[string]any)
		value = object[strings.NewReplacer("~1", "/", "~0", "~").Replace(key)]
	}
	return value
}
