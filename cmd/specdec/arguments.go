package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/alecthomas/kong"
)

// typedFlags counts how often each flag is on the command line.
func typedFlags(parsed *kong.Context) map[string]int {
	typed := map[string]int{}
	for _, step := range parsed.Path {
		if step.Flag != nil && !step.Resolved {
			typed[step.Flag.Name]++
		}
	}
	return typed
}

// noteRepeats tells of values that are lost because their flag takes only one.
func noteRepeats(c *console, parsed *kong.Context) {
	typed := typedFlags(parsed)
	for _, flag := range parsed.Flags() {
		if n := typed[flag.Name]; n > 1 && !flag.IsCumulative() && !flag.IsBool() {
			c.note(fmt.Sprintf("--%s is given %d times but takes one value, so only the last counts", flag.Name, n))
		}
	}
}

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// commandLine is the command as a shell would read it.
func commandLine(parsed *kong.Context) string {
	words := []string{"specdec"}
	for _, word := range parsed.Args {
		if !needsNoQuotes.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
