package checkpoint

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func folderWithTokenizer(tb testing.TB, base string) (*Checkpoint, fstest.MapFS) {
	definition, err := os.ReadFile("../tokenizer/testdata/" + base + "/tokenizer.json")
	require.NoError(tb, err)
	files := fstest.MapFS{tokenizerFile: {Data: definition}}
	return &Checkpoint{Files: files}, files
}

// tools/reference/tokenizer_settings.py writes the cases.
func TestTokensAreAddedAsTransformersAddsThem(t *testing.T) {
	cases, err := os.ReadFile("testdata/added_tokens.jsonl")
	require.NoError(t, err)
	for line := range bytes.Lines(cases) {
		var want struct {
			Name, Base, Text, Decoded, Skipped string
			Files                              map[string]json.RawMessage
			IDs                                []int32
		}
		require.NoError(t, json.Unmarshal(line, &want))
		c, files := folderWithTokenizer(t, want.Base)
		for name, content := range want.Files {
			files[name] = &fstest.MapFile{Data: content}
		}
		tokenizer, _, err := c.Tokenizer()
		require.NoError(t, err, want.Name)
		assert.Equal(t, want.IDs, tokenizer.Encode(want.Text, false), want.Name)
		assert.Equal(t, want.Decoded, tokenizer.Decode(want.IDs, false), want.Name)
		assert.Equal(t, want.Skipped, tokenizer.Decode(want.IDs, true), want.Name)
	}
}

func TestBrokenListsOfTokensAreRefusedByName(t *testing.T) {
	for _, test := range []struct{ file, content, want string }{
		{"tokenizer_config.json", `{"added_tokens_decoder": {"x": {"content": "a"}}}`, "added_tokens_decoder must"},
		{"tokenizer_config.json", `{"added_tokens_decoder": {"1": {"special": true}}}`, "added_tokens_decoder must"},
		{"tokenizer_config.json", `{"additional_special_tokens": "<a>"}`, "additional_special_tokens of"},
		{"added_tokens.json", `{"<a>": "b"}`, "added_tokens.json: a key holds an unexpected string"},
	} {
		c, files := folderWithTokenizer(t, "smollm2")
		files[test.file] = &fstest.MapFile{Data: []byte(test.content)}
		_, _, err := c.Tokenizer()
		assert.ErrorContains(t, err, test.want)
	}
}

func FuzzTokenizerSettings(f *testing.F) {
	f.Add([]byte(`{"added_tokens_decoder": {"9": {"content": "a", "lstrip": true}}, "eos_token": "b", "extra_special_tokens": ["c"]}`), "a b")
	f.Fuzz(func(t *testing.T, config []byte, text string) {
		c, files := folderWithTokenizer(t, "smollm2")
		files["tokenizer_config.json"] = &fstest.MapFile{Data: config}
		if tokenizer, _, err := c.Tokenizer(); err == nil {
			for _, id := range tokenizer.Encode(text, true) {
				require.NotEmpty(t, tokenizer.Token(id))
			}
		}
	})
}
