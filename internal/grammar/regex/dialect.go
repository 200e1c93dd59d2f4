package regex

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// These are ECMAScript's \s, \S and dot. Go's know only ASCII, and only one end of line.
const (
	spaces    = `\t-\r \xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}`
	nonSpaces = `\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}` +
		`\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
	dot = `[^\n\r\x{2028}\x{2029}]`
)

// translate rewrites an ECMAScript pattern for Go's parser.
func translate(pattern string) (string, error) {
	var out strings.Builder
	inClass, dotIsAll := false, strings.HasPrefix(pattern, "(?s)")
	for rest := pattern; rest != ""; {
		piece, length := rest[:1], 1
		starts := func(prefix string) bool { return strings.HasPrefix(rest, prefix) }
		switch {
		case rest[0] == '\\' && len(rest) > 1:
			var err error
			if piece, length, err = translateEscape(rest, inClass); err != nil {
				return "", err
			}
		case inClass && starts("[:"):
			return "", errors.New("classes such as [:alpha:] are not supported: list their characters")
		case inClass:
			inClass = rest[0] != ']'
		case starts("[^]"):
			piece, length = `[\x00-\x{10ffff}]`, 3
		case starts("[]"):
			piece, length = `[^\x00-\x{10ffff}]`, 2
		case starts("["):
			inClass = true
		case starts(".") && !dotIsAll:
			piece = dot
		case starts("(?=") || starts("(?!") || starts("(?<=") || starts("(?<!"):
			return "", errors.New("lookbehind is not supported, and lookahead only right after the ^ that starts a pattern with no | outside its groups")
		case starts("(?") && setsFlagS(rest[2:]) && (!dotIsAll || len(rest) < len(pattern)):
			return "", errors.New("the flag s is supported only as (?s) at the start")
		}
		out.WriteString(piece)
		rest = rest[length:]
	}
	return out.String(), nil
}

func setsFlagS(flags string) bool { return strings.HasPrefix(strings.TrimLeft(flags, "imU-"), "s") }

// translateEscape rewrites the escape that text starts with, and returns its length too.
func translateEscape(text string, inClass bool) (string, int, error) {
	switch letter := text[1]; {
	case letter == 's' || letter == 'S':
		class := spaces
		if letter == 'S' {
			class = nonSpaces
		}
		if !inClass {
			return "[" + class + "]", 2, nil
		}
		// An empty class at the end keeps a following hyphen from making a range.
		return class + `\P{Any}`, 2, nil
	case letter == 'b' && inClass:
		return `\x08`, 2, nil
	case letter == 'c' && len(text) > 2 && text[2]|0x20 >= 'a' && text[2]|0x20 <= 'z':
		return fmt.Sprintf(`\x%02x`, text[2]%32), 3, nil
	case letter == 'k' || letter >= '1' && letter <= '9':
		return "", 0, errors.New("backreferences are not supported")
	case letter == 'Q':
		return "", 0, errors.New(`\Q is not supported: escape each character`)
	case strings.HasPrefix(text, `\u{`):
		return `\x`, 2, nil
	}
	if r, ok := codeUnit(text); ok {
		second, _ := codeUnit(text[len(`\u0000`):])
		if pair := utf16.DecodeRune(r, second); pair != unicode.ReplacementChar {
			return fmt.Sprintf(`\x{%x}`, pair), len(`\u0000\u0000`), nil
		}
		return fmt.Sprintf(`\x{%x}`, r), len(`\u0000`), nil
	}
	return text[:2], 2, nil
}

func codeUnit(text string) (rune, bool) {
	if len(text) < len(`\u0000`) || !strings.HasPrefix(text, `\u`) {
		return 0, false
	}
	unit, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(unit), err == nil
}
