package tokenizer

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseRefusesWhatItCannotApplyExactly(t *testing.T) {
	valid := string(readDefinition(t, "testdata/qwen3"))
	for _, test := range []struct{ old, changed, want string }{
		{`"type":"BPE"`, `"type":"Unigram"`, `model type "Unigram"`},
		{`"type":"NFC"`, `"type":"NFKC"`, `normalizer: "NFKC"`},
		{`"Isolated"`, `"Removed"`, `behavior "Removed"`},
		{`"invert":false`, `"invert":false,"pattern":{"Regex":"("}`, `pattern "("`},
		{`"dropout":null`, `"dropout":0.1`, "dropout"},
		{`"merges":[`, `"merges":[["no","such"],`, "merges[0]"},
		{`"vocab":{`, `"vocab":{"far":2000000000,`, `"far" has id 2000000000`},
		{`"vocab":{`, `"vocab":{"twin":5,`, "share id 5"},
		{`"decoder":{"type":"ByteLevel"`, `"decoder":{"type":"WordPiece"`, `decoder: "WordPiece"`},
		{valid[len(valid)/2:], "", "damaged"},
	} {
		require.Contains(t, valid, test.old)
		_, err := Parse([]byte(strings.Replace(valid, test.old, test.changed, 1)))
		assert.ErrorContains(t, err, test.want)
	}
}

func TestMinTokensRulesOutAMegabyteOfOneLetter(t *testing.T) {
	for _, name := range []string{"smollm2", "qwen3", "llama2", "mistral"} {
		assert.Greater(t, load(t, "testdata/"+name).MinTokens(strings.Repeat("a", 1<<20)), 20_000, name)
	}
}

func TestStreamHoldsAnUnfinishedCharacter(t *testing.T) {
	tokenizer := load(t, "testdata/smollm2")
	stream := tokenizer.NewStream()
	var parts []string
	for _, b := range []byte("é🦀") {
		id, ok := tokenizer.ID(string(spell(b)))
		require.True(t, ok)
		parts = append(parts, string(stream.Append(nil, id)))
	}
	assert.Equal(t, []string{"", "é", "", "", "", "🦀"}, parts)
}

func TestAContinuationKeepsItsLeadingSpace(t *testing.T) {
	for _, name := range []string{"llama2", "unusual"} {
		tokenizer := load(t, "testdata/"+name)
		id := tokenizer.Encode("the", false)[0]
		assert.Equal(t, " "+tokenizer.Decode([]int32{id}, true), string(tokenizer.ContinueStream().Append(nil, id)))
	}
}

func TestAgrees(t *testing.T) {
	assert.NoError(t, load(t, "testdata/qwen3").Agrees(load(t, "testdata/qwen3")))
	assert.ErrorContains(t, load(t, "testdata/qwen3").Agrees(load(t, "testdata/llama2")), "in one tokenizer")
}

// toGGUF keeps of a byte-level tokenizer.json what llama.cpp's converter does.
func toGGUF(t *testing.T, folder, pre string) GGUF {
	tokenizer := load(t, folder)
	g := GGUF{Model: "gpt2", Pre: pre, Tokens: tokenizer.tokens, EOS: -1, AddBOS: len(tokenizer.prefix) > 0}
	g.Types = make([]int32, len(g.Tokens))
	var def definition
	require.NoError(t, json.Unmarshal(readDefinition(t, folder), &def))
	for _, token := range def.AddedTokens {
		if g.Types[token.ID] = ggufUserDefined; token.Special {
			g.Types[token.ID] = ggufControl
		}
	}
	for _, entry := range def.Model.Merges {
		left, right, _ := mergeParts(entry)
		g.Merges = append(g.Merges, left+" "+right)
	}
	return g
}

func TestGGUFNamesStandForTheModelsOwnPipelines(t *testing.T) {
	for name, pre := range map[string]string{"smollm2": "smollm", "llama3": "llama-bpe", "qwen3": "qwen2", "qwen35": "qwen35", "tekken": "tekken"} {
		folder := filepath.Join("testdata", name)
		tokenizer, err := FromGGUF(toGGUF(t, folder, pre))
		require.NoError(t, err)
		for _, want := range references(t, folder) {
			if want.Text != nil {
				assert.Equal(t, want.IDs, tokenizer.Encode(*want.Text, true), "%s: %+q", name, *want.Text)
			}
			assert.Equal(t, want.Skipped, tokenizer.Decode(want.IDs, true))
		}
	}
	_, err := FromGGUF(toGGUF(t, "testdata/qwen3", "falcon"))
	assert.ErrorContains(t, err, `tokenizer.ggml.pre "falcon"`)
}

