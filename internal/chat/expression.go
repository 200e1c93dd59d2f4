package chat

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const maxBrackets = 64

var (
	// codeToken matches a string, a filter with its bar, an exponent, an attribute or method, a short
	// subscript, a word, or an operator.
	codeToken = regexp.MustCompile(`(?s)^(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\|\s*\w+|\.?\d+[eE][-+]\d+|\.\w+\(?|\[["'](?:items|keys|values|get|copy)["']\]|\w+|\*\*|.)`)
	operator  = regexp.MustCompile(`^(?:not|and|or|in|is|if|elif|else)$`)
	atom      = regexp.MustCompile(`^[\w"']`)
	testStart = regexp.MustCompile(`\bis\s+(?:not\s+)?$`)
	setTarget = regexp.MustCompile(`^\s*set\s+\w+$`)
)

// An expression is the inside of a tag, translated token by token. It follows where the present
// operand began, such as a.b[0], so that a method's receiver can become an argument.
type expression struct {
	text []byte
	level
	inOperand bool    // a bracket would call or index, not group
	inFilter  bool    // the last token named a filter
	outer     []level // around each open bracket
}

// A level is the state within one pair of brackets.
type level struct {
	start   int    // of the operand, in text
	product int    // where the run of *, / and % began that the operand is part of
	owed    string // to follow the operand, once it ends
}

func (e *expression) add(token string) error {
	first, last := token[0], token[len(token)-1]
	switch {
	case token == `"` || token == "'":
		return errors.New("a string lacks its closing quote")
	case strings.TrimSpace(token) == "":
		e.write(token)
		return nil
	case first == '[' && last == ']':
		if e.inOperand {
			e.lookUp("__item", token[2:len(token)-2])
			break
		}
		e.start, e.inOperand = len(e.text), true
		e.write(token)
	case first == '.' && namesMethod(strings.Trim(token, ".(")) && !setTarget.Match(e.text):
		if e.lookUp("__attribute", strings.Trim(token, ".(")); last == '(' {
			return e.add("(")
		}
	case strings.IndexByte("([{", last) >= 0:
		if e.open(token); len(e.outer) > maxBrackets {
			return fmt.Errorf("brackets nest deeper than %d", maxBrackets)
		}
	case strings.IndexByte(")]}", last) >= 0:
		if len(e.outer) == 0 {
			return fmt.Errorf("%s closes no bracket", token)
		}
		e.write(e.owed + translate(token))
		e.level, e.outer, e.inOperand = e.outer[len(e.outer)-1], e.outer[:len(e.outer)-1], true
	case (token == "iterable" || token == "sequence") && testStart.Match(e.text):
		e.insert(testStart.FindIndex(e.text)[0], "|__listed ")
		e.write(token)
	case atom.MatchString(token) && !operator.MatchString(token):
		e.start, e.inOperand = len(e.text), true
		e.write(translate(token))
	case first == '.' || first == '|':
		e.inOperand = e.inOperand && first == '.'
		e.write(translate(token))
	default:
		e.operate(token)
		e.inOperand = false
	}
	e.inFilter = first == '|'
	return nil
}

func (e *expression) write(text string) { e.text = append(e.text, text...) }

func (e *expression) insert(at int, text string) { e.text = slices.Insert(e.text, at, []byte(text)...) }

func namesMethod(name string) bool {
	return slices.Contains(dictMethods, name) || slices.Contains(changingMethods, name)
}

// lookUp hands the present operand and a name to a function.
func (e *expression) lookUp(function, name string) {
	e.insert(e.start, function+"(")
	e.write(fmt.Sprintf(", %q)", name))
}

// open takes a bracket, or a method with its bracket.
func (e *expression) open(token string) {
	if !e.inOperand {
		e.start = len(e.text)
	}
	if name := strings.Trim(token, ".("); stringMethod(name) != nil {
		e.insert(e.start, "__method(")
		token = fmt.Sprintf(", %q)(", name)
	}
	e.write(translate(token))
	e.outer, e.level, e.inOperand = append(e.outer, e.level), level{start: len(e.text), product: len(e.text)}, false
}

// operate lets a budget see what operators build: a * b becomes __times(a, b), and a + b becomes a|__part + b|__part.
func (e *expression) operate(token string) {
	const part, shown = "|__part ", "|__shown "
	if sign := token == "-" || token == "+"; token == "**" || sign && !e.inOperand && !e.inFilter {
		e.write(token)
		return
	}
	joins := token == "+" || token == "~"
	if e.write(e.owed); joins && e.owed == "" {
		e.write(part)
	}
	if token == "~" {
		e.write(shown)
	}
	switch e.owed = ""; token {
	case "*":
		e.insert(e.product, " __times(")
		e.write(",")
		e.owed = ")"
	case "/", "%":
		e.write(token)
	default:
		e.write(token)
		if e.product = len(e.text); joins {
			e.owed = part
		}
		if token == "~" {
			e.owed += shown
		}
	}
}

func translate(token string) string {
	switch token[0] {
	case '"', '\'':
		return quote(unescape(token[1 : len(token)-1]))
	case '}':
		return "} " // the engine would end the tag at "}}"
	case '|':
		if name := strings.TrimSpace(token[1:]); name == "tojson" || name == "trim" || name == "string" || slices.Contains(growingFilters, name) {
			return "|__" + name
		}
	}
	return token
}

// unescape resolves the escapes of a Python string, of which the engine knows only a few.
func unescape(literal string) string {
	var text strings.Builder
	for literal != "" {
		char, _, rest, err := strconv.UnquoteChar(literal, 0)
		switch {
		case strings.HasPrefix(literal, `\"`), strings.HasPrefix(literal, `\'`):
			char, rest = rune(literal[1]), literal[2:]
		case err != nil:
			char, rest = rune(literal[0]), literal[1:]
		}
		text.WriteRune(char)
		literal = rest
	}
	return text.String()
}

func quote(text string) string {
	text = strings.ReplaceAll(text, `\`, `\\`)
	return `"` + strings.ReplaceAll(text, `"`, `\"`) + `"`
}
