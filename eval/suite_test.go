package eval

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/specdec/specdec"
)

func writeFile(tb testing.TB, name, text string) string {
	path := filepath.Join(tb.TempDir(), name)
	require.NoError(tb, os.WriteFile(path, []byte(text), 0o666))
	return path
}

func parse(tb testing.TB, name, text string, options SuiteOptions) Suite {
	tb.Helper()
	suite, err := ReadSuite(writeFile(tb, name, text), options)
	require.NoError(tb, err, text)
	return suite
}

func TestPublishedSuitesAreRecognised(t *testing.T) {
	const steps = "\nPlease reason step by step, and put your final answer within \\boxed{}."
	system := specdec.Message{Role: "system", Content: "S"}
	for row, want := range map[string]Prompt{
		`{"question":"Q","answer":"so\n#### 4"}`: {ID: "1", Turns: []string{"Q" + steps}, Answers: []string{"so\n#### 4"}},
		`{"question":"Q","answer":"Paris"}`:      {ID: "1", Turns: []string{"Q"}, Answers: []string{"Paris"}},
		`{"problem":"P","solution":"S","answer":"1","subject":"Algebra","unique_id":"t/1"}`: {
			ID: "t/1", Category: "Algebra", Turns: []string{"P" + steps}, Answers: []string{"S"}},
		`{"task_id":"HumanEval/0","prompt":"def f():\n","entry_point":"f","canonical_solution":"C"}`: {
			ID: "HumanEval/0", Answers: []string{"C"},
			Turns: []string{"Write a solution to the following problem and make sure that it passes the tests:\n```python\ndef f():\n\n```"}},
		`{"text":"T","code":"C","task_id":11,"test_list":[]}`:                     {ID: "11", Turns: []string{"T"}, Answers: []string{"C"}},
		`[{"prompt":"T","code":"C","task_id":2,"test_list":["x"]}]`:               {ID: "2", Turns: []string{"T"}, Answers: []string{"C"}},
		`{"question_id":81,"category":"rag","turns":["A","B"],"reference":[[1]]}`: {ID: "81", Category: "rag", Turns: []string{"A", "B"}},
		`{"prompt_id":5,"prompt":["A","B"],"reference":["x","y"]}`:                {ID: "5", Turns: []string{"A", "B"}, Answers: []string{"x", "y"}},
		`[{"id":"s","conversations":[{"from":"gpt","value":"tail"},{"from":"human","value":"A"},{"from":"bard","value":"x"},{"from":"human","value":"B"}]}]`: {
			ID: "s", Turns: []string{"A", "B"}, Answers: []string{"x", ""}},
		`{"messages":[{"role":"system","content":"S"},{"role":"user","content":[{"type":"text","text":"A"}]},{"role":"assistant","content":"x"}]}`: {
			ID: "1", History: []specdec.Message{system}, Turns: []string{"A"}, Answers: []string{"x"}},
		`{"messages":[{"role":"user","content":"A"},{"role":"assistant","content":"x"},{"role":"user","content":"B"}]}`: {
			ID: "1", History: []specdec.Message{{Role: "user", Content: "A"}, {Role: "assistant", Content: "x"}}, Turns: []string{"B"}},
		`["just text"]`: {ID: "1", Turns: []string{"just text"}},
	} {
		suite := parse(t, "suite.json", row, SuiteOptions{})
		got := suite.Prompts[0]
		got.Turns[0], got.Source = suite.turn(&got, 0), nil
		assert.Equal(t, want, got, row)
	}
}

