package rows

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// pythonToken is a string, a mark or a word of a Python literal.
var pythonToken = regexp.MustCompile(`^\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\[\]{},:]|[-+.\w]+)`)

// List reads a list that a table's cell holds as text: in JSON, or as pandas prints a list or a NumPy array.
// It returns nil for any other text.
func List(cell string) json.RawMessage {
	cell = strings.TrimSpace(cell)
	if !strings.HasPrefix(cell, "[") || !strings.HasSuffix(cell, "]") {
		return nil
	}
	if json.Valid([]byte(cell)) {
		return json.RawMessage(cell)
	}
	var list []byte
	for cell != "" {
		match := pythonToken.FindStringSubmatch(cell)
		if match == nil {
			return nil
		}
		token := jsonToken(match[1])
		if len(list) > 0 && strings.IndexByte(`"}`, list[len(list)-1]) >= 0 && strings.IndexByte(`"{`, token[0]) >= 0 {
			list = append(list, ',') // NumPy leaves commas out.
		}
		list, cell = append(list, token...), cell[len(match[0]):]
	}
	if !json.Valid(list) {
		return nil
	}
	return list
}

func jsonToken(token string) string {
	switch token {
	case "None", "nan":
		return "null"
	case "True", "False":
		return strings.ToLower(token)
	}
	mark := token[0]
	if mark != '\'' && mark != '"' {
		return token
	}
	var text []rune
	for rest := token[1 : len(token)-1]; rest != ""; {
		r, _, tail, err := strconv.UnquoteChar(rest, mark)
		if err != nil {
			r, tail = rune(rest[0]), rest[1:] // Python keeps a backslash that escapes nothing.
		}
		text, rest = append(text, r), tail
	}
	return string(Quote(string(text)))
}
