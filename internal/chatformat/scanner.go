package chatformat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

const whiteSpace = " \t\r\n"

// A scanner reads a text that is still arriving. Its methods wait for as much of it as they need, so their callers
// are written as if it were all there.
type scanner struct {
	text strings.Builder
	at   int
	// wait returns once there is more text, or false at its end.
	wait func() bool
}

func (s *scanner) rest() string { return s.text.String()[s.at:] }

// more reports whether any text is left.
func (s *scanner) more() bool {
	for s.rest() == "" {
		if !s.wait() {
			return false
		}
	}
	return true
}

// sees reports whether mark comes next.
func (s *scanner) sees(mark string) bool {
	for len(s.rest()) < len(mark) && strings.HasPrefix(mark, s.rest()) && s.wait() {
		continue
	}
	return strings.HasPrefix(s.rest(), mark)
}

func (s *scanner) skipSpace() {
	for s.more() && strings.IndexByte(whiteSpace, s.rest()[0]) >= 0 {
		s.at++
	}
}

// take passes white space and mark, if they come next.
func (s *scanner) take(mark string) bool {
	start := s.at
	s.skipSpace()
	if !s.sees(mark) {
		s.at = start
		return false
	}
	s.at += len(mark)
	return true
}

// peek is take without moving on.
func (s *scanner) peek(mark string) bool {
	start := s.at
	defer func() { s.at = start }()
	return s.take(mark)
}

// close passes a mark that may be left out, or cut short by the end of the text.
func (s *scanner) close(mark string) {
	if !s.take(mark) && strings.HasPrefix(mark, strings.TrimLeft(s.rest(), whiteSpace)) {
		s.at = s.text.Len()
	}
}

// until hands on the text before the first of some marks, and returns that mark, or "" at the end of the text.
func (s *scanner) until(write func(string), marks ...string) string {
	var initials string
	for _, mark := range marks {
		initials += mark[:1]
	}
	for s.more() {
		text := s.rest()
		if i := strings.IndexAny(text, initials); i > 0 {
			text = text[:i]
		} else if i == 0 {
			for _, mark := range marks {
				if s.sees(mark) {
					return mark
				}
			}
			text = text[:1]
		}
		s.at += len(text)
		write(text)
	}
	return ""
}

// word reads a name up to one of some marks, and passes that mark. It returns "" for both if there is no such name.
func (s *scanner) word(marks ...string) (word, mark string) {
	start := s.at
	mark = s.until(func(string) {}, append(marks, "\n")...)
	word = strings.TrimSpace(s.text.String()[start:s.at])
	if word == "" || mark == "" || mark == "\n" {
		s.at = start
		return "", ""
	}
	s.at += len(mark)
	return word, mark
}

// value copies one JSON value to an empty out as it arrives, and reports whether it is whole and valid.
// It escapes the line breaks and tabs that models leave in strings.
func (s *scanner) value(out *strings.Builder) bool {
	depth, quoted, escaped := 0, false, false
	for s.skipSpace(); s.more(); {
		c := s.rest()[0]
		switch {
		case escaped:
			escaped = false
		case quoted:
			quoted, escaped = c != '"', c == '\\'
		case c == '<', depth == 0 && strings.IndexByte(",]}", c) >= 0: // what follows the value, or a tag in a broken one
			return json.Valid([]byte(out.String()))
		case c == '"':
			quoted = true
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
		s.at++
		if quoted && c < ' ' {
			fmt.Fprintf(out, `\u%04x`, c)
			continue
		}
		out.WriteByte(c)
		if depth == 0 && !quoted && strings.IndexByte(`"]}`, c) >= 0 {
			return json.Valid([]byte(out.String()))
		}
	}
	return false
}

// string reads a JSON string.
func (s *scanner) string() (text string, ok bool) {
	var raw strings.Builder
	ok = s.peek(`"`) && s.value(&raw) && json.Unmarshal([]byte(raw.String()), &text) == nil
	return text, ok
}

// quote writes a JSON string.
func quote(text string) string {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string cannot fail
	return strings.TrimSuffix(quoted.String(), "\n")
}

// streamString writes a text as a JSON string while read hands it on. It closes the string if read says that it is whole.
func streamString(out *strings.Builder, read func(write func(string)) bool) bool {
	out.WriteString(`"`)
	whole := read(func(text string) {
		quoted := quote(text)
		out.WriteString(quoted[1 : len(quoted)-1])
	})
	if whole {
		out.WriteString(`"`)
	}
	return whole
}