func encode(t *testing.T, e encoding.Encoding, text string) string {
	encoded, err := e.NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

func zipped(t *testing.T, text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.String()
}

func TestEveryWayOfSavingGivesTheSameSuite(t *testing.T) {
	const (
		lines = `{"id":7,"prompt":"Café, or tea; \"both\"?"}` + "\n" + `{"id":8,"prompt":"Two\nlines"}` + "\n"
		table = "id,prompt\n7,\"Café, or tea; \"\"both\"\"?\"\n8,\"Two\nlines\"\n"
		tabs  = "id\tprompt\n7\tCafé, or tea; \"both\"?\n8\t\"Two\nlines\"\n"
	)
	want := Suite{Prompts: []Prompt{{ID: "7", Turns: []string{`Café, or tea; "both"?`}}, {ID: "8", Turns: []string{"Two\nlines"}}}}
	for name, text := range map[string]string{
		"clean.jsonl":    lines,
		"fenced.jsonl":   "```json\n" + strings.Replace(lines, "7", "7.0", 1) + "```\n",
		"no-extension":   lines,
		"blanks.jsonl":   "\n" + strings.ReplaceAll(lines, "\n", "\n \n"),
		"upper.jsonl":    strings.ReplaceAll(lines, `"prompt"`, `"Prompt"`),
		"array.json":     "[\n" + strings.Replace(lines, "\n", ",\n", 1) + "]",
		"clean.csv":      table,
		"clean.tsv":      tabs,
		"unicode.txt":    tabs,
		"semicolons.csv": "sep=;\nid;prompt\n7;\"Café, or tea; \"\"both\"\"?\"\n8;\"Two\nlines\"",
		"title.csv":      "Our prompts, March\n,\n\n ID , PROMPT ,\n" + table[len("id,prompt\n"):] + ",\n\nid,prompt\n",
	} {
		for form, saved := range map[string]string{
			"as is":   text,
			"BOM":     "\uFEFF" + text,
			"CRLF":    strings.ReplaceAll(text, "\n", "\r\n"),
			"CR":      strings.ReplaceAll(text, "\n", "\r"),
			"UTF-16":  encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), text),
			"no mark": encode(t, unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), text),
			"UTF-32":  encode(t, utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), text),
			"legacy":  encode(t, charmap.Windows1252, text),
			"gzip":    zipped(t, text),
		} {
			suite, err := readSuite(strings.NewReader(saved), name, SuiteOptions{})
			require.NoError(t, err, "%s, %s", name, form)
			assert.Equal(t, want.hash(), suite.hash(), "%s, %s: %q", name, form, suite.Prompts)
			assert.Equal(t, form == "legacy", len(suite.Notes) == 1, suite.Notes)
		}
	}
}

func TestPlainLines(t *testing.T) {
	for name, text := range map[string]string{
		"prompts.txt": "[INST] Hello, text\n\n{name}, \"write\"\n",
		"column.csv":  "Prompt\n[INST] Hello, text\n\"{name}, \"\"write\"\"\"\n",
	} {
		suite := parse(t, name, text, SuiteOptions{})
		require.Len(t, suite.Prompts, 2)
		assert.Equal(t, []string{"[INST] Hello, text", `{name}, "write"`}, append(suite.Prompts[0].Turns, suite.Prompts[1].Turns...))
	}
}

func TestFieldSettlesADoubt(t *testing.T) {
	const table = "Question,Input,Short Form\nA,B,C\n"
	_, err := ReadSuite(writeFile(t, "s.csv", table), SuiteOptions{})
	require.ErrorContains(t, err, "line 2: the prompt could be question or input; choose one with --field")
	p := parse(t, "s.csv", table, SuiteOptions{Field: "short form"}).Prompts[0]
	assert.Equal(t, []string{"C"}, p.Turns)
	assert.Equal(t, `{"question":"A","input":"B","short_form":"C"}`, string(p.Source))
}

func TestFaultsAreNamedByFileAndLine(t *testing.T) {
	const good = `{"prompt":"A"}` + "\n"
	for _, c := range [][3]string{
		{"s.jsonl", good + "\n" + `{"prompt":"B"` + "\n" + good, "line 3: the row that starts here is not valid JSON"},
		{"s.jsonl", good + `{"prompt":"B`, "line 2: the row that starts here is cut short"},
		{"s.jsonl", good + "}\n" + good, "line 2: unexpected"},
		{"s.jsonl", good + `{"a":1,"b":2}`, "line 2: no field is known to hold a prompt"},
		{"s.jsonl", good + `{"prompt":["A"," "]}`, `line 2: field "prompt": turn 2 is empty`},
		{"s.jsonl", good + `{"prompt":5}`, `line 2: field "prompt": it must be text`},
		{"s.jsonl", `{"id":1,"prompt":null}`, `it holds no prompts: they are empty in line 1`},
		{"s.json", `{"id":[1,2],"prompt":["A"]}`, `it has its rows by columns, but "id" (2 values) does not line up`},
		{"s.jsonl", strings.Repeat(`{"id":[1,2],"prompt":["A","B"]}`+"\n", 2), "line 1: its id is a list"},
		{"s.json", `{"train":[{"prompt":"A"}],"test":[{"prompt":"B"}]}`, "the rows could be those under train or test"},
		{"s.json", `[{"prompt":"A"},{"prompt":5}]`, `row 2: field "prompt": it must be text`},
		{"s.jsonl", `{"id":1,"role":"user","text":"A"}` + "\n" + `{"id":2,"role":"assistant","text":"x"}`, "line 2: this row is a message from the assistant"},
		{"s.jsonl", strings.Repeat(`{"role":"system","content":"S"}`+"\n"+`{"role":"user","content":"A"}`+"\n", 2), "line 3: the rows are messages"},
		{"s.jsonl", good + "null", "line 2: a row must be"},
		{"s.jsonl", `{"turns":["` + speedBenchPlaceholder + `"]}`, "line 1: this is a SPEED-Bench placeholder"},
		{"s.jsonl", `{"messages":[{"role":"user","content":[{"type":"image_url"}]}]}`, `line 1: field "messages": message 1: it has a part`},
		{"s.jsonl", `{"messages":[{"role":"judge","content":""}]}`, `line 1: field "messages": message 1: its role is "judge"`},
		{"s.json", "[\n" + `{"prompt":"A"},` + "\n\n{oops}]", "line 4: the row that starts here"},
		{"s.json", "[\n" + good, "line 3: the array is not closed"},
		{"s.csv", "Title\nid,prompt\n1,A\n2,\"open\n3,C\n", "line 4: a quote is not closed"},
		{"s.csv", "id,prompt\n1,A\n2,B, and more\n", "line 3: it has 3 cells and the header has 2"},
		{"s.csv", "a,b\n1,2\n", "no header names the prompt's column"},
		{"s.txt", "é\n\xff\n", "line 2: it holds bytes that are not text"},
		{"s.txt", "\n \n", "it holds no prompts"},
		{"s.parquet", "PAR1\x15\x04", "the Parquet data is damaged or cut short"},
		{"s.arrow", "\xff\xff\xff\xff\x10", "it is in Arrow's format; convert it to Parquet with: python"},
		{"s.feather", "ARROW1\x00\x00", "it is in Arrow's format"},
		{"s.xlsx", "PK\x03\x04", "it is a zip archive or a spreadsheet"},
		{"s.jsonl.gz", zipped(t, good)[:20], "the gzip data is cut short"},
	} {
		_, err := ReadSuite(writeFile(t, c[0], c[1]), SuiteOptions{})
		assert.ErrorContains(t, err, c[0]+": "+c[2])
	}
}

