package decode

import (
	"bytes"
	"slices"

	"github.com/specdec/specdec/internal/tokenizer"
)

// answerText decodes an answer token by token and cuts it at a stop string.
type answerText struct {
	stream *tokenizer.Stream // nil without a tokenizer
	stops  [][]byte
	text   []byte
	// released is how much of text can no longer be cut. No stop string starts before it.
	released int
	// hidden has the special tokens from there on that text leaves out, and that a stop string spells.
	hidden []hiddenToken
	// A stop string counts only if it ends past this many bytes and hidden tokens.
	passed int
	stop   []byte // that has cut the text
}

type hiddenToken struct {
	at       int // in text
	spelling []byte
}

func newAnswerText(stream *tokenizer.Stream, stops []string, room int) answerText {
	a := answerText{stream: stream, text: make([]byte, 0, room)}
	for _, stop := range stops {
		a.stops = append(a.stops, []byte(stop))
	}
	return a
}

// add reports whether the token completes a stop string. An end token has no text.
// A stop string that an early token completes is passed over.
func (a *answerText) add(token int32, end, early bool) bool {
	if a.stream == nil {
		return false
	}
	spelling, skipped := a.stream.Special(token)
	spells := func(stop []byte) bool { return bytes.Contains(stop, spelling) }
	if spelling != nil && (skipped || end) && slices.ContainsFunc(a.stops, spells) {
		a.text = a.stream.Flush(a.text)
		a.hidden = append(a.hidden, hiddenToken{len(a.text), spelling})
	} else if !end {
		a.text = a.stream.Append(a.text, token)
	}
	if early {
		a.passed = len(a.text) + len(a.hidden)
	}
	return a.cut()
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

// cut ends the text at its first stop string. If it has none, cut releases all that cannot become one.
func (a *answerText) cut() bool {
	held := len(a.text)
	for start := a.released; start <= len(a.text) && len(a.stops) > 0; start++ {
		for _, stop := range a.stops {
			switch end, fits := a.compare(stop, start); {
			case fits && end > a.passed:
				a.text, a.released, a.stop = a.text[:start], start, stop
				return true
			case fits && end < 0:
				held = min(held, start)
			}
		}
	}
	a.released = held
	for len(a.hidden) > 0 && a.hidden[0].at < held {
		a.hidden, a.passed = a.hidden[1:], a.passed-1
	}
	return false
}

// compare reports whether a stop string fits the text from start on. Its end counts bytes and hidden tokens, and is
// -1 if the text ends first. A hidden token is read where the stop string spells it, and skipped elsewhere.
func (a *answerText) compare(stop []byte, start int) (end int, fits bool) {
	at := start
	for i := 0; ; i++ {
		next := len(a.text)
		if i < len(a.hidden) {
			if next = a.hidden[i].at; next < start {
				continue
			}
		}
		n := min(len(stop), next-at)
		switch {
		case !bytes.Equal(stop[:n], a.text[at:at+n]):
			return 0, false
		case n == len(stop):
			return at + n + i, true
		case i == len(a.hidden):
			return -1, true
		}
		if stop, at = bytes.TrimPrefix(stop[n:], a.hidden[i].spelling), next; len(stop) == 0 {
			return at + i + 1, true
		}
	}
}
