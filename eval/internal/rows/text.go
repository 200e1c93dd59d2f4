package rows

import (
	"bufio"
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// headBytes is how much of a file is looked at to tell its format.
	headBytes = 1 << 20
	// pieceBytes is the most of a long line that is handled at once.
	pieceBytes    = 1 << 15
	byteOrderMark = "\uFEFF"
)

// A textReader gives a file's text as UTF-8, with "\n" for every line ending.
type textReader struct {
	pieces  *bufio.Scanner
	pending []byte
	line    int
	err     error
	legacy  legacyText
}

func newText(data *bufio.Reader, note func(string)) io.Reader {
	pieces := bufio.NewScanner(transform.NewReader(widen(data), unicode.BOMOverride(transform.Nop)))
	pieces.Buffer(make([]byte, 4*pieceBytes), 4*pieceBytes)
	pieces.Split(splitPieces)
	return &textReader{pieces: pieces, line: 1, legacy: legacyText{note: note}}
}

// splitPieces cuts text after each line ending, and a long line between two characters.
func splitPieces(data []byte, atEOF bool) (int, []byte, error) {
	end := bytes.IndexAny(data[:min(len(data), pieceBytes)], "\r\n")
	switch {
	case end >= 0 && (data[end] == '\n' || len(data) > end+2 || atEOF):
		size := 1
		for _, ending := range []string{"\r\r\n", "\r\n"} {
			if bytes.HasPrefix(data[end:], []byte(ending)) {
				size = len(ending)
			}
		}
		data[end] = '\n'
		return end + size, data[:end+1], nil
	case end < 0 && len(data) > pieceBytes:
		for end = pieceBytes; end > pieceBytes-utf8.UTFMax && !utf8.RuneStart(data[end]); {
			end--
		}
		return end, data[:end], nil
	case atEOF && len(data) > 0:
		return len(data), bytes.TrimRight(data, "\x1a"), nil // DOS's end mark.
	}
	return 0, nil, nil
}

func (t *textReader) Read(into []byte) (n int, err error) {
	for n < len(into) && t.err == nil {
		if len(t.pending) == 0 {
			t.pending, t.err = t.next()
		}
		copied := copy(into[n:], t.pending)
		n, t.pending = n+copied, t.pending[copied:]
	}
	return n, t.err
}

func (t *textReader) next() ([]byte, error) {
	if !t.pieces.Scan() {
		if err := t.pieces.Err(); err != nil {
			return nil, err
		}
		return nil, io.EOF
	}
	piece, ok := t.legacy.decode(t.pieces.Bytes())
	if !ok || bytes.IndexByte(piece, 0) >= 0 {
		if err := t.pieces.Err(); err != nil { // The data may end within a character.
			return nil, err
		}
		return nil, errorAt(t.line, "it holds bytes that are not text; save the file as UTF-8")
	}
	if bytes.HasSuffix(piece, []byte("\n")) {
		t.line++
	}
	return bytes.TrimLeft(piece, byteOrderMark), nil // Joining files leaves marks at the start of a line.
}

// unfence drops a Markdown fence around the whole text, as pasting from a chat leaves. Lines keep their numbers.
func unfence(r io.Reader) (*bufio.Reader, error) {
	const fence = "```"
	text := bufio.NewReaderSize(r, headBytes)
	if start, _ := text.Peek(len(fence)); string(start) != fence {
		return text, nil
	}
	whole, err := io.ReadAll(bounded(text))
	body, closed := bytes.CutSuffix(bytes.TrimRight(whole, " \n"), []byte("\n"+fence))
	if opening := bytes.IndexByte(body, '\n'); closed && opening >= 0 {
		whole = body[opening:]
	}
	return bufio.NewReaderSize(bytes.NewReader(whole), headBytes), err
}
