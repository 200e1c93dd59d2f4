// Package rows streams files of records as people and their programs save them: JSON in its usual shapes, CSV,
// TSV, plain lines and Parquet, compressed or not.
package rows

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// A Row is one record. A line of plain text, or a JSON string, is a Row with the one field Bare.
type Row struct {
	// Line is where it starts, from 1. If Numbered, the file has no line for each row, and it counts rows.
	Line     int
	Numbered bool
	// Cells is whether it is a table's, in which a list may stand as text.
	Cells  bool
	Fields []Field
}

// Bare names the field of a row that is only text.
const Bare = "prompt"

// A Field is a named value of a Row.
type Field struct {
	Name  string
	Value json.RawMessage
}

// Place says where the row is, such as "line 3".
func (r Row) Place() string {
	if r.Numbered {
		return fmt.Sprint("row ", r.Line)
	}
	return fmt.Sprint("line ", r.Line)
}

func errorAt(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", line, fmt.Errorf(format, args...))
}

// A Reader knows some fields by name, spelled as Normalize does. They show it a table's header and a JSON file's shape.
type Reader struct {
	// Prompts may hold the prompt, and those of them in Lists always hold a list.
	Prompts, Lists []string
	// Labels name or group a row. Others are the remaining known fields.
	Labels, Others []string
	// Note is told what was assumed.
	Note func(string)
}

// Read passes visit each row of a file, until either fails. The file's name hints at its format.
func (r *Reader) Read(file io.Reader, name string, visit func(Row) error) error {
	data, packed, err := unpack(file)
	if err != nil {
		return err
	}
	if packed {
		file = nil
	}
	head, _ := data.Peek(512) // An error comes again with the next read.
	if startsWith(parquetStart)(head) {
		return readParquet(data, file).all(visit)
	}
	if err := refuseBinary(head); err != nil {
		return err
	}
	text, err := unfence(newText(data, r.Note))
	if err != nil {
		return err
	}
	return r.readText(text, strings.ToLower(filepath.Ext(Unpacked(name))), visit)
}

func (r *Reader) readText(text *bufio.Reader, extension string, visit func(Row) error) error {
	head, err := text.Peek(headBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if slices.Contains([]string{".json", ".jsonl", ".ndjson"}, extension) || jsonStart.Match(head) {
		return r.readJSON(text, head, visit)
	}
	h, found := r.findHeader(head)
	switch isTable := extension == ".csv" || extension == ".tsv"; {
	case found && (isTable || r.looksLikeTable(h, head)):
		return r.readTable(text, h, head).all(visit)
	case isTable && len(bytes.TrimSpace(head)) > 0:
		first, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
		return fmt.Errorf("%w (%s); the file starts with %.80q", ErrNoHeader, strings.Join(r.Prompts, ", "), first)
	}
	return readLines(text, visit)
}

func readLines(text io.Reader, visit func(Row) error) error {
	lines := bufio.NewScanner(text)
	lines.Buffer(nil, MaxBytes)
	for number := 1; lines.Scan(); number++ {
		if line := strings.TrimSpace(lines.Text()); line != "" {
			if err := visit(Row{Line: number, Fields: []Field{{Bare, Quote(line)}}}); err != nil {
				return err
			}
		}
	}
	return lines.Err()
}

// A pull gives the next row of a file, and io.EOF after the last.
type pull func() (Row, error)

// all passes visit each row until it returns an error.
func (next pull) all(visit func(Row) error) error {
	for {
		row, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && row.Fields != nil {
			err = visit(row)
		}
		if err != nil {
			return err
		}
	}
}

// Normalize spells a field's name so that "Question ID" and "question_id" are the same.
func Normalize(name string) string {
	if !strings.ContainsFunc(name, func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') }) {
		return name
	}
	return strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(name), "-", " ")), "_")
}

// Get returns the value of the first of names that the row has, or nil. A null counts as absent.
func (r Row) Get(names ...string) json.RawMessage {
	for _, name := range names {
		for _, field := range r.Fields {
			if Normalize(field.Name) == name && string(field.Value) != "null" {
				return field.Value
			}
		}
	}
	return nil
}

// Has reports whether the row has all of names.
func (r Row) Has(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return r.Get(name) == nil })
}

// Names lists the row's fields in order.
func (r Row) Names() []string {
	names := make([]string, len(r.Fields))
	for i, field := range r.Fields {
		names[i] = field.Name
	}
	return names
}

// JSON is the row as one compact object, with its fields in order.
func (r Row) JSON() json.RawMessage {
	object := bytes.NewBufferString("{")
	for i, field := range r.Fields {
		if i > 0 {
			object.WriteByte(',')
		}
		object.Write(Quote(field.Name))
		object.WriteByte(':')
		_ = json.Compact(object, field.Value) // The readers only make valid values.
	}
	object.WriteByte('}')
	return object.Bytes()
}

// Quote is a text as JSON.
func Quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return quoted
}

// Errorf describes a fault in the row.
func (r Row) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", r.Place(), fmt.Errorf(format, args...))
}
