package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// fromGo converts a variable by way of its JSON.
func fromGo(variable any) (jinja.Value, error) {
	text, err := json.Marshal(variable)
	if err != nil {
		return jinja.Undefined(), err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decodeValue(decoder)
}

// decodeValue reads one JSON value as Python does: keys stay in order, and 1.0 is not 1.
func decodeValue(decoder *json.Decoder) (jinja.Value, error) {
	token, err := decoder.Token()
	switch token := token.(type) {
	case json.Number:
		if integer, err := token.Int64(); err == nil {
			return jinja.NewInt(integer), nil
		}
		float, err := token.Float64()
		return jinja.NewFloat(float), err
	case json.Delim:
		return decodeCollection(decoder, token)
	}
	return jinja.FromGoValue(token), err
}

func decodeCollection(decoder *json.Decoder, opener json.Delim) (jinja.Value, error) {
	var items []jinja.Value
	for decoder.More() {
		item, err := decodeValue(decoder)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	if _, err := decoder.Token(); err != nil || opener == '[' {
		return jinja.NewList(items), err
	}
	dict := jinja.NewDict()
	for entry := range slices.Chunk(items, 2) {
		dict.AsDict().Set(entry[0].AsString(), entry[1])
	}
	return dict, nil
}

// toText is how Jinja2 prints a value.
func toText(value jinja.Value) string {
	switch {
	case value.IsUndefined():
		return ""
	case value.IsString():
		return value.AsString()
	}
	return repr(value)
}

// shown prepares an operand of ~, which the engine prints as Jinja2 does only if it is a string or an integer.
func shown(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	if args[0].IsInt() || args[0].IsString() {
		return args[0], nil
	}
	if _, err := weigh(args, named); err != nil {
		return jinja.Undefined(), err
	}
	return stringify(args, named)
}

// listed prepares a value for the tests iterable and sequence, which in Jinja2 pass more than lists.
func listed(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	if value := args[0]; value.IsUndefined() || value.IsString() || value.IsDict() {
		return jinja.NewList(nil), nil
	}
	return args[0], nil
}

// repr is Python's.
func repr(value jinja.Value) string {
	var parts []string
	switch {
	case value.IsString():
		return reprString(value.AsString())
	case value.IsFloat():
		return formatFloat(value.AsFloat())
	case value.IsList():
		for _, item := range value.AsList().Items {
			parts = append(parts, repr(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case value.IsDict():
		for _, key := range value.AsDict().Keys {
			parts = append(parts, reprString(key)+": "+repr(value.AsDict().Data[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return value.String()
}

func reprString(text string) string {
	mark := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		mark = '"'
	}
	out := []byte{byte(mark)}
	for _, char := range text {
		switch at := strings.IndexRune("\\\n\r\t", char); {
		case char == mark:
			out = append(out, '\\', byte(mark))
		case at >= 0:
			out = append(out, '\\', `\nrt`[at])
		case unicode.IsPrint(char):
			out = append(out, string(char)...)
		case char <= 0xFF:
			out = fmt.Appendf(out, `\x%02x`, char)
		case char <= 0xFFFF:
			out = fmt.Appendf(out, `\u%04x`, char)
		default:
			out = fmt.Appendf(out, `\U%08x`, char)
		}
	}
	return string(append(out, byte(mark)))
}

// formatFloat is Python's repr.
func formatFloat(number float64) string {
	if size := math.Abs(number); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(number, 'e', -1, 64)
	}
	text := strconv.FormatFloat(number, 'f', -1, 64)
	if number == math.Trunc(number) {
		text += ".0"
	}
	return text
}

// A jsonWriter writes as Python's json.dumps does, which is transformers' tojson.
type jsonWriter struct {
	strings.Builder
	asciiOnly, sortKeys bool
	newline, indent     string
	comma, colon        string
}

// JSON writes a value as templates do, with a space after each comma and colon.
func JSON(value any) (string, error) {
	converted, err := fromGo(value)
	if err != nil {
		return "", err
	}
	text, err := toJSON([]jinja.Value{converted}, nil)
	return text.AsString(), err
}

func toJSON(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	option := arguments{args, named}.get
	w := jsonWriter{
		asciiOnly: option(1, "ensure_ascii").IsTruthy(), sortKeys: option(4, "sort_keys").IsTruthy(),
		comma: ", ", colon: ": ",
	}
	if indent := option(2, "indent"); !indent.IsNone() {
		w.newline, w.indent, w.comma = "\n", toText(indent), ","
		if indent.IsInt() {
			w.indent = strings.Repeat(" ", int(min(max(indent.AsInt(), 0), maxDepth)))
		}
	}
	if separators := option(3, "separators"); separators.IsList() && separators.AsList().Len() == 2 {
		w.comma, w.colon = toText(separators.AsList().Get(0)), toText(separators.AsList().Get(1))
	}
	err := w.value(args[0], 0)
	return jinja.NewString(w.String()), err
}

func (w *jsonWriter) value(value jinja.Value, depth int) error {
	switch {
	case value.IsNone():
		w.WriteString("null")
	case value.IsBool():
		w.WriteString(strconv.FormatBool(value.AsBool()))
	case value.IsNumber():
		w.WriteString(toText(value))
	case value.IsString():
		w.quote(value.AsString())
	case value.IsList():
		items := value.AsList().Items
		return w.collection("[]", len(items), depth, func(i int) jinja.Value { return items[i] })
	case value.IsDict():
		dict := value.AsDict()
		keys := dict.Keys
		if w.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		return w.collection("{}", len(keys), depth, func(i int) jinja.Value {
			w.quote(keys[i])
			w.WriteString(w.colon)
			return dict.Data[keys[i]]
		})
	default:
		return errors.New("tojson was given an undefined value or a function")
	}
	return nil
}

// collection writes count items in brackets. begin writes an item's key, if any, and returns its value.
func (w *jsonWriter) collection(brackets string, count, depth int, begin func(i int) jinja.Value) error {
	w.WriteByte(brackets[0])
	for i := range count {
		if i > 0 {
			w.WriteString(w.comma)
		}
		w.WriteString(w.newline + strings.Repeat(w.indent, depth+1))
		if err := w.value(begin(i), depth+1); err != nil {
			return err
		}
	}
	if count > 0 {
		w.WriteString(w.newline + strings.Repeat(w.indent, depth))
	}
	return w.WriteByte(brackets[1])
}

func (w *jsonWriter) quote(text string) {
	const escaped, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	w.WriteByte('"')
	for _, char := range text {
		switch at := strings.IndexRune(escaped, char); {
		case at >= 0:
			w.WriteString(`\` + letters[at:at+1])
		case char < ' ' || char > '~' && w.asciiOnly:
			for _, unit := range utf16.AppendRune(nil, char) {
				fmt.Fprintf(w, `\u%04x`, unit)
			}
		default:
			w.WriteRune(char)
		}
	}
	w.WriteByte('"')
}
