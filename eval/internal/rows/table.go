package rows

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	// noDelimiter reads a table of one column, whose commas need no quotes.
	noDelimiter = '\x1f'
	padding     = " \t\u00a0"
)

func newCSV(text io.Reader, delimiter rune) *csv.Reader {
	r := csv.NewReader(text)
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = delimiter, -1, delimiter != '\t'
	return r
}

// splitLoosely splits one line, taking stray quotes as text.
func splitLoosely(line []byte, delimiter rune) []string {
	r := newCSV(bytes.NewReader(line), delimiter)
	r.LazyQuotes = true
	cells, _ := r.Read()
	return cells
}

// A table reads the rows below a header.
type table struct {
	header
	cells *csv.Reader
	body  *boundedReader
	// raw is the text that has been read, from the start of the row in hand.
	raw bytes.Buffer
}

func (r *Reader) readTable(text *bufio.Reader, h header, head []byte) pull {
	if h.doubt != "" {
		r.Note(h.doubt)
	} else if h.hasCaption() {
		r.Note(fmt.Sprintf("line %d was taken for the header, though it looks like a title; if it is one, name the prompt's column with --field", h.line))
	} else if h.delimiter == noDelimiter && hasColumns(head[h.end:]) {
		r.Note(fmt.Sprintf("line %d was taken for the header of one column, though the lines below look like a table; "+
			"if it is a title, name the prompt's column with --field", h.line))
	}
	_, _ = text.Discard(h.end) // The head has that much.
	t := &table{header: h, body: bounded(text)}
	t.cells = newCSV(io.TeeReader(t.body, &t.raw), h.delimiter)
	return t.next
}

// next returns a row without fields for one that is blank or repeats the header.
func (t *table) next() (Row, error) {
	cells, line, err := t.readCells()
	if err != nil {
		return Row{}, err
	}
	row := Row{Line: t.line + line, Cells: true}
	blank := func(cell string) bool { return strings.TrimSpace(cell) == "" }
	for len(cells) > 0 && blank(cells[len(cells)-1]) {
		cells = cells[:len(cells)-1]
	}
	if len(cells) > len(t.names) {
		return row, errorAt(row.Line, "it has %d cells and the header has %d; put quotes around text that holds %q",
			len(cells), len(t.names), t.delimiter)
	}
	cells = append(cells, make([]string, len(t.names)-len(cells))...)
	repeated := slices.EqualFunc(cells, t.names, func(cell, name string) bool { return Normalize(cell) == name })
	if repeated || blank(strings.Join(cells, "")) {
		return row, nil
	}
	for i, name := range t.names {
		if !strings.Contains(cells[i], "\n") {
			cells[i] = strings.Trim(cells[i], padding)
		}
		if name == "" && cells[i] != "" {
			name = fmt.Sprint("column_", i+1)
		}
		if name != "" {
			row.Fields = append(row.Fields, Field{name, Quote(cells[i])})
		}
	}
	return row, nil
}

// readCells forgives stray quotes within one line. It cannot forgive an open quote, which would swallow rows.
func (t *table) readCells() (cells []string, line int, err error) {
	start := t.cells.InputOffset()
	cells, err = t.cells.Read()
	raw := bytes.Trim(t.raw.Next(int(t.cells.InputOffset()-start)), "\n")
	t.body.read = 0
	var fault *csv.ParseError
	if !errors.As(err, &fault) {
		if err == nil {
			line, _ = t.cells.FieldPos(0)
		}
		return cells, line, err
	}
	if fault.StartLine == fault.Line {
		if errors.Is(err, csv.ErrBareQuote) {
			return splitLoosely(raw, t.delimiter), fault.Line, nil
		}
		if (t.delimiter == '\t' || t.delimiter == noDelimiter) && bytes.Count(raw, []byte(`"`))%2 == 0 {
			return strings.Split(string(raw), string(t.delimiter)), fault.Line, nil
		}
	}
	return nil, 0, errorAt(t.line+fault.StartLine, `a quote is not closed; inside quotes, write a quote as ""`)
}
