package adapt

import (
	_ "embed"
	"math/rand/v2"
	"regexp"
	"strings"
)

//go:embed prompts.txt
var promptLists string

var slot = regexp.MustCompile(`\{\w+\}`)

// A promptWriter fills templates from lists of words, both of which are in prompts.txt.
type promptWriter map[string][]string

func newPromptWriter() promptWriter {
	w, list := promptWriter{}, ""
	for line := range strings.Lines(promptLists) {
		switch line = strings.TrimSpace(line); {
		case line == "" || line[0] == '#':
		case line[0] == '[':
			list = strings.Trim(line, "[]")
		default:
			w[list] = append(w[list], strings.Split(strings.ReplaceAll(line, `\n`, "\n"), " | ")...)
		}
	}
	return w
}

// prompt is the same for the same number, so that a run can resume.
func (w promptWriter) prompt(number int) string {
	random := rand.New(rand.NewPCG(uint64(number), 0))
	text := w["prompt"][number%len(w["prompt"])]
	for slot.MatchString(text) {
		text = slot.ReplaceAllStringFunc(text, func(name string) string {
			items := w[strings.Trim(name, "{}")]
			return items[random.IntN(len(items))]
		})
	}
	return text
}
