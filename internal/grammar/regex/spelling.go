package regex

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// A Spelling gives each character one sequence of bytes. With only one, expressions can be intersected and
// subtracted as bytes.
type Spelling uint8

// The spellings.
const (
	Plain  Spelling = iota // UTF-8
	Quoted                 // inside a JSON string, with only the escapes that it must have
)

// escape returns how a character is written, or "" if that is its UTF-8.
func (s Spelling) escape(r rune) string {
	if s == Plain || r >= ' ' && r != '"' && r != '\\' {
		return ""
	}
	if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
		return `\` + `"\bfnrt`[i:i+1]
	}
	return fmt.Sprintf(`\u%04x`, r)
}

// Spell returns the bytes of a text.
func (s Spelling) Spell(text string) string {
	var spelled strings.Builder
	for _, r := range text {
		if escape := s.escape(r); escape != "" {
			spelled.WriteString(escape)
		} else {
			spelled.WriteRune(r)
		}
	}
	return spelled.String()
}

// Any matches one character.
func (s Spelling) Any(t *expr.Table) expr.ID { return s.Class(t, 0, unicode.MaxRune) }

// Class matches one character of some ranges, which are pairs of a first and a last character.
func (s Spelling) Class(t *expr.Table, ranges ...rune) expr.ID {
	var ascii expr.ByteSet
	var forms []expr.ID
	t.Spend(len(ranges))
	for i := 0; i < len(ranges); i += 2 {
		low, high := ranges[i], ranges[i+1]
		for ; low <= high && low < utf8.RuneSelf; low++ {
			if escape := s.escape(low); escape != "" {
				forms = append(forms, t.Text(escape))
			} else {
				ascii.AddRange(byte(low), byte(low))
			}
		}
		// These are the characters of two, three and four bytes, without the surrogates.
		for _, span := range [...][2]rune{{0x80, 0x7ff}, {0x800, 0xd7ff}, {0xe000, 0xffff}, {0x10000, unicode.MaxRune}} {
			if first, last := max(low, span[0]), min(high, span[1]); first <= last {
				forms = append(forms, between(t, string(first), string(last)))
			}
		}
	}
	return t.Either(append(forms, t.Byte(ascii))...)
}

// between matches the UTF-8 from low to high, which have the same length.
func between(t *expr.Table, low, high string) expr.ID {
	if low == "" {
		return expr.Empty
	}
	first, last := low[0], high[0]
	if first == last {
		return t.Sequence(t.Range(first, first), between(t, low[1:], high[1:]))
	}
	lowest, highest := "\x80\x80\x80"[:len(low)-1], "\xbf\xbf\xbf"[:len(low)-1]
	lower, upper := expr.Nothing, expr.Nothing
	if low[1:] != lowest {
		lower = t.Sequence(t.Range(first, first), between(t, low[1:], highest))
		first++
	}
	if high[1:] != highest {
		upper = t.Sequence(t.Range(last, last), between(t, lowest, high[1:]))
		last--
	}
	return t.Either(lower, upper, t.Sequence(t.Range(first, last), between(t, lowest, highest)))
}
