package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/specdec/specdec/internal/grammar/expr"
)

// A kind is a type of JSON.
type kind uint8

const (
	kindNull kind = iota
	kindBoolean
	kindNumber
	kindString
	kindArray
	kindObject
)

var kindNames = [...]string{"null", "boolean", "number", "string", "array", "object"}

// A value is a part of the schema's document. It keeps the order of members, which is the order of the answer.
type value struct {
	kind    kind
	text    string   // a string's content, or another scalar as it is written
	items   []*value // of an array, or an object's members
	members map[string]*value

	parent *value
	name   string // under which the parent has it

	exact *big.Rat // a number's value, once it is needed
}

func parse(document []byte) (*value, error) {
	switch {
	case len(document) > MaxBytes:
		return nil, fmt.Errorf("the schema has %d bytes, but the limit is %d", len(document), MaxBytes)
	case !utf8.Valid(document):
		return nil, errors.New("the schema is not UTF-8")
	}
	var fault *json.SyntaxError
	if err := json.Unmarshal(document, new(json.RawMessage)); errors.As(err, &fault) {
		return nil, fmt.Errorf("the schema is not JSON: line %d: %w", 1+bytes.Count(document[:max(fault.Offset-1, 0)], []byte("\n")), err)
	}
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	root := &value{}
	return root, root.read(decoder, 1)
}

func (v *value) read(decoder *json.Decoder, depth int) error {
	token, err := decoder.Token()
	switch token := token.(type) {
	case nil:
		v.kind, v.text = kindNull, "null"
	case bool:
		v.kind, v.text = kindBoolean, strconv.FormatBool(token)
	case json.Number:
		v.kind, v.text = kindNumber, token.String()
	case string:
		v.kind, v.text = kindString, token
	case json.Delim:
		if depth > MaxDepth {
			return fmt.Errorf("the schema is nested deeper than the limit of %d", MaxDepth)
		}
		if v.kind = kindArray; token == '{' {
			v.kind, v.members = kindObject, map[string]*value{}
		}
		return v.readItems(decoder, depth)
	}
	return err
}

func (v *value) readItems(decoder *json.Decoder, depth int) error {
	for decoder.More() {
		item := &value{parent: v, name: strconv.Itoa(len(v.items))}
		if v.kind == kindObject {
			name, err := decoder.Token()
			if err != nil {
				return err
			}
			if item.name, _ = name.(string); v.members[item.name] != nil {
				return item.fault("is given twice")
			}
			v.members[item.name] = item
		}
		v.items = append(v.items, item)
		if err := item.read(decoder, depth+1); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

var pointerEscapes, pointerUnescapes = strings.NewReplacer("~", "~0", "/", "~1"), strings.NewReplacer("~0", "~", "~1", "/")

// pointer is where the value stands in its document.
func (v *value) pointer() string {
	if v.parent == nil {
		return "#"
	}
	return v.parent.pointer() + "/" + pointerEscapes.Replace(v.name)
}

func (v *value) fault(format string, values ...any) error {
	if v.parent == nil {
		return fmt.Errorf("the schema "+format, values...)
	}
	return fmt.Errorf("%.100q at %.300q %w", v.name, v.parent.pointer(), fmt.Errorf(format, values...))
}

// refuse ends the compilation with an error that names this keyword.
func (v *value) refuse(format string, values ...any) { expr.Fail(v.fault(format, values...)) }

// must returns the value if it is of that kind.
func (v *value) must(k kind) *value {
	if v.kind != k {
		v.refuse("must be of type %s, not %s", kindNames[k], kindNames[v.kind])
	}
	return v
}

// maxDigits bounds a number's digits and its exponent. It is enough for every float64.
const maxDigits = 400

func (v *value) number() *big.Rat {
	if v.must(kindNumber).exact == nil {
		_, exponent, _ := strings.Cut(strings.ToLower(v.text), "e")
		if size, _ := strconv.Atoi(exponent); len(v.text) > maxDigits || size > maxDigits || size < -maxDigits {
			v.refuse("has more than %d digits", maxDigits)
		}
		v.exact, _ = new(big.Rat).SetString(v.text)
	}
	return v.exact
}

// count reads a length. One that no answer could reach becomes expr.Unbounded.
func (v *value) count() int {
	n := v.number()
	switch {
	case !n.IsInt() || n.Sign() < 0:
		v.refuse("must be a whole number, 0 or more")
	case n.Cmp(big.NewRat(expr.Unbounded, 1)) > 0:
		return expr.Unbounded
	}
	return int(n.Num().Int64())
}

// identity is the same for scalars of one kind that are equal.
func (v *value) identity() string {
	if v.kind == kindNumber {
		return v.number().RatString()
	}
	return v.text
}
