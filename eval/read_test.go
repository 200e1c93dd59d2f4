package eval

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// outline writes prompts as "history> turn + turn | next prompt".
func outline(suite Suite) string {
	var prompts []string
	for _, p := range suite.Prompts {
		text := ""
		for _, m := range p.History {
			text += m.Content + "> "
		}
		prompts = append(prompts, text+strings.Join(p.Turns, " + "))
	}
	return strings.Join(prompts, " | ")
}

func TestFilesThatInviteAMisreading(t *testing.T) {
	for _, c := range [][4]string{
		{"s.csv", "Question\nid,question,answer\n1,A,x\n2,B,y\n", "A | B", "line 1 was taken for a title"},
		{"s.csv", "Question,,\nfrom March,,\n\nn,prompt,gold\n1,A,x\n", "A", "line 4 for the header"},
		{"s.csv", "Question\nprompt\nA\n", "A", "taken for a title"},
		{"s.csv", "Eval set: id, prompt, answer\nid,prompt,answer\n1,A,x\n", "A", "taken for a title"},
		{"s.csv", "Eval set: n, prompt\nn;prompt\n1;A\n", "A", "taken for a title"},
		{"s.csv", "Question\nn,frage\n1,A\n2,B\n", "n,frage | 1,A | 2,B", "the lines below look like a table"},
		{"s.csv", "Eval set: id, prompt\nid,frage\n1,A\n", "frage | A", "though it looks like a title"},
		{"s.csv", "Unnamed: 0,type,prompt\n0,text,Hello\n1,code,Why\n", "Hello | Why", ""},
		{"s.csv", "type,prompt\ntext,Hello\nquestion,Why\n", "Hello | Why", ""},
		{"s.csv", "prompt\n\"Parse this:\nid,prompt,answer\n1,2,3\"\n", "Parse this:\nid,prompt,answer\n1,2,3", ""},
		{"s.csv", "id,prompt\n1,A\n2,\n3,C\n", "A | C", "left out 1 row with an empty prompt (line 3)"},
		{"s.csv", "id,prompt\n1,\"[\"\"A\"\", \"\"B\"\"]\"\n", "A + B", "read as a conversation's turns"},
		{"s.csv", "id,prompt\n1,\"['A\\n', \"\"B's\"\"]\"\n2,\"['C'\n 'D']\"\n", "A\n + B's | C + D", "read as a conversation's turns"},
		{"s.csv", "messages\n\"[{'role': 'user', 'content': 'A', 'name': None}]\"\n", "A", ""},
		{"s.csv", "prompt\n\"[1, 2]\"\n[INST] a [/INST]\n", "[1, 2] | [INST] a [/INST]", ""},
		{"s.txt", "A\nB\nQuestion\tAnswer\nD\n", "A | B | Question\tAnswer | D", "every line was read as a prompt"},
		{"s.txt", "Title\nB\nQuestion\tAnswer\nD\tx\n", "D", "the lines above it were left out as titles"},
		{"s.txt", "Title\t\nQuestion\tAnswer\nD\tx\n", "D", ""},
		{"s.json", `{"id":[1,2],"question":["A","B"]}`, "A | B", ""},
		{"s.json", `{"question":["A","B"]}`, "A | B", "read as a column of prompts"},
		{"s.json", `{"turns":["A","B"]}`, "A + B", ""},
		{"s.json", `{"turns":[["A","B"],["C"]]}`, "A + B | C", ""},
		{"s.json", `{"id":{"0":7,"1":8},"question":{"0":"A","1":"B"}}`, "A | B", ""},
		{"s.json", `{"0":{"question":"A"},"1":{"question":"B"}}`, "A | B", ""},
		{"s.json", `{"columns":["id","question"],"index":[0,1],"data":[[7,"A"],[8,"B"]]}`, "A | B", ""},
		{"s.json", `{"schema":{"fields":[]},"data":[{"index":0,"question":"A"}]}`, "A", ""},
		{"s.json", `{"tags":["x"],"examples":[{"input":"A"},{"input":"B"}]}`, "A | B", ""},
		{"s.json", `{"data":["A","B"]}`, "A | B", ""},
		{"s.json", `[{"role":"system","content":"S"},{"role":"user","content":"A"},{"role":"assistant","content":"x"}]`, "S> A", "read as one conversation"},
		{"s.json", `[{"role":"user","content":"A"},{"role":"user","content":"B"}]`, "A | B", "was read as a prompt"},
		{"s.jsonl", `{"turns":[{"content":"A"},{"content":"B"}]}`, "A + B", ""},
		{"s.jsonl", `{"instruction":"A","input":"B","output":"x","text":"all"} {"instruction":"C","input":"","output":"y"}`, "A\n\nB | C", "its instruction and then its input"},
		{"s.jsonl", `{"instruction":"A","context":"B","response":"x"}`, "A\n\nB", "its instruction and then its context"},
		{"s.jsonl", `{"question":"A","context":"B"}`, "B\n\nA", "its context and then its question"},
		{"s.jsonl", `{"question":"A","choices":["x","y"]}`, "A", `field "choices" was left out`},
		{"s.jsonl", `{"system":"S","question":"A"}`, "S> A", "is its system message"},
		{"s.jsonl", `{"suite":"s","id":"1","history":[{"role":"system","content":"S"}],"turns":["A"]}`, "S> A", ""},
	} {
		suite := parse(t, c[0], c[1], SuiteOptions{})
		assert.Equal(t, c[2], outline(suite), c[1])
		if c[3] == "" {
			assert.Empty(t, suite.Notes, c[1])
		} else {
			assert.Contains(t, strings.Join(suite.Notes, "\n"), c[3], c[1])
		}
	}
}

