package chat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func hello() []Message { return []Message{{Role: "user", Content: "Hi"}} }

func TestBadTemplatesNameTheirFault(t *testing.T) {
	for source, want := range map[string]string{
		"":                                   "the model has none",
		"a\nb\n{{ 'x }}":                     "line 3: a string lacks",
		"a\n{# x":                            "line 2: a comment lacks",
		"caf\xe9":                            "not UTF-8",
		"{{ x) }}":                           "closes no bracket",
		"{% if true %}":                      "chat template",
		"{{ raise_exception('no system') }}": "no system",
		"{{ nothing.strip() }}":              "not a string",
		"{{ " + strings.Repeat("(", 100):     "nest deeper",
		"{{ range(1000000000) }}":            "a range has more",
		strings.Repeat("x", 1<<20):           "the limit is",
		"{% set a = [] %}{{ a.append(a) }}":  "chat template",
		"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}":                                              "nests deeper",
		"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}":                 "steps",
		"{% set n = namespace(s='ab') %}{% for a in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}": "grows past",
	} {
		_, err := render(source, hello(), nil)
		assert.ErrorContains(t, err, want, "%.60s", source)
	}
}

func TestWhatWouldExhaustMemoryIsRefusedBeforeItIsMade(t *testing.T) {
	const large = "{% set s = 'a' * 1000000 %}"
	for source, want := range map[string]string{
		"{{ 'a' * (1000000 * 1000000) }}":                                   "grows past 64 MiB",
		"{{ 1000000 * [0] * 1000000 }}":                                     "grows past 64 MiB",
		"{{ 'a' | indent(1000000000000) }}":                                 "grows past 64 MiB",
		large + "{{ s.replace('a', s) }}":                                   "grows past 64 MiB",
		large + "{{ s | replace('a', s) }}":                                 "grows past 64 MiB",
		large + "{{ range(99999) | join(s) }}":                              "grows past 64 MiB",
		large + "{% for i in range(999) %}{% set t = '' ~ s %}{% endfor %}": "builds more than 512 MiB",
		large + "{% set t = [" + strings.Repeat("s + '', ", 999) + "s] %}":  "builds more than 512 MiB",
	} {
		_, err := render(source, hello(), nil)
		assert.ErrorContains(t, err, want, "%.80s", source)
	}
}

func TestVariablesCannotReplaceMessagesOrLimits(t *testing.T) {
	prompt, err := render("{{ messages[0].content }}{{ bos_token }}", hello(), map[string]any{"messages": 1, "__print": 2, "bos_token": "!"})
	require.NoError(t, err)
	assert.Equal(t, "Hi!", prompt)
}

func TestEditorsMarksAndLineEndsDoNotReachThePrompt(t *testing.T) {
	prompt, err := render("\uFEFF{% if true %}\r\na\r\n{% endif %}\r\nb\r\n", hello(), nil)
	require.NoError(t, err)
	assert.Equal(t, "a\nb", prompt)
}

func TestTheTemplateNamedToolUseServesOnlyConversationsWithTools(t *testing.T) {
	for _, files := range []fstest.MapFS{
		{"tokenizer_config.json": {Data: []byte(`{"chat_template":[{"name":"tool_use","template":"t"},{"name":"default","template":"d"}]}`)}},
		{"chat_template.jinja": {Data: []byte("d")}, "additional_chat_templates/tool_use.jinja": {Data: []byte("t")}},
	} {
		config, err := ReadConfig(files)
		require.NoError(t, err)
		template, err := New(config)
		require.NoError(t, err)
		for want, tools := range map[string][]json.RawMessage{"d": nil, "t": {[]byte("{}")}} {
			prompt, err := template.Render(Conversation{Messages: hello(), Tools: tools})
			require.NoError(t, err)
			assert.Equal(t, want, prompt)
		}
	}
}

func TestReadConfig(t *testing.T) {
	const config, tokenMap = "tokenizer_config.json", "special_tokens_map.json"
	for name, test := range map[string]struct {
		files              map[string]string
		template, eos, err string
	}{
		"no files":        {},
		"string":          {files: map[string]string{config: "\uFEFF" + `{"chat_template":"a","eos_token":{"content":"e"}}`}, template: "a", eos: "e"},
		"named":           {files: map[string]string{config: `{"chat_template":[{"name":"x","template":"x"},{"name":"default","template":"d"}]}`}, template: "d"},
		"own file wins":   {files: map[string]string{config: `{"chat_template":"a"}`, "chat_template.jinja": "b"}, template: "b"},
		"processor's":     {files: map[string]string{"chat_template.json": `{"chat_template":"c"}`}, template: "c"},
		"old map wins":    {files: map[string]string{config: `{"eos_token":"c"}`, tokenMap: `{"eos_token":"m"}`}, eos: "m"},
		"new config wins": {files: map[string]string{config: `{"eos_token":"c","added_tokens_decoder":{}}`, tokenMap: `{"eos_token":"m"}`}, eos: "c"},
		"cut off":         {files: map[string]string{config: `{"a":`}, err: config + " is not a JSON object"},
		"UTF-16":          {files: map[string]string{"chat_template.jinja": "\xff\xfea\x00"}, err: "not UTF-8"},
		"number":          {files: map[string]string{config: `{"chat_template":1}`}, err: "must be a string"},
	} {
		t.Run(name, func(t *testing.T) {
			files := fstest.MapFS{}
			for name, text := range test.files {
				files[name] = &fstest.MapFile{Data: []byte(text)}
			}
			got, err := ReadConfig(files)
			if test.err != "" {
				assert.ErrorContains(t, err, test.err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, test.template, got.Template)
			assert.Equal(t, test.eos, got.SpecialTokens["eos_token"])
		})
	}
}

func FuzzRender(f *testing.F) {
	paths, err := filepath.Glob("testdata/*.jinja")
	require.NoError(f, err)
	for _, path := range paths {
		source, err := os.ReadFile(path)
		require.NoError(f, err)
		f.Add(string(source), "Hi")
	}
	f.Fuzz(func(t *testing.T, source, content string) {
		if _, err := render(source, []Message{{Role: "user", Content: content}}, nil); err != nil {
			require.ErrorContains(t, err, "chat template: ")
		}
		verbatim, err := render("{{ messages[0].content }}", []Message{{Content: source}}, nil)
		require.NoError(t, err)
		require.Equal(t, source, verbatim, "a message is text, never a template")
	})
}
