package chatformat

import "strings"

// A Kind says what a Part is.
type Kind int

// The kinds.
const (
	Text Kind = iota
	Reasoning
	Call
)

// A Part is a stretch of an answer. Only the last may still grow.
type Part struct {
	Kind Kind
	// ID and Name are a Call's.
	ID, Name string
	// Broken marks a Call that was cut off or is malformed. It is final once the Part has ended.
	Broken bool

	text   strings.Builder
	source string // of a broken call, as the model wrote it
	ended  bool
}

// Text returns the Part's text so far. A Call's is its arguments, which are a JSON object unless it is Broken.
func (p *Part) Text() string { return p.text.String() }

// A Delta is what one Part has gained.
type Delta struct {
	Part *Part
	Text string
	// First and Last are whether the Part begins and ends with it.
	First, Last bool
}

// Settle turns broken calls back into text, for an answer that was not streamed.
func Settle(parts []*Part) (settled []*Part) {
	for _, part := range parts {
		text := part.Text()
		switch {
		case part.Broken:
			text = part.source
		case part.Kind != Text:
			settled = append(settled, part)
			continue
		}
		if len(settled) == 0 || settled[len(settled)-1].Kind != Text {
			settled = append(settled, &Part{Kind: Text, ended: true})
		}
		settled[len(settled)-1].text.WriteString(text)
	}
	return settled
}

// Whole returns each part as one Delta.
func Whole(parts []*Part) []Delta {
	deltas := make([]Delta, len(parts))
	for i, part := range parts {
		deltas[i] = Delta{Part: part, Text: part.Text(), First: true, Last: true}
	}
	return deltas
}
