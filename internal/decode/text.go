package decode

import (
	"bytes"

	"github.com/specdec/specdec/internal/tokenizer"
)

// answerText decodes an answer token by token and cuts it at a stop string.
type answerText struct {
	stream *tokenizer.Stream // nil without a tokenizer
	stops  [][]byte
	text   []byte
	// released is how much of text can no longer be cut. No stop string starts before it.
	released int
}

func newAnswerText(stream *tokenizer.Stream, stops []string, room int) answerText {
	a := answerText{stream: stream, text: make([]byte, 0, room)}
	for _, stop := range stops {
		a.stops = append(a.stops, []byte(stop))
	}
	return a
}

// add reports whether the token completes a stop string.
func (a *answerText) add(token int32) bool {
	if a.stream == nil {
		return false
	}
	a.text = a.stream.Append(a.text, token)
	stopped := a.cut()
	if stopped {
		return true
	}
	for a.released < len(a.text) && !a.mayStop(a.text[a.released:]) {
		a.released++
	}
	return false
}

// finish releases the rest of an answer that no stop string has cut, and reports whether one does now.
func (a *answerText) finish() bool {
	if a.stream != nil {
		a.text = a.stream.Flush(a.text)
	}
	stopped := a.cut()
	a.released = len(a.text)
	return stopped
}

func (a *answerText) cut() bool {
	end := len(a.text)
	for _, stop := range a.stops {
		if i := bytes.Index(a.text[a.released:], stop); i >= 0 {
			end = min(end, a.released+i)
		}
	}
	if end == len(a.text) {
		return false
	}
	a.text, a.released = a.text[:end], end
	return true
}

func (a *answerText) mayStop(tail []byte) bool {
	for _, stop := range a.stops {
		if bytes.HasPrefix(stop, tail) {
			return true
		}
	}
	return false
}
