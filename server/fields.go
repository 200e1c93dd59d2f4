package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// fields reads a JSON object member by member, so that a fault names its field and no member goes unnoticed.
// A null member counts as absent.
type fields struct {
	path    string // of the object, with a dot; "" for the body
	members map[string]json.RawMessage
	*faults
}

// faults are those of a whole body.
type faults struct {
	invalid     *apiError // the first
	unsupported []string  // the first few
}

// maxNamed limits how many unsupported fields a refusal lists.
const maxNamed = 32

func readFields(body []byte) (fields, error) {
	f := fields{faults: &faults{}}
	if !utf8.Valid(body) {
		return f, failure(http.StatusBadRequest, "invalid_json", "the body is not UTF-8; send it in that encoding")
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if !bytes.HasPrefix(body, []byte("{")) {
		return f, failure(http.StatusBadRequest, "invalid_json", "the body must be a JSON object")
	}
	if err := json.Unmarshal(body, &f.members); err != nil {
		return f, failure(http.StatusBadRequest, "invalid_json", "the body is not valid JSON: %v", err)
	}
	return f, nil
}

func (f fields) fail(err *apiError) {
	if f.invalid == nil {
		f.invalid = err
	}
}

// require records a fault in a member unless ok, which it returns.
func (f fields) require(ok bool, name, format string, values ...any) bool {
	if !ok && f.invalid == nil {
		f.invalid = badField(f.path+name, "invalid_value", format, values...)
	}
	return ok
}

// take removes a member and returns it, or nil.
func (f fields) take(name string) json.RawMessage {
	raw := f.members[name]
	if delete(f.members, name); string(raw) == "null" {
		return nil
	}
	return raw
}

// read decodes a member and reports whether there was one. kind describes what into can hold.
func (f fields) read(name string, into any, kind string) bool {
	raw := f.take(name)
	if raw != nil {
		f.require(json.Unmarshal(raw, into) == nil, name, "must be %s", kind)
	}
	return raw != nil
}

func (f fields) text(name string, into *string) bool    { return f.read(name, into, "a string") }
func (f fields) flag(name string, into *bool) bool      { return f.read(name, into, "true or false") }
func (f fields) number(name string, into *float64) bool { return f.read(name, into, "a number") }

// needText reads a string that must be there.
func (f fields) needText(name string) (text string) {
	f.require(f.text(name, &text), name, "is missing")
	return text
}

// oneOf reads one of some words. It returns "" if the member is absent, which is a fault unless "" is among them.
func (f fields) oneOf(name string, words ...string) (word string) {
	f.text(name, &word)
	if !slices.Contains(words, word) {
		f.require(false, name, "must be one of: %s", strings.Join(strings.Fields(strings.Join(words, " ")), ", "))
		if name == "type" { // The other members belong to something that we do not know.
			clear(f.members)
		}
		return ""
	}
	return word
}

// integer takes 256.0 too, as JSON Schema does.
func (f fields) integer(name string, into *int) bool {
	var value float64
	given := f.read(name, &value, "an integer")
	if given {
		f.require(value == math.Trunc(value), name, "must be an integer")
		*into = int(min(max(value, math.MinInt32), math.MaxInt32))
	}
	return given
}

// object has read see a member that is an object, refuses what it leaves, and reports whether there was one.
func (f fields) object(name string, read func(fields)) bool {
	raw := f.take(name)
	if raw != nil {
		f.open(name, raw, read)
	}
	return raw != nil
}

func (f fields) open(name string, raw json.RawMessage, read func(fields)) {
	inner := fields{path: f.path + name + ".", faults: f.faults}
	if f.require(json.Unmarshal(raw, &inner.members) == nil, name, "must be an object") {
		read(inner)
		inner.finish()
	}
}

// list is object for each item of a list. It returns their number.
func (f fields) list(name string, most int, read func(fields)) int {
	var items []json.RawMessage
	f.read(name, &items, "a list of objects")
	if f.require(len(items) <= most, name, "has %d items, but the limit is %d", len(items), most) {
		for i, item := range items {
			f.open(fmt.Sprintf("%s[%d]", name, i), item, read)
		}
	}
	return len(items)
}

// isText reports whether a member is a string, where it may also be something else.
func (f fields) isText(name string) bool { return bytes.HasPrefix(f.members[name], []byte(`"`)) }

// ignore accepts members that cannot change the answer.
func (f fields) ignore(names ...string) {
	for _, name := range names {
		delete(f.members, name)
	}
}

// tolerate accepts an unsupported member if it has one of the values, in compact JSON, that ask for nothing.
func (f fields) tolerate(name string, harmless ...string) {
	var value any
	raw, given := f.members[name]
	if given && json.Unmarshal(raw, &value) == nil && slices.Contains(harmless, string(bytes.TrimSpace(encode(value)))) {
		delete(f.members, name)
	}
}

// finish refuses the members that nothing has read.
func (f fields) finish() {
	for _, name := range slices.Sorted(maps.Keys(f.members)) {
		if f.take(name) != nil && len(f.unsupported) <= maxNamed {
			f.unsupported = append(f.unsupported, fmt.Sprintf("%s%.100s", f.path, name))
		}
	}
}

// close finishes the body, and returns all that is wrong with it as one error.
func (f fields) close() error {
	f.finish()
	if len(f.unsupported) == 0 {
		if f.invalid == nil {
			return nil
		}
		return f.invalid
	}
	names, them := strings.Join(f.unsupported[:min(len(f.unsupported), maxNamed)], ", "), "it"
	if len(f.unsupported) > 1 {
		them = "them"
	}
	if len(f.unsupported) > maxNamed {
		names += " and more"
	}
	refusal := failure(http.StatusBadRequest, "unsupported_parameter", "%s: this server cannot honour %s; leave %[2]s out", names, them)
	refusal.Param = &f.unsupported[0]
	if f.invalid == nil {
		return refusal
	}
	f.invalid.Message += ". Also, " + refusal.Message
	return f.invalid
}

// oneOrMany decodes a T or a list of them. It refuses a null in the list, which would become a zero.
func oneOrMany[T any](raw json.RawMessage) (items []T, ok bool) {
	var one T
	if json.Unmarshal(raw, &one) == nil {
		return []T{one}, true
	}
	var many []*T
	if json.Unmarshal(raw, &many) != nil || slices.Contains(many, nil) {
		return nil, false
	}
	for _, item := range many {
		items = append(items, *item)
	}
	return items, true
}

// tokens reads a list of token ids.
func (f fields) tokens(name string, into *[]int32) bool {
	raw := f.take(name)
	if raw != nil {
		var ok bool
		*into, ok = oneOrMany[int32](raw)
		f.require(ok, name, "must be a list of token ids")
	}
	return raw != nil
}