func TestRepeatedIDsAndEmptyConversationsAreNoted(t *testing.T) {
	suite := parse(t, "s.jsonl", `{"id":"a","turns":["A"]} {"id":"a#2","turns":["B"]} {"id":"a","turns":["C"]} {"conversations":[]}`, SuiteOptions{})
	require.NoError(t, suite.check())
	assert.Len(t, suite.Prompts, 3)
	assert.Len(t, suite.Notes, 2)
}

func TestJoinedSuitesGetNeithersWrapper(t *testing.T) {
	suite := parse(t, "joined.jsonl", `{"question": "1+1?", "answer": "#### 2"}
{"prompt": "def f():", "entry_point": "f"}`, SuiteOptions{})
	assert.Empty(t, suite.Wrapper)
	assert.Equal(t, []string{"line 2 is not a row of GSM8K as the first is, so no prompt has a wrapper"}, suite.Notes)
}

func TestSubsets(t *testing.T) {
	ids := func(suite Suite) (ids []string) {
		for _, p := range suite.Prompts {
			ids = append(ids, p.ID)
		}
		return ids
	}
	questions := strings.Repeat("Q\n", 1319)
	assert.Equal(t, []string{"1", "2"}, ids(parse(t, "s.txt", questions, SuiteOptions{Limit: 2})))
	assert.Len(t, parse(t, "s.txt", questions, SuiteOptions{Protocol: SpecBench}).Prompts, 1319)

	// Python: random.seed(0); rows = list(range(1, 1320)); random.shuffle(rows)
	picked := ids(parse(t, "s.txt", questions, SuiteOptions{Protocol: DFlash}))
	assert.Len(t, picked, 128)
	assert.Equal(t, "1102, 121, 475, 992, 193, 1021, 351, 481, 884, 1063", strings.Join(picked[:10], ", "))

	var tasks strings.Builder
	for _, id := range []int{10, 11, 510, 511} {
		fmt.Fprintf(&tasks, `{"task_id":%d,"prompt":"P","test_list":[]}`, id)
	}
	assert.Equal(t, []string{"11", "510"}, ids(parse(t, "s.jsonl", tasks.String(), SuiteOptions{Protocol: DFlash})))
}

func FuzzReadSuite(f *testing.F) {
	f.Add(string(builtinSuite[:400]), uint8(0))
	f.Add(`[{"conversations":[{"from":"human","value":"A"},{"from":"gpt","value":"B"}]},"C"]`, uint8(0))
	f.Add("Title\nid;Prompt\n1;\"A\nB\"\n1;say \"hi\"\n", uint8(1))
	f.Add("turns\tid\n[\"A\"]\t1\n", uint8(1))
	f.Add(`{"id":{"0":1},"question":{"0":"A"},"columns":["a"],"data":[["A"]]}`, uint8(0))
	f.Add("prompt\n\"['A' 'B\\n', {'role': None}]\"\n", uint8(1))
	f.Add(readFile(f, "testdata", "suites", "rows.parquet"), uint8(0))
	f.Add("\xff\xfeA\x00\n\x00", uint8(2))
	f.Fuzz(func(t *testing.T, text string, kind uint8) {
		if suite, err := readSuite(strings.NewReader(text), []string{"s.jsonl", "s.csv", "s.txt"}[kind%3], SuiteOptions{}); err == nil {
			require.NoError(t, suite.check())
		}
	})
}
