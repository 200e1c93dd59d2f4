package chatformat

import (
	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/grammar"
)

// The marks of the formats.
const (
	callOpen, callClose           = "<tool_call>", "</tool_call>"
	functionOpen, functionClose   = "<function=", "</function>"
	parameterOpen, parameterClose = "<parameter=", "</parameter>"

	mistralCalls, mistralID, mistralArguments = "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"
)

// A syntax is one way to write calls.
type syntax struct {
	name string
	// probe is part of how it writes Detect's call, without white space.
	probe string
	// openers end the text before a call. Without any, calls can only be the whole answer.
	openers []string
	// marks are those of its texts that may be special tokens.
	marks []string
	// read parses from an opener on, and reports whether all was well.
	read func(*Parser) bool

	// call is the grammar of one call. Calls stand between before and after, with separator between them.
	call          func(name string, parameters []byte) grammar.Part
	before, after []string
	separator     string

	single   bool // a message has one call at most
	shortIDs bool // ids must be nine letters or digits

	// These are for a syntax that frames all of an answer, and not only its calls. messages parses it, and frame is
	// the grammar of one that is calls or a text.
	messages func(*Parser)
	frame    func(calls, text grammar.Part) grammar.Part
	// fit, if set, changes a copy of a conversation to suit the template. efforts replaces those that it seems to take.
	fit     func(*chat.Conversation)
	efforts []string
}

func syntaxes() []syntax {
	tags, brackets := []string{callOpen, callClose}, []string{mistralCalls, mistralID, mistralArguments}
	return []syntax{
		{
			name: "qwen3", probe: callOpen + `{"name":"probe","arguments":{"key"`,
			openers: tags[:1], marks: tags, read: (*Parser).taggedJSON, call: taggedCall, separator: "\n",
		},
		{
			name: "qwen3-coder", probe: callOpen + functionOpen + "probe>" + parameterOpen,
			openers: []string{callOpen, functionOpen}, // The model often leaves out the outer tag.
			marks:   tags, read: (*Parser).taggedXML, call: xmlCall, separator: "\n",
		},
		listSyntax(),
		{
			name: "mistral-nemo", probe: mistralCalls + `[{"name":"probe"`, shortIDs: true,
			openers: brackets[:1], marks: brackets, read: (*Parser).mistral,
			call: nemoCall, before: []string{mistralCalls, "["}, separator: ", ", after: []string{"]"},
		},
		{
			name: "mistral", probe: mistralCalls + "probe[", shortIDs: true,
			openers: brackets[:1], marks: brackets, read: (*Parser).mistral, call: mistralCall,
		},
		gemmaSyntax(),
		harmonySyntax(),
		{name: "llama3", probe: `{"name":"probe","parameters":{"key"`, single: true, read: (*Parser).bareJSON, call: llamaCall},
	}
}

// listSyntax is SmolLM2's, and the generic prompt's.
func listSyntax() syntax {
	return syntax{
		name: "smollm2", probe: callOpen + `[{"name":"probe"`,
		openers: []string{callOpen}, marks: []string{callOpen, callClose}, read: (*Parser).taggedJSON,
		call: listedCall, before: []string{callOpen, "["}, separator: ", ", after: []string{"]", callClose},
	}
}
