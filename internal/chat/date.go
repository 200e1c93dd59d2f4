package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// DateVariable names the function that gives templates the date. A variable of that name, in RFC 3339 form, stops its clock.
const DateVariable = "strftime_now"

// directive matches glibc's form: flags, a width, a modifier that the C locale ignores, and a letter.
var directive = regexp.MustCompile(`%([-_0^#]*)(\d{0,3})[EO]?([A-Za-z%])`)

// clock returns strftime_now, for the pinned time or else the present.
func clock(pinned jinja.Value) (function, error) {
	now := time.Now()
	if !pinned.IsUndefined() {
		var err error
		if now, err = time.Parse(time.RFC3339, toText(pinned)); err != nil {
			return nil, fmt.Errorf("variable %q must be a time such as 2025-01-31T12:00:00Z", DateVariable)
		}
	}
	return func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
		format := arguments{args, named}.get(0, "format")
		if !format.IsString() || len(format.AsString()) > MaxTemplateBytes {
			return jinja.Undefined(), errors.New("strftime_now takes a format")
		}
		return jinja.NewString(strftime(now, format.AsString())), nil
	}, nil
}

// strftime is Python's on Linux, for a time without a zone.
func strftime(t time.Time, format string) string {
	return directive.ReplaceAllStringFunc(format, func(whole string) string {
		parts := directive.FindStringSubmatch(whole)
		flags, letter := parts[1], parts[3][0]
		text, width, pad := dateField(t, letter)
		if pad == "" {
			return whole
		}
		for _, flag := range flags {
			switch {
			case flag == '-':
				width, pad = 0, " "
			case flag == '_':
				pad = " "
			case flag == '0':
				pad = "0"
			case flag == '#' && letter == 'p':
				text = strings.ToLower(text)
			case flag == '^' && letter != 'P', strings.IndexByte("aAbBh", letter) >= 0:
				text = strings.ToUpper(text)
			}
		}
		asked, _ := strconv.Atoi(parts[2])
		return strings.Repeat(pad, max(max(width, asked)-len(text), 0)) + text
	})
}

// dateField gives a directive's text before padding, with its usual width and padding. An unknown one has no padding.
func dateField(t time.Time, letter byte) (text string, width int, pad string) {
	isoYear, isoWeek := t.ISOWeek()
	weekday, fromMonday, hour := int(t.Weekday()), (int(t.Weekday())+6)%7, (t.Hour()+11)%12+1
	numbers := map[byte]struct{ value, width int }{
		'Y': {t.Year(), 1}, 'y': {t.Year() % 100, 2}, 'C': {t.Year() / 100, 2}, 'G': {isoYear, 1}, 'g': {isoYear % 100, 2},
		'm': {int(t.Month()), 2}, 'd': {t.Day(), 2}, 'e': {t.Day(), 2}, 'j': {t.YearDay(), 3}, 'u': {fromMonday + 1, 1}, 'w': {weekday, 1},
		'V': {isoWeek, 2}, 'U': {(t.YearDay() + 6 - weekday) / 7, 2}, 'W': {(t.YearDay() + 6 - fromMonday) / 7, 2},
		'H': {t.Hour(), 2}, 'k': {t.Hour(), 2}, 'I': {hour, 2}, 'l': {hour, 2}, 'M': {t.Minute(), 2}, 'S': {t.Second(), 2},
		'f': {t.Nanosecond() / 1000, 6}, 's': {int(t.Unix()), 1},
	}
	layouts := map[byte]string{
		'a': "Mon", 'A': "Monday", 'b': "Jan", 'h': "Jan", 'B': "January", 'p': "PM", 'P': "pm", 'c': time.ANSIC,
		'D': "01/02/06", 'x': "01/02/06", 'F': time.DateOnly, 'T': time.TimeOnly, 'X': time.TimeOnly, 'R': "15:04", 'r': "03:04:05 PM",
		'n': "\n", 't': "\t", '%': "%", 'z': "", 'Z': "",
	}
	if number, ok := numbers[letter]; ok {
		if strings.IndexByte("ekls", letter) >= 0 {
			return strconv.Itoa(number.value), number.width, " "
		}
		return strconv.Itoa(number.value), number.width, "0"
	}
	if layout, ok := layouts[letter]; ok {
		return t.Format(layout), 0, " "
	}
	return "", 0, ""
}

// FixedDate is the day that runs which must repeat show a template. Llama 3.1's has it as its default.
func FixedDate() time.Time { return time.Date(2024, time.July, 26, 0, 0, 0, 0, time.UTC) }

// Dated returns the variables that make a template print a day, whether it reads the clock or date_string.
func Dated(day time.Time) map[string]any {
	return map[string]any{DateVariable: day.Format(time.RFC3339), "date_string": day.Format("02 Jan 2006")}
}