func TestALineOfThePromptsCommandKeepsItsWrapperAndAnswers(t *testing.T) {
	suite := parse(t, "s.jsonl", `{"suite":"s","id":"1","turns":["A"],"answers":["x"],"wrapper":"<{prompt}>"}`, SuiteOptions{})
	assert.Equal(t, "<A>", suite.turn(&suite.Prompts[0], 0))
	assert.Equal(t, []string{"x"}, suite.Prompts[0].Answers)
}

func TestAFieldIsTakenAlone(t *testing.T) {
	suite := parse(t, "s.jsonl", `{"system":"S","instruction":"A","context":"B"}`, SuiteOptions{Field: "instruction"})
	assert.Equal(t, "A", outline(suite))
	assert.Contains(t, suite.Notes[0], `field "system" was left out`)
	assert.Contains(t, suite.Notes[1], `field "context" was left out`)
}

// The files are the same three rows, as pyarrow and Python's compressors write them.
func TestColumnarAndCompressedFiles(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join("testdata", "suites", "*"))
	require.NoError(t, err)
	require.Len(t, paths, 5)
	for _, path := range paths {
		for field, want := range map[string]string{"messages": "S> Café? | B", "turns": "A + B | C", "question": "Why? | How?"} {
			suite, err := ReadSuite(path, SuiteOptions{Field: field})
			require.NoError(t, err)
			assert.Equal(t, want, outline(suite), path)
			assert.Equal(t, []string{"rows", "7", "math"}, []string{suite.Name[:4], suite.Prompts[0].ID, suite.Prompts[0].Category}, path)
			assert.Contains(t, suite.Notes[0], "left out 1 row with an empty prompt", path)
		}
	}
}

func TestPromptTemplate(t *testing.T) {
	const row = `{"Question":"Q {n}","choices":["x","y"],"n":3,"hint":null,"answer":"#### 1"}`
	suite := parse(t, "s.jsonl", row, SuiteOptions{Template: "{question}\n{choices}{hint} {n} \\boxed{} {{n}}"})
	assert.Equal(t, "Q {n}\nx\ny 3 \\boxed{} {n}", outline(suite))
	assert.Empty(t, suite.Wrapper)
	assert.Equal(t, `3 \boxed{\frac{1}{2}} {} {"a": {"b": 1}}`,
		outline(parse(t, "s.jsonl", row, SuiteOptions{Template: `{n} \boxed{\frac{1}{2}} {{}} {"a": {"b": 1}}`})))
	assert.Equal(t, "B: A", outline(parse(t, "s.csv", "Title\nleft,right\nA,B\n", SuiteOptions{Template: "{right}: {left}"})))
	for template, want := range map[string]string{"{other}": "line 1: the prompt template names {other}", "text": "names no field"} {
		_, err := ReadSuite(writeFile(t, "s.jsonl", row), SuiteOptions{Template: template})
		assert.ErrorContains(t, err, want)
	}
}

