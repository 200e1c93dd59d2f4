package rows

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const (
	// headerSearchLines is how far down a header may lie, below titles and notes.
	headerSearchLines = 30
	// subtitleLines is how many lines may lie between a title that looks like a header and the real one.
	subtitleLines = 3
	delimiters    = ",;\t|"
)

// ErrNoHeader reports a table with none of the columns that were looked for.
var ErrNoHeader = errors.New("no header names the prompt's column")

// A header is a table's row of names.
type header struct {
	names      []string // normalized; "" for a column without one
	delimiter  rune
	line       int
	start, end int // offsets
	// doubt, if not empty, tells of another way to read the file.
	doubt string
}

// findHeader takes the first line that names a prompt's column, unless a better header follows it closely.
func (r *Reader) findHeader(head []byte) (found header, ok bool) {
	number, end, since := 0, 0, 0
	for line := range bytes.Lines(head) {
		number, end = number+1, end+len(line)
		h := r.asHeader(line)
		h.line, h.start, h.end = number, end-len(line), end
		switch {
		case ok && bytes.Count(line, []byte(`"`))%2 == 1: // What follows is inside a cell.
			return found, ok
		case h.names != nil && !ok:
			found, ok = h, true
		case h.names != nil && r.supersedes(h, found, since, head[end:]):
			h.doubt = fmt.Sprintf("line %d was taken for a title, and line %d for the header", found.line, h.line)
			found, since = h, 0
		case ok && !isBlank(line):
			since++
		}
		if since > subtitleLines || number == headerSearchLines {
			break
		}
	}
	return found, ok
}

func isBlank(line []byte) bool { return len(bytes.Trim(line, delimiters+" \n\"")) == 0 }

// asHeader has no names unless the line names a prompt's column.
func (r *Reader) asHeader(line []byte) (h header) {
	for _, delimiter := range string(noDelimiter) + delimiters {
		names := splitLoosely(line, delimiter)
		for i, name := range names {
			names[i] = Normalize(name)
		}
		if len(among(names, r.Prompts)) > 0 && len(names) > len(h.names) {
			h.names, h.delimiter = names, delimiter
		}
	}
	return h
}

func among(names, known []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !slices.Contains(known, name) })
}

func (h header) named() []string {
	return slices.DeleteFunc(slices.Clone(h.names), func(name string) bool { return name == "" })
}

// hasCaption recognises a title such as "Eval set: id, prompt". pandas names a saved index "Unnamed: 0".
func (h header) hasCaption() bool {
	return strings.Contains(h.names[0], ":_") && !strings.HasPrefix(h.names[0], "unnamed:")
}

// supersedes reports whether an earlier line is only a title of the later one, which has the text below under it.
func (r *Reader) supersedes(later, earlier header, between int, below []byte) bool {
	sentence := func(name string) bool { return strings.Count(name, "_") > 3 || strings.ContainsAny(name, "?![]{}") }
	if slices.Equal(later.named(), earlier.named()) || slices.ContainsFunc(later.names, sentence) {
		return false
	}
	if len(later.named()) == 1 {
		return len(earlier.named()) == 1 && between == 0 || len(later.names) < len(earlier.names) && earlier.hasCaption()
	}
	if cells, _ := firstCells(below, later.delimiter); cells < 2 {
		return false
	}
	known := slices.Concat(r.Prompts, r.Labels, r.Others)
	gain := len(among(later.names, known)) - len(among(earlier.names, known))
	// A row may have the word "text" or "question" in a cell, but hardly in the column of that name.
	column := slices.IndexFunc(earlier.names, func(name string) bool { return slices.Contains(r.Prompts, name) })
	renames := column < len(later.names) && later.names[column] == earlier.names[column]
	otherShape := later.delimiter != earlier.delimiter || len(later.named()) > len(earlier.named())
	return gain > 0 || renames || otherShape || gain == 0 && earlier.hasCaption()
}

// firstCells counts the cells of a text's first row, and returns the text after it.
func firstCells(text []byte, delimiter rune) (int, []byte) {
	r := newCSV(bytes.NewReader(text), delimiter)
	r.LazyQuotes = true
	cells, _ := r.Read()
	return len(cells), text[r.InputOffset():]
}

// hasColumns reports whether a text's first rows all have the same number of cells, and more than one.
func hasColumns(text []byte) bool {
	return strings.ContainsFunc(delimiters, func(delimiter rune) bool {
		width, rest := firstCells(text, delimiter)
		rows := 1
		for cells := width; cells == width && rows <= headerSearchLines; rows++ {
			if cells, rest = firstCells(rest, delimiter); cells == 0 {
				return width > 1 && rows > 1
			}
		}
		return width > 1 && rows > headerSearchLines
	})
}

// looksLikeTable recognises a table whose file has no telling name, such as a spreadsheet's "Unicode text".
// Commas are too common in prompts to count, unless every cell is one word.
func (r *Reader) looksLikeTable(h header, head []byte) bool {
	sentence := func(name string) bool { return strings.ContainsAny(name, "_.?!") && !strings.HasSuffix(name, "_id") }
	above := bytes.Trim(head[:h.start], " \n")
	if len(above) == 0 || h.delimiter != '\t' {
		return h.delimiter == '\t' || h.delimiter != noDelimiter && h.line == 1 && !slices.ContainsFunc(h.names, sentence)
	}
	if cells, _ := firstCells(head[h.end:], '\t'); cells < 2 {
		r.Note(fmt.Sprintf("line %d looks like a table's header, but every line was read as a prompt; if it is a table, name the file .tsv", h.line))
		return false
	}
	// A spreadsheet pads its titles with tabs.
	if !bytes.HasSuffix(above, []byte("\t")) {
		r.Note(fmt.Sprintf("line %d looks like a table's header, so the lines above it were left out as titles; "+
			"if every line is a prompt, save them as JSON Lines", h.line))
	}
	return true
}
