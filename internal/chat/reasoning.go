package chat

import "strings"

// ReasoningMarks returns what a template's model writes around its reasoning, or "" if it does not reason.
func ReasoningMarks(template string) (start, end string) {
	for _, marks := range [...][2]string{{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<seed:think>", "</seed:think>"}} {
		if strings.Contains(template, marks[0]) || strings.Contains(template, marks[1]) {
			return marks[0], marks[1]
		}
	}
	return "", ""
}