func TestPerCategoryIsEvenAndGrows(t *testing.T) {
	var text strings.Builder
	for i := range 82 {
		fmt.Fprintf(&text, `{"id":%d,"category":"%c","prompt":"P"}`+"\n", i, 'a'+i/40)
	}
	three, five := parse(t, "s.jsonl", text.String(), SuiteOptions{PerCategory: 3}), parse(t, "s.jsonl", text.String(), SuiteOptions{PerCategory: 5})
	categories := ""
	for _, p := range three.Prompts {
		categories += p.Category
	}
	assert.Equal(t, "aaabbbcc", categories)
	assert.Subset(t, five.Prompts, three.Prompts)
	assert.Equal(t, []string{"some categories have fewer than 3 prompts (c has 2)"}, three.Notes)
	again, err := five.Subset(SuiteOptions{PerCategory: 3})
	require.NoError(t, err)
	assert.Equal(t, three.Prompts, again.Prompts)

	assert.Contains(t, parse(t, "s.jsonl", text.String(), SuiteOptions{Limit: 40}).Notes[0], "leaves out 2 of its categories whole (b, c)")
	assert.Empty(t, parse(t, "s.jsonl", text.String(), SuiteOptions{Limit: 81}).Notes)
}

// endless repeats a text.
type endless struct {
	text string
	read int
}

func (e *endless) Read(into []byte) (int, error) {
	n := copy(into, e.text[e.read%len(e.text):])
	e.read += n
	return n, nil
}

func TestALimitReadsOnlyTheStart(t *testing.T) {
	for _, c := range [][3]string{
		{"s.jsonl", "", `{"prompt":"é"}` + "\r\n"}, {"s.json", "[", `{"prompt":"é"},`}, {"s.json", `{"v":1,"data":[`, `{"prompt":"é"},`},
		{"s.csv", "prompt\n", "é\n"}, {"s.txt", "", "é\r"},
	} {
		rest := &endless{text: c[2]}
		suite, err := readSuite(io.MultiReader(strings.NewReader(c[1]), rest), c[0], SuiteOptions{Limit: 2})
		require.NoError(t, err)
		assert.Equal(t, "é | é", outline(suite))
		assert.Less(t, rest.read, 2<<20)
	}
}

func TestLongLinesKeepTheirTextAndNumbers(t *testing.T) {
	long := strings.Repeat("é€a", 1<<18)
	text := strings.Repeat(`{"prompt":"`+long+`"}`+"\r\n", 2)
	assert.True(t, outline(parse(t, "s.jsonl", text, SuiteOptions{})) == long+" | "+long)
	_, err := ReadSuite(writeFile(t, "s.jsonl", text+"\r\n{oops}"), SuiteOptions{})
	assert.ErrorContains(t, err, "line 4: the row that starts here")
}

func TestAGivenAnswerThatIsNotTheDatasIsSkipped(t *testing.T) {
	const start = `{"messages":[{"role":"user","content":"A"},{"role":"assistant","content":"x"},{"role":"user","content":"B"},`
	model, _ := newParrot(t)
	for rest, want := range map[string]string{
		`{"role":"assistant","content":null,"tool_calls":[{"id":"1"}]},{"role":"tool","content":"r"},{"role":"assistant","content":"y"}]}`: "tool calls",
		`{"from":"gpt","value":"y"},{"from":"observation","value":"r"},{"from":"gpt","value":"z"}]}`:                                       "a tool's turn",
		`{"role":"assistant","content":"y","reasoning_content":"hm"}]}`:                                                                    "reasoning",
		`{"role":"assistant","content":"y"},{"role":"assistant","content":"z"}]}`:                                                          "two answers in a row",
	} {
		o := CaptureOptions{Job: smallJob(t, 1), Layers: []int{0}, Answers: GivenAnswers}
		o.Suites[0] = parse(t, "s.jsonl", start+rest, SuiteOptions{})
		summary, err := Capture(t.Context(), model, o)
		require.NoError(t, err)
		assert.Equal(t, 1, summary.Files)
		require.Len(t, summary.Skipped, 1)
		assert.Contains(t, summary.Skipped[0].String(), "turn 2: its conversation has "+want)
	}
}
