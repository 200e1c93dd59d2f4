package chatformat

import (
	"encoding/json"
	"strings"
)

// taggedJSON reads <tool_call>, a call or a list of calls, and </tool_call>.
func (p *Parser) taggedJSON() bool {
	p.take(callOpen)
	if !p.callOrList() {
		return false
	}
	p.close(callClose)
	return true
}

// bareJSON reads Llama's calls, which nothing but a tool's name tells from other JSON.
func (p *Parser) bareJSON() bool {
	for p.call(true) {
		p.close(";")
		if p.mark = p.at; !p.peek("{") {
			return true
		}
	}
	return false
}

// mistral reads [TOOL_CALLS] and a list of calls, or else one name[CALL_ID]id[ARGS]{…}.
func (p *Parser) mistral() bool {
	p.take(mistralCalls)
	if p.peek("[") {
		return p.callOrList()
	}
	name, mark := p.word(mistralID, mistralArguments)
	if mark == mistralID {
		_, mark = p.word(mistralArguments) // a model may repeat its ids, so the call gets a new one
	}
	return mark != "" && p.arguments(p.beginCall(name))
}

func (p *Parser) callOrList() bool {
	if !p.take("[") {
		return p.call(false)
	}
	for !p.take("]") {
		if !p.call(false) {
			return false
		}
		p.take(",")
		if p.mark = p.at; !p.peek("{") {
			p.close("]")
			break
		}
	}
	return true
}

// call reads {"name": …, "arguments": …} with its members in any order. The arguments stream if the name came first.
// The call is whole once they are, whatever follows.
func (p *Parser) call(onlyKnown bool) bool {
	if !p.take("{") {
		return false
	}
	var name string
	var early strings.Builder // arguments that came before the name
	whole := false
	for !p.take("}") {
		key, ok := p.string()
		switch ok = ok && p.take(":"); {
		case !ok:
		case key == "name" && name == "":
			name, ok = p.string()
			_, known := p.tool(name)
			ok = ok && name != "" && (known || !onlyKnown)
		case whole || early.Len() > 0 || key != "arguments" && key != "parameters":
			ok = (name != "" || !onlyKnown || key == "type") && p.value(new(strings.Builder))
		case name == "":
			ok = p.value(&early)
		default:
			whole = p.arguments(p.beginCall(name))
			ok = whole
		}
		if !ok {
			return whole
		}
		p.take(",")
	}
	if whole || name == "" {
		return whole
	}
	arguments, ok := asObject(early.String())
	if ok {
		call := p.beginCall(name)
		call.text.WriteString(arguments)
		p.endCall(call)
	}
	return ok
}

// arguments reads a call's arguments, and ends it if they are whole.
func (p *Parser) arguments(call *Part) bool {
	if p.peek("{") {
		if !p.value(&call.text) {
			return false
		}
	} else {
		var raw strings.Builder
		ok := p.value(&raw)
		arguments, isObject := asObject(raw.String())
		if !ok || !isObject {
			return false
		}
		call.text.WriteString(arguments)
	}
	p.endCall(call)
	return true
}

// asObject takes no arguments or null for an empty object, and unwraps an object that was written into a string.
func asObject(raw string) (string, bool) {
	var inner string
	if json.Unmarshal([]byte(raw), &inner) == nil {
		raw = inner
	}
	if raw = strings.TrimSpace(raw); raw == "" {
		return "{}", true
	}
	return raw, raw[0] == '{' && json.Valid([]byte(raw))
}