// tools/reference/tokenizer_settings.py writes what llama-tokenize makes of the same vocabularies.
func TestGGUFTokenizersAgreeWithLlamaCpp(t *testing.T) {
	text, err := os.ReadFile("testdata/llamacpp.json")
	require.NoError(t, err)
	var want struct {
		Text   string
		Merges int // The later ones are left out, so that it matters whether merges are ignored for a whole word.
		Groups []struct {
			Names []string
			IDs   []int32
		}
		SentencePiece []struct {
			Text string
			IDs  []int32
		}
	}
	require.NoError(t, json.Unmarshal(text, &want))
	require.NotEmpty(t, want.Groups)
	for _, group := range want.Groups {
		for _, pre := range group.Names {
			g := toGGUF(t, "testdata/llama3", pre)
			g.Merges, g.AddBOS = g.Merges[:want.Merges], g.UsuallyAddsBOS()
			tokenizer, err := FromGGUF(g)
			require.NoError(t, err)
			assert.Equal(t, group.IDs, tokenizer.Encode(want.Text, true), pre)
		}
	}

	g := toGGUF(t, "testdata/mistral", "")
	g.Model, g.AddBOS, g.AddSpacePrefix = "llama", false, true
	for id := range g.Tokens {
		g.Scores = append(g.Scores, float32(-id))
	}
	tokenizer, err := FromGGUF(g)
	require.NoError(t, err)
	require.NotEmpty(t, want.SentencePiece)
	for _, c := range want.SentencePiece {
		assert.Equal(t, c.IDs, tokenizer.Encode(c.Text, true), c.Text)
	}
}

func TestGGUFSentencePieceMergesByScore(t *testing.T) {
	g := GGUF{
		Model: "llama", AddBOS: true, AddSpacePrefix: true, EOS: -1,
		Tokens: []string{"<s>", "▁", "a", "b", "c", "ab", "bc", "▁a"},
		Scores: []float32{0, 0, 0, 0, 0, -2, -1, -3},
	}
	for b := range 256 {
		g.Tokens, g.Scores = append(g.Tokens, fmt.Sprintf("<0x%02X>", b)), append(g.Scores, 0)
	}
	tokenizer, err := FromGGUF(g)
	require.NoError(t, err)
	ids := tokenizer.Encode("abc abé", true)
	assert.Equal(t, []int32{0, 7, 6, 1, 5, 8 + 0xC3, 8 + 0xA9}, ids)
	assert.Equal(t, "abc abé", tokenizer.Decode(ids[1:], true))
}

func FuzzRoundTrip(f *testing.F) {
	lossless := []*Tokenizer{load(f, "testdata/smollm2"), load(f, "testdata/llama3"), load(f, "testdata/tekken")}
	f.Add("It's  2026!\n\n你好👩\u200d👧<|im_end|>\x00")
	f.Add("\xff\xf0\x9f")
	f.Fuzz(func(t *testing.T, text string) {
		for _, tokenizer := range lossless {
			ids := tokenizer.Encode(text, false)
			require.Equal(t, strings.ToValidUTF8(text, replacement), tokenizer.Decode(ids, false))
			require.LessOrEqual(t, tokenizer.MinTokens(text), len(ids))
			streamed(t, tokenizer, ids)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"added_tokens":[{"id":3,"content":"<s>","lstrip":true}],"normalizer":{"type":"NFC"},
		"pre_tokenizer":{"type":"Metaspace","replacement":"_"},"decoder":{"type":"Metaspace","replacement":"_"},
		"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},{}],"special_tokens":{"s":{"ids":[3]}}},
		"model":{"vocab":{"a":0,"_":1,"_a":2},"merges":["_ a"]}}`), "a a<s>")
	f.Fuzz(func(t *testing.T, definition []byte, text string) {
		tokenizer, err := Parse(definition)
		if err != nil {
			require.ErrorContains(t, err, "tokenizer.json")
			return
		}
		ids := tokenizer.Encode(text, true)
		require.LessOrEqual(t, tokenizer.MinTokens(text), len(ids))
		require.True(t, utf8.ValidString(tokenizer.Decode(ids, false)))
	})
}
