package chatformat

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(f *Format, reading Reading, answer string) []*Part {
	p := f.NewParser(reading)
	p.Add(answer)
	p.End()
	return p.Parts()
}

func describe(part *Part, text string) string {
	switch {
	case part.Broken:
		return "broken " + part.Name
	case part.Kind == Call:
		return part.Name + text
	case part.Kind == Reasoning:
		return "(" + text + ")"
	}
	return text
}

func describeAll(parts []*Part) (descriptions []string) {
	for _, part := range parts {
		descriptions = append(descriptions, describe(part, part.Text()))
	}
	return descriptions
}

// streamed gives the Parser a character at a time, and joins the deltas.
func streamed(t *testing.T, f *Format, reading Reading, answer string) (descriptions []string) {
	p := f.NewParser(reading)
	defer p.End()
	text, inside := "", false
	take := func() {
		for _, delta := range p.Take() {
			require.Equal(t, !inside, delta.First)
			require.True(t, utf8.ValidString(delta.Text))
			if text, inside = text+delta.Text, !delta.Last; delta.Last {
				descriptions, text = append(descriptions, describe(delta.Part, text)), ""
			}
		}
	}
	for _, character := range answer {
		p.Add(string(character))
		take()
	}
	p.End()
	take()
	require.False(t, inside)
	return descriptions
}

type example struct {
	format  string
	reading Reading
	answer  string
	want    []string
}

func examples() []example {
	calls, apart := Reading{Tools: tools}, Reading{Tools: tools, Separate: true}
	const now = "<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>"
	xml := func(inside string) string {
		return "<tool_call>\n<function=write>\n" + inside + "</function>\n</tool_call>"
	}
	parameter := func(key, value string) string { return "<parameter=" + key + ">\n" + value + "\n</parameter>\n" }
	gemma := func(call string) string {
		return "<|tool_call>call:" + strings.ReplaceAll(call, "'", `<|"|>`) + "<tool_call|>"
	}
	const analysis, final = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant", "<|channel|>final<|message|>"
	list := func(parts ...string) []string { return parts }
	return []example{
		{"qwen3", Reading{}, " <think>a</think>" + now + "\n", list(" <think>a</think>" + now + "\n")},
		{"qwen3", calls, "a <tool b \n", list("a <tool b \n")},
		{"qwen3", calls, "Sure.\n\n" + now + "\n" + now + "\nDone.", list("Sure.", "now{}", "now{}", "Done.")},
		{"qwen3", apart, "<think>\nI could " + now + "\n</think>\n\n  x", list("(I could "+now+")", "  x")},
		{"qwen3", calls, "<think>" + now + "</think>\n\n" + now, list("<think>"+now+"</think>", "now{}")},
		{"qwen3", Reading{Separate: true}, "<think>\n\n</think>\n\nx</think>", list("x</think>")},
		{"qwen3", Reading{Separate: true}, "<think>\ncut </thi", list("(cut </thi)")},
		{"qwen3", Reading{Separate: true, Hide: true}, "<think>a</think>b", list("b")},
		{"qwen3", Reading{Tools: tools, Separate: true, Constrained: true}, `<think>a</think> ["<tool_call>{"]`, list("(a)", `["<tool_call>{"]`)},
		{"qwen3", calls, `<tool_call>{"arguments": {"text": "}</tool_call>"}, "name": "write"}</tool_call>`, list(`write{"text": "}</tool_call>"}`)},
		{"qwen3", calls, `<tool_call>{"name": "write", "arguments": "{\"n\": 1}"}<tool_call>{"name": "now"}`, list(`write{"n": 1}`, "now{}")},
		{"qwen3", calls, "<tool_call>{\"name\": \"write\", \"arguments\": {\"text\": \"a\nb\"}}", list(`write{"text": "a\u000ab"}`)},
		{"qwen3", calls, `<tool_call>{"name": "write", "arguments": {"n": }}</tool_call>`, list("broken write", "}</tool_call>")},
		{"qwen3", calls, "Use <tool_call> tags.", list("Use <tool_call> tags.")},
		{"qwen3-coder", Reading{Tools: tools, Separate: true, Thinking: true}, "Hm.\n</think>\n\n" + xml(""), list("(Hm.)", "write{}")},
		{
			"qwen3-coder", calls, xml(parameter("text", "12") + parameter("n", "12") + parameter("tags", `["a"]`) + parameter("either", "None")),
			list(`write{"text": "12", "n": 12, "tags": ["a"], "either": null}`),
		},
		{
			"qwen3-coder", calls, xml(parameter("text", " a\n</parameter>\n\"é\"\n") + parameter("either", "7")),
			list(`write{"text": " a\n</parameter>\n\"é\"\n", "either": "7"}`),
		},
		{"qwen3-coder", calls, xml(parameter("tags", `['a"None', "it's", 'b\'\\', True]`)), list(`write{"tags": ["a\"None", "it's", "b'\\", true]}`)},
		{"qwen3-coder", calls, "Now.\n<function=now>\n</function>\n</tool_call>", list("Now.", "now{}")},
		{"llama3", calls, `{"name": "write", "parameters": {"n": 1}}; {"type": "function", "name": "now", "parameters": {}}`, list(`write{"n": 1}`, "now{}")},
		{"llama3", calls, `{"name": "Ann", "age": 3}`, list(`{"name": "Ann", "age": 3}`)},
		{"llama3", calls, `Call {"name": "now", "parameters": {}}`, list(`Call {"name": "now", "parameters": {}}`)},
		{"mistral-nemo", calls, `[TOOL_CALLS][{"name": "now", "arguments": {}, "id": "abcdefghi"}, {"name": "now", "arguments": {}}]`, list("now{}", "now{}")},
		{"mistral", apart, `[THINK]a[/THINK]b[TOOL_CALLS]now[ARGS]{}[TOOL_CALLS]write[CALL_ID]abcdefghi[ARGS]{"n": 1}`, list("(a)", "b", "now{}", `write{"n": 1}`)},
		{"generic", calls, `<tool_call>[{"name": "now", "arguments": {}}, {"name": "write", "arguments": {"n": 1}}]</tool_call>`, list("now{}", `write{"n": 1}`)},
		{"generic", calls, "<tool_call>[]</tool_call>No tool fits.", list("No tool fits.")},
		{"gemma4", apart, "<|channel>thought\nHm.\n<channel|>So:" + gemma("now{}") + gemma("write{n:3}"), list("(Hm.)", "So:", "now{}", `write{"n": 3}`)},
		{"gemma4", apart, "<|channel>thought\n<channel|>Yes", list("Yes")},
		{
			"gemma4", calls, gemma(`write{text:'a:{"b"},\n<i>', 'c d': [1.5e3, None,{e:true}], f: "g\n",h:word}`),
			list(`write{"text": "a:{\"b\"},\\n<i>", "c d": [1.5e3, null, {"e": true}], "f": "g\n", "h": "word"}`),
		},
		{"gemma4", calls, gemma("write{n:}"), list("broken write", "}<tool_call|>")},
		{"harmony", Reading{Separate: true}, analysis + final + " Yes.\n", list("(Hm.)", " Yes.\n")},
		{"harmony", Reading{Separate: true, Hide: true}, analysis + final + "Yes", list("Yes")},
		{"harmony", Reading{}, analysis + final + "Yes", list("<|channel|>analysis<|message|>Hm.<|end|>Yes")},
		{"harmony", apart, "to go on<|end|><|start|>assistant" + final + "Yes", list("to go on", "Yes")},
		{"harmony", apart, analysis + "<|channel|>commentary to=functions.write <|constrain|>json<|message|>{\"n\": 1}", list("(Hm.)", `write{"n": 1}`)},
		{
			"harmony", apart, "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant to=functions.now<|channel|>commentary json<|message|>{}",
			list("Wait.", "now{}"),
		},
		{"harmony", apart, "<|channel|>commentary to=functions.write<|message|>{n}", list("broken write")},
	}
}

