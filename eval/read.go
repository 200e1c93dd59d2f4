package eval

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/specdec/specdec/eval/internal/rows"
)

var (
	// errEnough ends the reading of a file of which no more is needed.
	errEnough  = errors.New("enough rows")
	errTooMuch = errors.New("its prompts take more than 1 GiB; keep fewer with --limit or --per-category")
)

// A suiteReader turns rows into prompts. The suite has a kind, and its wrapper, if all rows share it.
type suiteReader struct {
	field    string
	template promptTemplate
	suite    Suite
	chosen   selection

	rows            int
	seen            map[string]int // how often each id came
	repeats, noUser int
	empty           []string // the places of rows without a prompt
	// messages are rows that are one message each, with which the file began.
	messages     []rows.Row
	messageBytes int
}

func readSuite(file io.Reader, fileName string, options SuiteOptions) (Suite, error) {
	r := &suiteReader{field: rows.Normalize(options.Field), template: promptTemplate(options.Template), seen: map[string]int{}}
	r.suite, r.chosen = Suite{Name: suiteName(fileName), Protocol: options.Protocol}, selection{SuiteOptions: options}
	source := rows.Reader{
		Prompts: r.columns(), Lists: conversationFields,
		Labels: slices.Concat(idFields, categoryFields), Others: slices.Concat(answerFields, systemFields, partFields), Note: r.note,
	}
	err := source.Read(file, fileName, r.visit)
	if err == nil {
		err = r.addMessages()
	}
	// Rows past the limit are read only for their categories, so a fault there is no reason to stop.
	if err != nil && !r.chosen.full() {
		return Suite{}, err
	}
	r.chosen.cut = err != nil
	return r.finish()
}

func (r *suiteReader) columns() []string {
	switch {
	case r.field != "":
		return []string{r.field}
	case r.template != "":
		return r.template.fields()
	}
	return slices.Concat(conversationFields, promptFields)
}

func (r *suiteReader) note(text string) {
	if !slices.Contains(r.suite.Notes, text) && !r.chosen.full() {
		r.suite.Notes = append(r.suite.Notes, text)
	}
}

func (r *suiteReader) visit(row rows.Row) error {
	role := roleOf(scalar(row.Get("role", "from")))
	isMessage := role != "" && r.field == "" && r.template == "" &&
		slices.ContainsFunc([]string{"content", "value", "text"}, func(name string) bool { return hasColumn(row, name) })
	if r.rows == 0 && (isMessage && !row.Has("prompt") && row.Get(slices.Concat(idFields, categoryFields)...) == nil || r.messages != nil) {
		if r.messages, r.messageBytes = append(r.messages, row), r.messageBytes+len(row.JSON()); r.messageBytes > rows.MaxBytes {
			return errTooMuch
		}
		return nil
	}
	if isMessage && role != roleUser && row.Get("prompt", "question") == nil && !r.chosen.full() {
		return row.Errorf("this row is a message from the %s, so the rows may be messages and not prompts; "+
			`save each conversation as one row, under "messages", or give --field to make every row a prompt`, role)
	}
	return r.add(row)
}

// addMessages reads a file of messages as one conversation, unless they are all the user's.
func (r *suiteReader) addMessages() error {
	list, onlyUser := []byte{'['}, true
	for i, row := range r.messages {
		role := roleOf(scalar(row.Get("role", "from")))
		if i > 0 && role == roleSystem && roleOf(scalar(r.messages[i-1].Get("role", "from"))) != roleSystem {
			return row.Errorf(`the rows are messages, and another conversation may start here; save each as one row, under "messages"`)
		}
		list, onlyUser = append(append(list, row.JSON()...), ','), onlyUser && role == roleUser
	}
	if !onlyUser {
		r.note(fmt.Sprintf("its %s were read as one conversation; give --field to make each a prompt", count(len(r.messages), "message")))
		list[len(list)-1] = ']'
		return r.add(rows.Row{Line: r.messages[0].Line, Fields: []rows.Field{{Name: "messages", Value: list}}})
	}
	if len(r.messages) > 1 {
		r.note(`each row is a message from the user, and was read as a prompt; if they are one conversation, put them under "turns"`)
	}
	for _, row := range r.messages {
		if row.Has("value") {
			row.Fields = []rows.Field{{Name: rows.Bare, Value: row.Get("value")}}
		}
		if err := r.add(row); err != nil {
			return err
		}
	}
	return nil
}

func (r *suiteReader) add(row rows.Row) error {
	if r.chosen.full() {
		return r.chosen.pass(label(row.Get(categoryFields...)), len(row.JSON()))
	}
	layout, err := recognise(row, r.field, r.template)
	if err != nil {
		return row.Errorf("%w", err)
	}
	r.rows++
	prompt, err := layout.prompt(row, r.note)
	if errors.Is(err, errEmpty) {
		r.empty = append(r.empty, row.Place())
		return nil
	}
	if r.rows == len(r.empty)+1 {
		r.suite.kind, r.suite.Wrapper = layout.kind, layout.wrapper
	} else if layout.kind != r.suite.kind && r.suite.kind != "" {
		r.note(fmt.Sprintf("%s is not a row of %s as the first is, so no prompt has a wrapper", row.Place(), r.suite.kind))
		r.suite.kind, r.suite.Wrapper = "", ""
	}
	switch {
	case errors.Is(err, errNoUser):
		r.noUser++
		return nil
	case err != nil:
		return row.Errorf("%w", err)
	}
	r.name(&prompt)
	return r.chosen.add(prompt)
}

// name gives a prompt an ID of its own.
func (r *suiteReader) name(p *Prompt) {
	if p.ID == "" {
		p.ID = fmt.Sprint(r.rows)
	}
	if r.seen[p.ID] > 0 {
		r.repeats++
	}
	for r.seen[p.ID]++; r.seen[p.ID] > 1; r.seen[p.ID]++ {
		p.ID = fmt.Sprintf("%s#%d", p.ID, r.seen[p.ID])
	}
}

func (r *suiteReader) finish() (Suite, error) {
	s := &r.suite
	if len(r.empty) > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("left out %s with an empty prompt (%s)", count(len(r.empty), "row"), some(r.empty)))
	}
	if r.noUser > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("left out %s with no message from the user", count(r.noUser, "conversation")))
	}
	if r.repeats > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("added #2, #3 and so on to %s", count(r.repeats, "repeated id")))
	}
	if r.chosen.finish(s); len(s.Prompts) > 0 {
		return *s, nil
	}
	if len(r.empty) > 0 {
		return Suite{}, fmt.Errorf("it holds no prompts: they are empty in %s", some(r.empty))
	}
	return Suite{}, errors.New("it holds no prompts")
}
