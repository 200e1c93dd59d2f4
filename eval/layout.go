package eval

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/eval/internal/rows"
)

// The DFlash benchmark's wrappers.
const (
	mathWrapper = "{prompt}\nPlease reason step by step, and put your final answer within \\boxed{}."
	codeWrapper = "Write a solution to the following problem and make sure that it passes the tests:\n```python\n{prompt}\n```"
)

// speedBenchPlaceholder stands in SPEED-Bench's rows until its own tool has fetched their text.
const speedBenchPlaceholder = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"

const mbpp = "MBPP"

var (
	conversationFields = []string{"turns", "messages", "conversations", "conversation"}
	promptFields       = []string{"prompt", "question", "problem", "instruction", "query", "text", "input", "content"}
	answerFields       = []string{"answer", "response", "completion", "output", "solution", "reference"}
	idFields           = []string{"question_id", "task_id", "unique_id", "prompt_id", "id"}
	categoryFields     = []string{"category", "subject"}
	systemFields       = []string{"system", "system_prompt", "system_message"}
	// partFields often hold a part of the prompt, so leaving one out is worth a note.
	partFields = []string{"context", "input", "instruction", "passage", "article", "document", "choices", "options", "history", "tools"}
)

// errEmpty marks a row whose prompt is blank or null.
var errEmpty = errors.New("the prompt is empty")

// A layout says where a row keeps its prompt.
type layout struct {
	kind    string
	field   string
	answers []string // the first of these fields holds the suite's own answer
	wrapper string
	// parts, if any, are the fields that make the prompt, in order, with blank lines between them.
	parts    []string
	template promptTemplate
	// alone is whether the user named the field. listed is whether the row is a line of `specdec prompts`.
	alone, listed bool
}

// published recognises the suites that have fields of their own.
func published(row rows.Row) (layout, bool) {
	switch {
	case row.Has("suite", "id", "turns") && row.Get("history", "answers", "wrapper") != nil:
		l := layout{field: "turns", answers: []string{"answers"}, wrapper: scalar(row.Get("wrapper")), listed: true}
		if l.wrapper != "" {
			l.kind = scalar(row.Get("suite"))
		}
		return l, true
	case row.Has("question") && bytes.Contains(row.Get("answer"), []byte("####")):
		return layout{kind: "GSM8K", field: "question", answers: []string{"answer"}, wrapper: mathWrapper}, true
	case row.Has("prompt", "entry_point"):
		return layout{kind: "HumanEval", field: "prompt", answers: []string{"canonical_solution"}, wrapper: codeWrapper}, true
	case row.Has("problem", "solution") || row.Has("problem", "answer", "unique_id"):
		return layout{kind: "MATH-500", field: "problem", answers: []string{"solution", "answer"}, wrapper: mathWrapper}, true
	case row.Has("prompt", "test_list"):
		return layout{kind: mbpp, field: "prompt", answers: []string{"code"}}, true
	case row.Has("text", "test_list"):
		return layout{kind: mbpp, field: "text", answers: []string{"code"}}, true
	}
	return layout{}, false
}

func recognise(row rows.Row, field string, template promptTemplate) (layout, error) {
	l, isPublished := published(row)
	switch {
	case template != "" && isPublished:
		return layout{answers: l.answers, template: template}, nil
	case template != "":
		return layout{answers: answerFields, template: template}, nil
	case isPublished && (field == "" || field == l.field):
		l.alone = field != ""
		return l, nil
	}
	candidates := []string{field}
	if field == "" {
		candidates = promptCandidates(row)
	}
	switch {
	case len(candidates) > 1:
		return layout{}, fmt.Errorf("the prompt could be %s; choose one with --field, or join them with --prompt-template", strings.Join(candidates, " or "))
	case len(candidates) == 0:
		return layout{}, fmt.Errorf("no field is known to hold a prompt, among %q; name one with --field", row.Names())
	case !hasColumn(row, candidates[0]):
		return layout{}, fmt.Errorf("field %q is missing; the row has %q", candidates[0], row.Names())
	}
	l = layout{field: candidates[0], alone: field != ""}
	l.answers = slices.DeleteFunc(slices.Clone(answerFields), func(name string) bool { return name == l.field })
	if field == "" {
		l.parts = partsOf(row, l.field)
	}
	return l, nil
}

