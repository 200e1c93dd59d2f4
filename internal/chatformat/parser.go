package chatformat

import (
	"iter"
	"slices"
	"strings"
)

// A Reading says what to look for in an answer. With the zero value, it is one Text, unchanged.
type Reading struct {
	// Tools, if there are any, switch on the search for calls.
	Tools []Tool
	// Separate takes the reasoning out of the text, and Hide then drops it.
	Separate, Hide bool
	// Thinking is set if the prompt ends inside the reasoning.
	Thinking bool
	// Constrained is set if a grammar makes the answer either calls or a text of its own, which must stay as it is.
	Constrained bool
}

// A Parser splits an answer into parts as it arrives. How the answer is cut into pieces makes no difference.
type Parser struct {
	scanner
	format  *Format
	reading Reading
	resume  func() (struct{}, bool)
	stop    func()

	parts    []*Part
	thinking bool
	space    string // held back, since it is dropped before a call
	trimming bool   // line breaks at the start of a part are only layout
	mark     int    // where the text began that has yet to prove a call

	takenParts, takenText int
	announced             bool // Take has given out the start of the next part
}

// NewParser returns a Parser, which must be ended.
func (f *Format) NewParser(reading Reading) *Parser {
	p := &Parser{format: f, reading: reading}
	p.resume, p.stop = iter.Pull(func(yield func(struct{}) bool) {
		ended := false
		p.wait = func() bool {
			ended = ended || !yield(struct{}{})
			return !ended
		}
		p.answer()
	})
	return p
}

// Add takes the answer's next piece, which must end with a whole character.
func (p *Parser) Add(text string) {
	p.text.WriteString(text)
	p.resume()
}

// End ends the answer, and frees the Parser. It may be called again.
func (p *Parser) End() { p.stop() }

// Thinking reports whether the answer so far ends inside its reasoning.
func (p *Parser) Thinking() bool { return p.thinking }

// Parts returns the answer so far.
func (p *Parser) Parts() []*Part { return p.parts }

// Take returns what the parts have gained since the last call.
func (p *Parser) Take() (deltas []Delta) {
	for _, part := range p.parts[p.takenParts:] {
		delta := Delta{Part: part, Text: part.Text()[p.takenText:], First: !p.announced, Last: part.ended}
		if delta.Text != "" || delta.First || delta.Last {
			deltas = append(deltas, delta)
		}
		p.takenText, p.announced = part.text.Len(), true
		if part.ended {
			p.takenParts, p.takenText, p.announced = p.takenParts+1, 0, false
		}
	}
	return deltas
}

func (p *Parser) answer() {
	if p.format.syntax.messages != nil {
		p.format.syntax.messages(p)
		return
	}
	if p.format.readsReasoning(p.reading) {
		p.reasoning()
	}
	var openers []string
	if len(p.reading.Tools) > 0 {
		if openers = p.format.syntax.openers; openers == nil {
			p.calls()
		}
	}
	if p.reading.Constrained && !slices.ContainsFunc(openers, p.peek) {
		openers = nil
	}
	for p.until(p.writeText, openers...) != "" {
		p.calls()
	}
	if len(p.parts) == 0 && !p.trimming && p.space != "" {
		p.begin(&Part{Kind: Text})
	}
	p.endPart()
}

// endPart ends the part that may still grow, with the space that was held back.
func (p *Parser) endPart() {
	if part := p.open(); part != nil {
		part.text.WriteString(p.space)
		part.ended = true
	}
	p.space, p.trimming = "", false
}

// reasoning reads the reasoning, if the answer starts with it. No call is looked for in it, even if it stays in the text.
func (p *Parser) reasoning() {
	if p.reading.Thinking || p.take(p.format.ThinkOpen) {
		p.thought()
	}
}

// thought reads reasoning whose opening mark lies between mark and here.
func (p *Parser) thought() {
	write := p.writeText
	switch {
	case !p.reading.Separate:
		write(p.text.String()[p.mark:p.at])
	case p.reading.Hide:
		write = func(string) {}
	default:
		write = func(text string) { p.write(Reasoning, text) }
	}
	p.thinking, p.trimming = true, p.reading.Separate
	mark := p.until(write, p.format.ThinkClose)
	p.at += len(mark)
	p.thinking = false
	if !p.reading.Separate {
		write(mark)
		return
	}
	p.space = ""
	if part := p.open(); part != nil {
		part.ended = true
	}
}

// calls reads a run of calls. What turns out to be none goes back to the text.
func (p *Parser) calls() {
	p.mark = p.at
	if !p.format.syntax.read(p) {
		p.giveUp()
	}
}

// giveUp breaks off the call that began at mark.
func (p *Parser) giveUp() {
	source := p.text.String()[p.mark:p.at]
	if part := p.open(); part != nil && part.Kind == Call {
		part.Broken, part.ended, part.source = true, true, p.space+source
		p.space = ""
	} else {
		p.writeText(source)
	}
}

// open returns the part that may still grow, or nil.
func (p *Parser) open() *Part {
	if len(p.parts) == 0 || p.parts[len(p.parts)-1].ended {
		return nil
	}
	return p.parts[len(p.parts)-1]
}

func (p *Parser) begin(part *Part) *Part {
	if last := p.open(); last != nil {
		last.ended = true
	}
	p.parts = append(p.parts, part)
	return part
}

func (p *Parser) beginCall(name string) *Part {
	return p.begin(&Part{Kind: Call, ID: p.format.newID(), Name: name})
}

func (p *Parser) endCall(call *Part) {
	call.ended, p.mark, p.space, p.trimming = true, p.at, "", true
}

func (p *Parser) writeText(text string) { p.write(Text, text) }

func (p *Parser) write(kind Kind, text string) {
	body := text
	if kind == Reasoning || len(p.reading.Tools) > 0 || p.trimming && p.open() == nil {
		body = strings.TrimRight(text, whiteSpace)
	}
	if body == "" {
		p.space += text
		return
	}
	body, p.space = p.space+body, text[len(body):]
	part := p.open()
	if part == nil {
		part = p.begin(&Part{Kind: kind})
		if p.trimming && p.reading.Constrained {
			body = strings.TrimLeft(body, whiteSpace)
		} else if p.trimming {
			body = strings.TrimLeft(body, "\r\n")
		}
	}
	part.text.WriteString(body)
}

func (p *Parser) tool(name string) (Tool, bool) {
	for _, tool := range p.reading.Tools {
		if tool.Name == name {
			return tool, true
		}
	}
	return Tool{}, false
}
