package chatformat

import (
	"encoding/json"
	"strings"

	"github.com/specdec/specdec/internal/grammar"
)

const (
	gemmaOpen, gemmaClose = "<|tool_call>", "<tool_call|>"
	gemmaQuote            = `<|"|>`

	maxNesting = 200
)

func gemmaSyntax() syntax {
	return syntax{
		name: "gemma4", probe: gemmaOpen + "call:probe{key:", openers: []string{gemmaOpen}, marks: []string{gemmaOpen, gemmaClose, gemmaQuote},
		read: (*Parser).gemma, call: gemmaCall,
	}
}

func gemmaCall(name string, parameters []byte) grammar.Part {
	return grammar.Sequence(grammar.Mark(gemmaOpen), grammar.Text("call:"+name), grammar.QuotedArguments(parameters, gemmaQuote), grammar.Mark(gemmaClose))
}

// gemma reads <|tool_call>call:name{key:<|"|>text<|"|>,other:[1,true]}<tool_call|>, and writes it as JSON.
func (p *Parser) gemma() bool {
	if p.take(gemmaOpen); !p.take("call:") {
		return false
	}
	name, mark := p.word("{", gemmaClose)
	if mark != "{" {
		return false
	}
	call := p.beginCall(name)
	if !p.gemmaItems(&call.text, "{", "}", 0) {
		return false
	}
	p.endCall(call)
	p.close(gemmaClose)
	return true
}

// gemmaItems reads an object or an array, after its opening bracket.
func (p *Parser) gemmaItems(out *strings.Builder, opening, closing string, depth int) bool {
	out.WriteString(opening)
	for separator := ""; !p.take(closing); separator = ", " {
		out.WriteString(separator)
		if opening == "{" && !p.gemmaKey(out) || !p.gemmaValue(out, depth+1) || !p.take(",") && !p.peek(closing) {
			return false
		}
	}
	out.WriteString(closing)
	return true
}

func (p *Parser) gemmaKey(out *strings.Builder) bool {
	if p.peek(gemmaQuote) || p.peek(`"`) {
		ok := p.gemmaValue(out, 0) && p.take(":")
		out.WriteString(": ")
		return ok
	}
	p.skipSpace()
	key, mark := p.word(":", "}", gemmaClose)
	out.WriteString(quote(key) + ": ")
	return mark == ":"
}

func (p *Parser) gemmaValue(out *strings.Builder, depth int) bool {
	switch {
	case depth > maxNesting:
		return false
	case p.take("{"):
		return p.gemmaItems(out, "{", "}", depth)
	case p.take("["):
		return p.gemmaItems(out, "[", "]", depth)
	case p.take(gemmaQuote):
		return streamString(out, func(write func(string)) bool { return p.until(write, gemmaQuote) != "" && p.take(gemmaQuote) })
	case p.peek(`"`): // The model sometimes falls back on JSON's strings.
		text, ok := p.string()
		out.WriteString(quote(text))
		return ok
	}
	var word strings.Builder
	p.until(func(text string) { word.WriteString(text) }, ",", "}", "]", "<")
	text := strings.TrimSpace(word.String())
	if raw := fromPython(text); json.Valid([]byte(raw)) { // The template prints null as None.
		out.WriteString(raw)
	} else {
		out.WriteString(quote(text))
	}
	return text != ""
}
