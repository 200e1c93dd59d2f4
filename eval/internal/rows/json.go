package rows

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
)

var (
	// jsonStart tells objects and lists of them from prose such as "[INST] Hello" or "{name}, write a poem".
	jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"|^\s*\[\s*"(?:[^"\\\n]|\\.)*"\s*(,|\]\s*$)`)
	// dataStart is an object that has its rows under "data", after any members without a list or object in them.
	dataStart = regexp.MustCompile(`^\s*\{[^{}\[\]]*"data"\s*:\s*\[\s*\{`)
)

// A jsonReader reads values that follow each other, as in JSON Lines, or stand in one array.
type jsonReader struct {
	decoder *json.Decoder
	text    *boundedReader
	// unseen is the text from offset on that the decoder has read, so that its lines are counted once.
	unseen bytes.Buffer
	offset int64
	line   int
}

func (r *Reader) readJSON(text io.Reader, head []byte, visit func(Row) error) error {
	j := &jsonReader{text: bounded(text), line: 1}
	j.decoder = json.NewDecoder(io.TeeReader(j.text, &j.unseen))
	switch {
	case isOneArray(head):
		return j.finish(j.array(visit))
	case len(head) == headBytes && dataStart.Match(head) && endsLater(head):
		return j.finish(j.data(visit))
	}
	for first := true; j.decoder.More(); first = false {
		row, err := j.next()
		if err == nil && first && !j.decoder.More() {
			return j.finish(r.readDocument(row, visit))
		}
		if err == nil {
			err = visit(row)
		}
		if err != nil {
			return err
		}
	}
	return j.finish(nil)
}

// isOneArray tells an array of rows from JSON Lines whose rows are lists.
func isOneArray(head []byte) bool {
	first, rest, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	return bytes.HasPrefix(first, []byte("[")) && (len(rest) == 0 || !json.Valid(first))
}

// endsLater reports whether the first value goes on past the head.
func endsLater(head []byte) bool {
	return errors.Is(json.NewDecoder(bytes.NewReader(head)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

func (j *jsonReader) array(visit func(Row) error) error {
	_, _ = j.decoder.Token() // The opening bracket.
	for number, last := 1, 0; j.decoder.More(); number++ {
		row, err := j.next()
		if err != nil {
			return err
		}
		sharesLine := row.Line == last
		if last = row.Line; sharesLine {
			row.Line, row.Numbered = number, true
		}
		if err := visit(row); err != nil {
			return err
		}
	}
	_, err := j.decoder.Token()
	return j.fault(err, "the array is not closed; the file may be cut short")
}

// data streams the rows of an object that matches dataStart.
func (j *jsonReader) data(visit func(Row) error) error {
	_, _ = j.decoder.Token() // The opening brace.
	for read := false; j.decoder.More(); {
		key, err := j.decoder.Token()
		if key == "data" && !read {
			read, err = true, j.array(visit)
		} else if err == nil {
			err = j.decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	_, err := j.decoder.Token()
	return j.fault(err, "the object is not closed; the file may be cut short")
}

// fault words an error in the JSON, and passes on one from reading the file.
func (j *jsonReader) fault(err error, message string) error {
	if _, syntax := errors.AsType[*json.SyntaxError](err); syntax || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errorAt(j.advance(j.decoder.InputOffset()), "%s", message)
	}
	return err
}

// advance moves to the first value at or after an offset, and returns its line.
func (j *jsonReader) advance(offset int64) int {
	rest := bytes.TrimLeft(j.unseen.Bytes()[max(offset-j.offset, 0):], " \t\n,")
	passed := j.unseen.Next(j.unseen.Len() - len(rest))
	j.line, j.offset = j.line+bytes.Count(passed, []byte("\n")), j.offset+int64(len(passed))
	return j.line
}

func (j *jsonReader) next() (Row, error) {
	start := j.decoder.InputOffset()
	var value json.RawMessage
	err := j.decoder.Decode(&value)
	line := j.advance(start)
	j.text.read = 0
	if _, syntax := errors.AsType[*json.SyntaxError](err); syntax {
		return Row{}, errorAt(line, "the row that starts here is not valid JSON: %w", err)
	}
	if err != nil {
		return Row{}, j.fault(err, "the row that starts here is cut short")
	}
	return newRow(Row{Line: line}, value)
}

// newRow gives a row the fields of a value.
func newRow(row Row, value json.RawMessage) (Row, error) {
	switch value[0] {
	case '{':
		row.Fields = Members(value)
	case '"', '[':
		row.Fields = []Field{{Bare, value}}
	default:
		return row, row.Errorf("a row must be an object, a list or a string, and this is %.20s", value)
	}
	return row, nil
}

// finish checks that nothing follows the rows.
func (j *jsonReader) finish(err error) error {
	if err != nil {
		return err
	}
	end := j.decoder.InputOffset()
	for {
		line := j.advance(end)
		if j.unseen.Len() > 0 {
			return errorAt(line, "unexpected %.20q after the last row", j.unseen.Bytes())
		}
		if n, err := j.unseen.ReadFrom(io.LimitReader(j.text, pieceBytes)); n == 0 {
			return err
		}
	}
}

// Members lists the members of a valid object in order.
func Members(object json.RawMessage) []Field {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token()
	var fields []Field
	for decoder.More() {
		key, _ := decoder.Token()
		var field Field
		field.Name, _ = key.(string)
		_ = decoder.Decode(&field.Value)
		fields = append(fields, field)
	}
	return fields
}