// hasColumn reports whether a row has a field, even if it is null.
func hasColumn(row rows.Row, name string) bool {
	return slices.ContainsFunc(row.Fields, func(f rows.Field) bool { return rows.Normalize(f.Name) == name })
}

func promptCandidates(row rows.Row) []string {
	for _, names := range [][]string{conversationFields, promptFields} {
		found := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !row.Has(name) })
		if isAlpaca(row, found) {
			return []string{"instruction"}
		}
		if len(found) > 0 {
			return found
		}
	}
	for _, name := range row.Names() {
		if name = rows.Normalize(name); slices.Contains(conversationFields, name) || slices.Contains(promptFields, name) {
			return []string{name} // It is null.
		}
	}
	if len(row.Fields) == 1 && row.Fields[0].Value[0] == '"' {
		if name := rows.Normalize(row.Fields[0].Name); !slices.Contains(slices.Concat(idFields, answerFields), name) {
			return []string{name}
		}
	}
	return nil
}

// isAlpaca also admits the copy that has the whole example once more, as "text".
func isAlpaca(row rows.Row, found []string) bool {
	other := func(name string) bool {
		return name != "instruction" && name != "input" && (name != "text" || !row.Has("output"))
	}
	return slices.Contains(found, "instruction") && !slices.ContainsFunc(found, other)
}

// partsOf puts Alpaca's input and Dolly's context after the instruction, and a context before a question.
func partsOf(row rows.Row, field string) []string {
	parts := []string{"context", field}
	if field == "instruction" {
		parts = []string{field, "input", "context"}
	}
	parts = slices.DeleteFunc(parts, func(name string) bool { return !isText(row.Get(name)) })
	if slices.Contains(conversationFields, field) || len(parts) < 2 || !slices.Contains(parts, field) {
		return nil
	}
	return parts
}

func isText(value json.RawMessage) bool {
	return value != nil && value[0] == '"' && strings.TrimSpace(scalar(value)) != ""
}

// prompt reads a row, and tells note what it assumed or left out.
func (l layout) prompt(row rows.Row, note func(string)) (Prompt, error) {
	p := Prompt{ID: label(row.Get(idFields...)), Category: label(row.Get(categoryFields...)), Source: row.JSON()}
	value, err := l.value(row, note)
	if err != nil {
		return p, err
	}
	if ids := row.Get(idFields...); ids != nil && ids[0] == '[' && value != nil && value[0] == '[' {
		return p, errors.New("its id is a list, so it may hold several rows by columns; save each row as an object of its own")
	}
	if err := p.readTurns(value); err != nil {
		return p, fmt.Errorf("field %q: %w", l.field, err)
	}
	for _, turn := range p.Turns {
		if strings.Contains(turn, speedBenchPlaceholder) {
			return p, errors.New("this is a SPEED-Bench placeholder; fetch its text with that benchmark's own tool first")
		}
	}
	if answers := row.Get(l.answers...); p.Answers == nil {
		if list := rows.List(scalar(answers)); row.Cells && value[0] == '[' && list != nil {
			answers = list
		}
		p.Answers = givenAnswers(answers)
	}
	if history := row.Get("history"); l.listed && history != nil && json.Unmarshal(history, &p.History) != nil {
		return p, fmt.Errorf(`field "history": it must be a list of messages, and is %.40s`, history)
	}
	l.addSystem(&p, row, note)
	l.noteUnused(&p, row, note)
	return p, nil
}

// value is the prompt, as text or as a list.
func (l layout) value(row rows.Row, note func(string)) (json.RawMessage, error) {
	if l.template != "" {
		return l.template.fill(row)
	}
	if l.parts != nil {
		texts := make([]string, len(l.parts))
		for i, name := range l.parts {
			texts[i] = scalar(row.Get(name))
		}
		note(fmt.Sprintf("a prompt is its %s, with a blank line between; --field %s takes that alone, and --prompt-template sets another form",
			strings.Join(l.parts, " and then its "), l.field))
		return rows.Quote(strings.Join(texts, "\n\n")), nil
	}
	value := row.Get(l.field)
	text := strings.TrimSpace(scalar(value))
	switch list := rows.List(text); {
	case slices.Contains(conversationFields, l.field) && strings.HasPrefix(text, "["):
		if list == nil {
			return nil, fmt.Errorf("field %q: it must be text, a list of turns or a list of messages, and is %.40s", l.field, text)
		}
		return list, nil
	case row.Cells && list != nil && new(Prompt).readTurns(list) == nil:
		note(fmt.Sprintf("a list in column %q was read as a conversation's turns; to keep it as text, give --prompt-template {%s}", l.field, l.field))
		return list, nil
	}
	return value, nil
}

