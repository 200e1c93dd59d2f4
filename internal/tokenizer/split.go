package tokenizer

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/dlclark/regexp2/v2"
)

// A span is a stretch of the text on its way to the model.
type span struct {
	text  string
	first bool // it starts the whole text
}

// emit passes on the part of s between two offsets, unless that is empty.
func (s span) emit(start, end int, next func(span)) {
	if start < end {
		next(span{text: s.text[start:end], first: s.first && start == 0})
	}
}

// A splitter is a pre-tokenizer: it cuts a span into smaller ones, and may respell them.
type splitter func(s span, next func(span))

// gpt2Pattern is built into the ByteLevel pre-tokenizer.
const gpt2Pattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// cutAt ends a span after each match of pattern and, if matches are isolated, also before each.
// Tokenizers' patterns look ahead, which package regexp cannot.
func cutAt(pattern string, isolated bool) (splitter, error) {
	re, err := regexp2.Compile(pattern, regexp2.OptionMaxBacktrackingStackSize(-1))
	if err != nil {
		return nil, fmt.Errorf("pattern %q is not supported: %w", pattern, err)
	}
	return func(s span, next func(span)) {
		matches, _ := re.FindAllStringIndex(s.text, -1) // fails only on limits, and none is set
		done := 0
		for _, match := range matches {
			if isolated {
				s.emit(done, match[0], next)
				done = match[0]
			}
			s.emit(done, match[1], next)
			done = match[1]
		}
		s.emit(done, len(s.text), next)
	}, nil
}

// digits separates numbers from other text, and digits from each other if individual.
func digits(individual bool) splitter {
	return func(s span, next func(span)) {
		start, afterDigit := 0, false
		for at, char := range s.text {
			digit := unicode.IsNumber(char)
			if digit != afterDigit || digit && individual {
				s.emit(start, at, next)
				start = at
			}
			afterDigit = digit
		}
		s.emit(start, len(s.text), next)
	}
}

// metaspace writes spaces as mark, starts a span with one as scheme says, and may cut before each.
func metaspace(mark, scheme string, split bool) splitter {
	return func(s span, next func(span)) {
		s.text = strings.ReplaceAll(s.text, " ", mark)
		if (scheme == "always" || scheme == "first" && s.first) && !strings.HasPrefix(s.text, mark) {
			s.text = mark + s.text
		}
		start := 0
		for at := range s.text {
			if split && strings.HasPrefix(s.text[at:], mark) {
				s.emit(start, at, next)
				start = at
			}
		}
		s.emit(start, len(s.text), next)
	}
}

func prefixSpace(s span, next func(span)) {
	if !strings.HasPrefix(s.text, " ") {
		s.text = " " + s.text
	}
	next(s)
}

// spellBytes writes each byte as a character of the byte-level alphabet.
func spellBytes(s span, next func(span)) {
	var spelled strings.Builder
	spelled.Grow(2 * len(s.text))
	for i := range len(s.text) {
		spelled.WriteRune(spell(s.text[i]))
	}
	s.text = spelled.String()
	next(s)
}

// In the byte-level alphabet a printable Latin-1 byte stands for itself. The other bytes,
// 0x00 to 0x20, 0x7F to 0xA0 and 0xAD, take the characters from U+0100 on.
const (
	spelledNull       = 0x100
	spelledDelete     = 0x121
	spelledSoftHyphen = 0x143
)

func spell(b byte) rune {
	switch {
	case b <= ' ':
		return spelledNull + rune(b)
	case b >= 0x7F && b <= 0xA0:
		return spelledDelete + rune(b-0x7F)
	case b == 0xAD:
		return spelledSoftHyphen
	}
	return rune(b)
}

// appendUnspelled appends the bytes that token spells, or the token itself if it leaves the alphabet.
func appendUnspelled(dst []byte, token string) []byte {
	start := len(dst)
	for _, char := range token {
		b := byte(char)
		switch {
		case char == spelledSoftHyphen:
			b = 0xAD
		case char >= spelledDelete:
			b = byte(char - spelledDelete + 0x7F)
		}
		if spell(b) != char {
			return append(dst[:start], token...)
		}
		dst = append(dst, b)
	}
	return dst
}
