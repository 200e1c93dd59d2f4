package rows

import (
	"bufio"
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// BOMOverride reads UTF-8 and marked UTF-16. This file keeps the three other encodings that have been released.
// The libraries that guess them go by statistics, and would change the letters of a short file.

// widen decodes marked UTF-32, and UTF-16 that has no mark and starts with ASCII.
func widen(data *bufio.Reader) io.Reader {
	switch start, _ := data.Peek(4); {
	case string(start) == "\xff\xfe\x00\x00" || string(start) == "\x00\x00\xfe\xff":
		return utf32.UTF32(utf32.BigEndian, utf32.UseBOM).NewDecoder().Reader(data)
	case bytes.IndexByte(start, 0) == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder().Reader(data)
	case bytes.IndexByte(start, 0) == 1:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder().Reader(data)
	}
	return data
}

// legacyText reads what is not UTF-8 as Windows-1252, unless the file has UTF-8 too and so is damaged.
type legacyText struct {
	note             func(string)
	windows, unicode bool // what has come
}

func (l *legacyText) decode(piece []byte) (_ []byte, ok bool) {
	l.unicode = l.unicode || bytes.ContainsFunc(piece, func(r rune) bool { return r >= utf8.RuneSelf && r != utf8.RuneError })
	if !utf8.Valid(piece) {
		if !l.windows {
			l.note("the file is not Unicode, and was read as Windows-1252")
		}
		piece, _ = charmap.Windows1252.NewDecoder().Bytes(piece) // Every byte decodes.
		l.windows = true
	}
	return piece, !l.windows || !l.unicode
}
