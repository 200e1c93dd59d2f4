package rows

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// readDocument reads a file that is one JSON value. That may be one row, or all of them in one of pandas' shapes
// or under one key.
func (r *Reader) readDocument(document Row, visit func(Row) error) error {
	var found []Row
	var err error
	switch {
	case len(document.Fields) == 0:
	case document.Has("columns", "data"):
		found, err = splitRows(document)
	case len(among(normalized(document), r.Prompts)) == 0:
		found, err = r.nestedRows(document)
	}
	if found == nil && err == nil {
		found, err = r.columnRows(document)
	}
	if err != nil {
		return err
	}
	if found == nil {
		return visit(document)
	}
	for i, row := range found {
		row.Line, row.Numbered = i+1, true
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}

func normalized(row Row) []string {
	names := row.Names()
	for i, name := range names {
		names[i] = Normalize(name)
	}
	return names
}

// items lists those of a list, named by their index, or of an object. It is nil for any other value.
func items(value json.RawMessage) (fields []Field) {
	if value[0] == '{' {
		return Members(value)
	}
	var list []json.RawMessage
	_ = json.Unmarshal(value, &list)
	for i, item := range list {
		fields = append(fields, Field{strconv.Itoa(i), item})
	}
	return fields
}

// splitRows reads pandas' orient="split".
func splitRows(document Row) (found []Row, _ error) {
	for i, values := range items(document.Get("data")) {
		names, cells := items(document.Get("columns")), items(values.Value)
		if values.Value[0] == '{' {
			found = append(found, Row{Fields: cells})
			continue
		}
		if len(cells) != len(names) {
			return nil, fmt.Errorf("row %d has %d values, and there are %d columns", i+1, len(cells), len(names))
		}
		for n := range cells {
			cells[n].Name = strings.Trim(string(names[n].Value), `"`)
			_ = json.Unmarshal(names[n].Value, &cells[n].Name) // A name may be a number.
		}
		found = append(found, Row{Fields: cells})
	}
	return found, nil
}

// nestedRows finds the rows of an object that has no prompt itself: its members, as in pandas' orient="index", or
// the items of the one list that holds rows.
func (r *Reader) nestedRows(document Row) ([]Row, error) {
	hasPrompt := func(f Field) bool {
		return f.Value[0] == '{' && len(among(normalized(Row{Fields: Members(f.Value)}), r.Prompts)) > 0
	}
	if !slices.ContainsFunc(document.Fields, func(f Field) bool { return !hasPrompt(f) }) {
		return rowsOf(document.Fields)
	}
	var lists, likely Row
	for _, f := range document.Fields {
		if list := items(f.Value); f.Value[0] == '[' && len(list) > 0 {
			lists.Fields = append(lists.Fields, f)
			if hasPrompt(list[0]) || slices.Contains([]string{"data", "prompts", "questions"}, Normalize(f.Name)) {
				likely.Fields = append(likely.Fields, f)
			}
		}
	}
	if len(likely.Fields) == 0 && len(lists.Fields) == 1 && (len(document.Fields) == 1 || items(lists.Fields[0].Value)[0].Value[0] == '{') {
		likely = lists
	}
	switch len(likely.Fields) {
	case 0:
		return nil, nil
	case 1:
		return rowsOf(items(likely.Fields[0].Value))
	}
	return nil, fmt.Errorf("the rows could be those under %s; save the ones that you want as a file of their own", strings.Join(likely.Names(), " or "))
}

func rowsOf(values []Field) ([]Row, error) {
	found := make([]Row, len(values))
	for i, f := range values {
		var err error
		if found[i], err = newRow(Row{Line: i + 1, Numbered: true}, f.Value); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// columnRows reads an object that has a list for each field, or an object by row as in pandas' orient="columns".
// It returns nil for an object that is one conversation.
func (r *Reader) columnRows(document Row) ([]Row, error) {
	prompts := among(normalized(document), r.Prompts)
	if len(prompts) == 0 || document.Get(prompts[0]) == nil {
		return nil, nil
	}
	column := document.Get(prompts[0])
	keys := items(column)
	if len(keys) == 0 || !r.isByColumns(document, prompts[0], keys) {
		return nil, nil
	}
	found := make([]Row, len(keys))
	for _, f := range document.Fields {
		values, isColumn := items(f.Value), f.Value[0] == column[0]
		if isColumn && !slices.EqualFunc(values, keys, func(a, b Field) bool { return a.Name == b.Name }) {
			return nil, fmt.Errorf("it has its rows by columns, but %q (%d values) does not line up with %q (%d)", f.Name, len(values), prompts[0], len(keys))
		}
		for i := range found {
			if isColumn {
				f.Value = values[i].Value
			}
			found[i].Fields = append(found[i].Fields, f)
		}
	}
	return found, nil
}

func (r *Reader) isByColumns(document Row, name string, values []Field) bool {
	label := document.Get(r.Labels...)
	switch first := values[0].Value[0]; {
	case document.Get(name)[0] == '{':
		return Row{Fields: values}.Get("content", "text") == nil // That would be one message.
	case label != nil:
		return label[0] == '['
	case first != '"' || slices.Contains(r.Lists, name):
		return first == '['
	}
	if len(values) > 1 {
		r.Note(fmt.Sprintf(`the list under %q was read as a column of prompts; if it is one conversation, name it "turns"`, name))
	}
	return true
}
