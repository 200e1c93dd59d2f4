package chatformat

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/chat"
	"github.com/specdec/specdec/internal/grammar"
)

// In harmony an answer is messages, each with a header that names its channel and perhaps a recipient:
//
//	<|channel|>analysis<|message|>…<|end|>
//	<|start|>assistant<|channel|>commentary to=functions.name <|constrain|>json<|message|>{…}
func harmonySyntax() syntax {
	turn := grammar.Repeat(grammar.Mark(chat.HarmonyTurn), 0, 1) // The prompt has the first.
	return syntax{
		name: "harmony", probe: "to=functions.probe" + chat.HarmonyChannel, single: true,
		messages: (*Parser).harmony, call: harmonyCall, fit: fitToHarmony, efforts: []string{"low", "medium", "high"},
		frame: func(calls, text grammar.Part) grammar.Part {
			return grammar.Sequence(turn, grammar.Either(calls, grammar.Sequence(grammar.Mark(chat.HarmonyFinal), text)))
		},
	}
}

func harmonyCall(name string, parameters []byte) grammar.Part {
	channel, recipient := grammar.Mark(chat.HarmonyChannel+"commentary"), grammar.Text(" to=functions."+name)
	kind := grammar.Either(grammar.Text(" json"), grammar.Sequence(grammar.Regexp(" ?"), grammar.Mark(chat.HarmonyConstrain+"json")))
	return grammar.Sequence(
		grammar.Either(grammar.Sequence(channel, recipient), grammar.Sequence(recipient, channel)),
		grammar.Repeat(kind, 0, 1), grammar.Mark(chat.HarmonyMessage), grammar.Arguments(parameters))
}

var (
	harmonyRecipient = regexp.MustCompile(`to=functions\.([^\s<]+)`)
	harmonyAnalysis  = regexp.MustCompile(regexp.QuoteMeta(chat.HarmonyChannel) + `\s*analysis`)
)

// harmony reads a whole answer. One that goes on with a message of the prompt has no header at first.
func (p *Parser) harmony() {
	for p.more() {
		var header strings.Builder
		p.mark = p.at
		if slices.ContainsFunc([]string{chat.HarmonyStart, chat.HarmonyChannel, "to=functions."}, p.peek) {
			end := p.until(func(text string) { header.WriteString(text) }, chat.HarmonyMessage)
			p.at += len(end)
		}
		switch recipient := harmonyRecipient.FindStringSubmatch(header.String()); {
		case recipient != nil && len(p.reading.Tools) > 0:
			p.harmonyCall(recipient[1])
		case harmonyAnalysis.MatchString(header.String()):
			p.thought()
		default:
			end := p.until(p.writeText, chat.HarmonyEnd)
			p.at += len(end)
			p.endPart()
		}
	}
}

func (p *Parser) harmonyCall(name string) {
	p.mark = p.at
	whole := p.arguments(p.beginCall(name))
	end := p.until(func(string) {}, chat.HarmonyEnd)
	if !whole {
		p.giveUp()
	}
	p.at += len(end)
}

// fitToHarmony avoids what the template refuses or drops: a tool without a description, calls with both text and
// reasoning, and system messages after the first.
func fitToHarmony(c *chat.Conversation) {
	for i, tool := range c.Tools {
		var described struct{ Description *string }
		if json.Unmarshal(tool, &described) == nil && described.Description == nil {
			c.Tools[i] = append([]byte(`{"description": "", `), strings.TrimSpace(string(tool))[1:]...)
		}
	}
	instructions := chat.Message{Role: "system"}
	var turns []chat.Message
	for _, message := range c.Messages {
		if message.Role == "system" || message.Role == "developer" {
			instructions.Content = join(instructions.Content, "\n\n", message.Content)
			continue
		}
		if len(message.Calls) > 0 {
			message.Content, message.Reasoning = "", join(message.Reasoning, "\n", message.Content)
		}
		turns = append(turns, message)
	}
	c.Messages = append([]chat.Message{instructions}, turns...)
}
