package eval

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/eval/internal/rows"
)

//go:embed builtin.jsonl
var builtinSuite []byte

// A Suite is a named list of prompts.
type Suite struct {
	Name    string
	Prompts []Prompt
	// Wrapper, if not empty, surrounds each turn, which takes the place of {prompt} in it.
	Wrapper string
	// Protocol sets the default length of answers, and adds that benchmark's averages to the report.
	Protocol Protocol
	// Notes say what reading the file assumed or left out. They go into the report.
	Notes []string

	kind string // the published suite or format that it was recognised as
}

// A Prompt is a conversation of one turn or more.
type Prompt struct {
	// ID is unique in its suite. It is the row's id, or else its number, from 1.
	ID       string
	Category string
	// History comes before the first turn, as a system message or worked examples do.
	History []specdec.Message
	// Turns are the user's messages. The model answers each, and sees its earlier answers.
	Turns []string
	// Answers are the suite's own, by turn. Only Capture uses them.
	Answers []string
	// Source is the row, as a JSON object. It is copied to the answers.
	Source json.RawMessage

	// From turn lossyTurn on, counting from 1, the row has what Turns and Answers cannot hold, which lost names.
	lossyTurn int
	lost      string
}

// SuiteOptions say how to read a suite.
type SuiteOptions struct {
	// Field names the prompt's field or column, which is then taken alone.
	Field string
	// Template, in place of Field, makes the prompt of several fields, each named in braces. {{ and }} are braces.
	Template string
	// PerCategory, if not 0, keeps that many prompts of each category. A greater number keeps the same and more.
	PerCategory int
	// Limit, if not 0, keeps the first prompts only, or as many as the Protocol picks.
	Limit int
	// Protocol picks the rows that a benchmark uses.
	Protocol Protocol
}

func (o SuiteOptions) check() error {
	switch {
	case o.Limit < 0 || o.PerCategory < 0:
		return invalid("the limit is %d and the prompts of a category %d, and neither can be negative", o.Limit, o.PerCategory)
	case o.Field != "" && o.Template != "":
		return invalid("a prompt is made of a field or of a template, not of both")
	case o.Template != "" && len(promptTemplate(o.Template).fields()) == 0:
		return invalid("the prompt template %q names no field; write one as {question}", o.Template)
	}
	return o.Protocol.check()
}

// ReadSuite reads JSON, JSON Lines, CSV, TSV, a prompt a line or Parquet, compressed or not, as a stream.
// The prompts that it keeps may take up to 1 GiB. It recognises the published suites by their fields, and sets the
// DFlash benchmark's Wrapper for those that it wraps. An empty path stands for a small built-in suite.
func ReadSuite(path string, options SuiteOptions) (Suite, error) {
	if err := options.check(); err != nil {
		return Suite{}, err
	}
	if path == "" {
		options.Field = ""
		return readSuite(bytes.NewReader(builtinSuite), "builtin.jsonl", options)
	}
	file, err := os.Open(path)
	if err != nil {
		return Suite{}, fmt.Errorf("reading the suite: %w", err)
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return Suite{}, fmt.Errorf("%s is a directory; name the file in it that has the prompts, such as a .parquet or .jsonl file", path)
	}
	suite, err := readSuite(file, filepath.Base(path), options)
	if errors.Is(err, rows.ErrNoHeader) {
		err = fmt.Errorf("%w. Name the column with --field, or save one prompt a line as .txt", err)
	}
	if err != nil {
		return Suite{}, fmt.Errorf("%s: %w", path, err)
	}
	return suite, nil
}

func suiteName(fileName string) string {
	name := rows.Unpacked(fileName)
	return cmp.Or(strings.TrimSuffix(name, filepath.Ext(name)), fileName)
}

// turn is a prompt's turn as the model sees it.
func (s *Suite) turn(p *Prompt, turn int) string {
	if s.Wrapper == "" {
		return p.Turns[turn]
	}
	return strings.ReplaceAll(s.Wrapper, "{prompt}", p.Turns[turn])
}

// hash identifies the prompts, however their file was saved.
func (s *Suite) hash() string { return s.hashOf(s.Prompts) }

func (s *Suite) hashOf(prompts []Prompt) string {
	sum := sha256.New()
	text := func(t string) { fmt.Fprintf(sum, "%d:%s", len(t), t) }
	for i := range prompts {
		p := &prompts[i]
		text(p.ID)
		text(p.Category)
		fmt.Fprintf(sum, "%d,%d;", len(p.History), len(p.Turns))
		for _, message := range p.History {
			text(message.Role)
			text(message.Content)
		}
		for turn := range p.Turns {
			text(s.turn(p, turn))
		}
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// check is for suites built in Go.
func (s *Suite) check() error {
	if len(s.Prompts) == 0 {
		return invalid("suite %q has no prompts", s.Name)
	}
	if s.Wrapper != "" && !strings.Contains(s.Wrapper, "{prompt}") {
		return invalid("the wrapper of suite %q lacks {prompt}", s.Name)
	}
	seen := map[string]bool{}
	for i, p := range s.Prompts {
		switch {
		case p.ID == "" || seen[p.ID]:
			return invalid("prompt %d of suite %q needs an ID of its own", i+1, s.Name)
		case len(p.Turns) == 0:
			return invalid("prompt %q of suite %q has no turns", p.ID, s.Name)
		case p.Source != nil && !json.Valid(p.Source):
			return invalid("the Source of prompt %q of suite %q is not JSON", p.ID, s.Name)
		}
		seen[p.ID] = true
	}
	return s.Protocol.check()
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// some lists the first names, and counts the rest.
func some(names []string) string {
	shown := make([]string, min(len(names), listedItems))
	for i := range shown {
		shown[i] = printable(names[i])
	}
	if more := len(names) - len(shown); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), more)
	}
	return strings.Join(shown, ", ")
}