func (l layout) uses(name string) bool {
	return name == l.field || l.listed && name == "history" || slices.Contains(l.parts, name) || slices.Contains(l.template.fields(), name)
}

// addSystem gives a prompt its row's system message.
func (l layout) addSystem(p *Prompt, row rows.Row, note func(string)) {
	i := slices.IndexFunc(systemFields, func(name string) bool { return isText(row.Get(name)) && !l.uses(name) })
	if i < 0 {
		return
	}
	system := specdec.Message{Role: roleSystem, Content: scalar(row.Get(systemFields[i]))}
	switch {
	case l.alone:
		note(fmt.Sprintf("field %q was left out, since --field takes one field alone", systemFields[i]))
	case len(p.History) == 0 || p.History[0].Role != roleSystem:
		p.History = slices.Insert(p.History, 0, system)
		note(fmt.Sprintf("a row's %q is its system message; --field %s leaves it out", systemFields[i], cmp.Or(l.field, "NAME")))
	case p.History[0].Content != system.Content:
		note(fmt.Sprintf("%q was left out where a conversation has a system message of its own", systemFields[i]))
	}
}

func (l layout) noteUnused(p *Prompt, row rows.Row, note func(string)) {
	for _, name := range partFields {
		value := row.Get(name)
		if l.template != "" || l.uses(name) || !hasValue(value) {
			continue
		}
		if name == "tools" {
			p.lose(1, "tools")
			continue
		}
		note(fmt.Sprintf("field %q was left out of the prompts; --prompt-template can put it in", name))
	}
	if p.lost != "" {
		note(fmt.Sprintf("some conversations have %s, which prompts and given answers cannot hold", p.lost))
	}
}

// hasValue is false for null, for blank text, and for an empty list or object, also as text.
func hasValue(value json.RawMessage) bool {
	return string(value) != "null" && strings.Trim(string(value), "[]{}\" \t\n") != ""
}

func (p *Prompt) readTurns(value json.RawMessage) error {
	var messages []message
	switch {
	case value == nil || value[0] == '"' && !isText(value):
		return errEmpty
	case value[0] == '"':
		p.Turns = []string{scalar(value)}
	case json.Unmarshal(value, &messages) == nil:
		return p.readConversation(messages)
	case json.Unmarshal(value, &p.Turns) != nil:
		return fmt.Errorf("it must be text, a JSON list of turns or a JSON list of messages, and is %.40s", value)
	}
	if i := slices.IndexFunc(p.Turns, func(turn string) bool { return strings.TrimSpace(turn) == "" }); i >= 0 {
		return fmt.Errorf("turn %d is empty", i+1)
	}
	return nil
}

// givenAnswers is nil for a value of any other shape, such as the nested references of Spec-Bench.
func givenAnswers(value json.RawMessage) []string {
	if text := scalar(value); text != "" {
		return []string{text}
	}
	var answers []string
	if json.Unmarshal(value, &answers) != nil {
		return nil
	}
	return answers
}

// label also undoes the ".0" that pandas gives whole numbers.
func label(value json.RawMessage) string {
	text := strings.TrimSpace(scalar(value))
	if whole, ok := strings.CutSuffix(text, ".0"); ok && whole != "" && strings.Trim(whole, "0123456789") == "" {
		return whole
	}
	return text
}

// scalar is the text of a string, number or boolean, and empty for anything else.
func scalar(value json.RawMessage) string {
	var text string
	if len(value) > 0 && json.Unmarshal(value, &text) != nil && value[0] != '[' && value[0] != '{' {
		return string(value)
	}
	return text
}
