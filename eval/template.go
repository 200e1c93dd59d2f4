package eval

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/specdec/specdec/eval/internal/rows"
)

// placeholder is a field's name in braces, or a doubled brace. Any other brace, as in \boxed{}, is text.
var placeholder = regexp.MustCompile(`\{\{|\}\}|\{[\pL_][\pL\pN_ .-]*\}`)

// A promptTemplate makes a prompt of a row's fields.
type promptTemplate string

// fieldOf is empty for a doubled brace.
func fieldOf(match string) string { return rows.Normalize(strings.Trim(match, "{}")) }

func (t promptTemplate) fields() (names []string) {
	for _, match := range placeholder.FindAllString(string(t), -1) {
		if name := fieldOf(match); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// fill gives nil if every field is empty.
func (t promptTemplate) fill(row rows.Row) (_ json.RawMessage, err error) {
	filled, open := false, 0
	text := placeholder.ReplaceAllStringFunc(string(t), func(match string) string {
		name := fieldOf(match)
		switch {
		case match == "{{":
			open++
			return "{"
		case match == "}}" && open > 0:
			open--
			return "}"
		case name == "": // It closes two single braces, as in \boxed{\frac{1}{2}}.
			return match
		}
		if !hasColumn(row, name) {
			err = fmt.Errorf("the prompt template names %s, and the row has %q; write {{ and }} for braces that are text", match, row.Names())
		}
		text := fieldText(row.Get(name))
		filled = filled || strings.TrimSpace(text) != ""
		return text
	})
	if !filled {
		return nil, err
	}
	return rows.Quote(text), err
}

// fieldText gives each item of a list a line, and an object as JSON.
func fieldText(value json.RawMessage) string {
	var items []json.RawMessage
	switch {
	case value != nil && value[0] == '{':
		return string(value)
	case json.Unmarshal(value, &items) != nil:
		return scalar(value)
	}
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = fieldText(item)
	}
	return strings.Join(lines, "\n")
}
