package tokenizer

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

const replacement = string(utf8.RuneError)

// decoder says how tokens become text.
type decoder struct {
	byteLevel    bool   // tokens are spelled in the byte-level alphabet
	mark         string // stands for a space in tokens
	bareFirst    bool   // the first token's marks are dropped instead
	byteFallback bool   // <0xNN> is a byte
	strip        int    // spaces to drop from the start of the text
}

// appendPiece appends the bytes that a token stands for.
func (d decoder) appendPiece(dst []byte, token string) []byte {
	if d.byteLevel {
		return appendUnspelled(dst, token)
	}
	if b, ok := d.fallbackByte(token); ok {
		return append(dst, b)
	}
	if d.mark != "" {
		token = strings.ReplaceAll(token, d.mark, " ")
	}
	return append(dst, token...)
}

func (d decoder) fallbackByte(token string) (byte, bool) {
	if !d.byteFallback || len(token) != len("<0xNN>") || token[:3] != "<0x" || token[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(b), err == nil
}

// Decode returns the text of ids. Ids outside the vocabulary give nothing, and bytes that
// are not UTF-8 give U+FFFD.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	stream := t.NewStream()
	stream.keepSpecial = !skipSpecial
	var text []byte
	for _, id := range ids {
		text = stream.Append(text, id)
	}
	return string(stream.Flush(text))
}

// A Stream decodes one token at a time. Its output, joined, equals Decode(ids, true), and no
// part of it ends inside a character. It is not safe for concurrent use.
type Stream struct {
	tokenizer   *Tokenizer
	keepSpecial bool
	kept        []int32 // special tokens that are spelled in any case
	started     bool
	strip       int    // leading spaces still to drop
	held        []byte // bytes whose text depends on tokens to come
}

// NewStream returns a Stream at the start of a text.
func (t *Tokenizer) NewStream() *Stream {
	return &Stream{tokenizer: t, strip: t.decoder.strip, held: make([]byte, 0, 256)}
}

// ContinueStream returns a Stream in the middle of a text, where SentencePiece keeps a leading space.
func (t *Tokenizer) ContinueStream() *Stream {
	s := t.NewStream()
	s.started, s.strip = true, 0
	return s
}

// Append appends to dst the text that id completes. A run of <0xNN> tokens is held until it
// ends, because one bad byte turns all of the run into U+FFFD.
func (s *Stream) Append(dst []byte, id int32) []byte {
	t := s.tokenizer
	if !t.has(id) || t.special[id] && !s.keeps(id) {
		return dst
	}
	first := !s.started
	s.started = true
	if t.decoder.byteLevel {
		s.held = append(s.held, t.pieces[id]...)
		return s.releaseCharacters(dst)
	}
	if b, ok := t.decoder.fallbackByte(t.tokens[id]); ok {
		s.held = append(s.held, b)
		return dst
	}
	if first && t.decoder.bareFirst {
		for part := range strings.SplitSeq(t.tokens[id], t.decoder.mark) {
			dst = append(dst, part...)
		}
		return dst
	}
	return s.write(s.Flush(dst), t.pieces[id])
}

// Flush appends to dst what is still held, at the end of the text.
func (s *Stream) Flush(dst []byte) []byte {
	held := s.held
	s.held = held[:0]
	if utf8.Valid(held) {
		return s.write(dst, held)
	}
	if s.tokenizer.decoder.byteLevel {
		held = held[:1] // one unfinished character
	}
	for range held {
		dst = s.write(dst, []byte(replacement))
	}
	return dst
}

func (s *Stream) write(dst, text []byte) []byte {
	for ; s.strip > 0 && len(text) > 0; s.strip-- {
		if text[0] != ' ' {
			s.strip = 0
			break
		}
		text = text[1:]
	}
	return append(dst, text...)
}

// releaseCharacters moves to dst all that is held but an unfinished character. As in Rust and
// Python, a character that is cut short gives one U+FFFD, not one for each of its bytes.
func (s *Stream) releaseCharacters(dst []byte) []byte {
	rest := s.held
	for utf8.FullRune(rest) {
		char, size := utf8.DecodeRune(rest)
		for char == utf8.RuneError && size < len(rest) && !utf8.FullRune(rest[:size+1]) {
			size++
		}
		dst, rest = utf8.AppendRune(dst, char), rest[size:]
	}
	s.held = append(s.held[:0], rest...)
	return dst
}