func TestParsing(t *testing.T) {
	for _, e := range examples() {
		f := named(t, e.format)
		assert.Equal(t, e.want, describeAll(parse(f, e.reading, e.answer)), e.answer)
		assert.Equal(t, e.want, streamed(t, f, e.reading, e.answer), e.answer)
	}
}

func TestACutCallIsNeverWholeAndItsTextIsKept(t *testing.T) {
	for _, e := range examples() {
		f := named(t, e.format)
		for end := range e.answer {
			for _, part := range Settle(parse(f, e.reading, e.answer[:end])) {
				if part.Kind == Call {
					assert.Contains(t, e.want, describe(part, part.Text()), e.answer[:end])
				}
			}
		}
	}
	const cut = "Sure.\n<tool_call>\n{\"name\": \"write\", \"arguments\": {\"text\": \"a"
	assert.Equal(t, []string{cut}, describeAll(Settle(parse(named(t, "qwen3"), Reading{Tools: tools}, cut))))
}

func TestArgumentsStreamBeforeTheyAreWhole(t *testing.T) {
	for name, start := range map[string]string{
		"qwen3": `<tool_call>{"name": "write", "arguments": {"text": "ab`, "qwen3-coder": "<function=write>\n<parameter=text>\nab",
	} {
		p := named(t, name).NewParser(Reading{Tools: tools})
		p.Add(start)
		deltas := p.Take()
		p.End()
		require.Len(t, deltas, 1)
		assert.Equal(t, `{"text": "ab`, deltas[0].Text)
	}
}

// FuzzParser holds that pieces make no difference, that whole calls have objects, and that text without calls is kept.
func FuzzParser(f *testing.F) {
	var formats []*Format
	for _, name := range names {
		formats = append(formats, named(f, name))
	}
	for _, e := range examples() {
		f.Add(uint8(slices.Index(names, e.format)), e.reading.Separate, e.answer)
	}
	f.Fuzz(func(t *testing.T, index uint8, separate bool, answer string) {
		format, reading := formats[int(index)%len(formats)], Reading{Tools: tools, Separate: separate}
		answer = strings.ToValidUTF8(answer, "")
		parts := parse(format, reading, answer)
		require.Equal(t, describeAll(parts), streamed(t, format, reading, answer))
		settled := Settle(parts)
		for _, part := range settled {
			if part.Kind == Call {
				require.NoError(t, json.Unmarshal([]byte(part.Text()), new(map[string]json.RawMessage)))
				return
			}
		}
		if !separate && !strings.Contains(answer, "]") && !format.Framed() { // An empty list of calls is dropped, as headers are.
			require.Equal(t, answer, strings.Join(describeAll(settled), ""))
		}
	})
}
