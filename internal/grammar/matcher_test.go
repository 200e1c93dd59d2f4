package grammar

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/grammar/expr"
	"github.com/specdec/specdec/internal/tokenizer"
)

func openVocabulary(t testing.TB, name string) *Vocabulary {
	source, err := os.ReadFile("../tokenizer/testdata/" + name + "/tokenizer.json")
	require.NoError(t, err)
	words, err := tokenizer.Parse(source)
	require.NoError(t, err)
	return NewVocabulary(words)
}

// walk picks random allowed tokens, and checks each mask against a test of every token. It returns a whole answer,
// or false if the walk was too long or too costly.
func walk(t testing.TB, v *Vocabulary, g *Grammar, random *rand.Rand) (string, bool) {
	m, err := NewMatcher(v, g, Reasoning{})
	var text []byte
	for step := 0; err == nil && step < 40; step++ {
		if m.State().Done() || m.MayEnd() && random.IntN(3) == 0 {
			return string(text), true
		}
		var mask []uint64
		if mask, err = m.Mask(); err != nil {
			break
		}
		var all, closing []int32
		for token := range int32(len(v.words)) {
			_, allowed, err := m.Next(m.State(), token)
			if err != nil {
				return "", false
			}
			if allowed != (mask[token/64]>>(token%64)&1 != 0) {
				t.Fatalf("after %q, the mask is wrong about %q", text, v.words[token])
			}
			if allowed {
				all = append(all, token)
			}
			if allowed && strings.ContainsAny(v.words[token], `"]},`) {
				closing = append(closing, token)
			}
		}
		require.NotEmpty(t, all, "%q cannot be completed", text)
		if len(closing) > 0 && random.IntN(2) == 0 {
			all = closing
		}
		token := all[random.IntN(len(all))]
		m.Guess(m.State())
		text, err = append(text, v.tokenizer.Bytes(token)...), m.Commit(token)
	}
	require.True(t, err == nil || errors.Is(err, expr.ErrTooComplex) || m.State().Done(), err)
	return "", false
}

func TestMasksEqualATestOfEveryToken(t *testing.T) {
	whole := 0
	for _, name := range []string{"qwen3", "llama2"} {
		v, random := openVocabulary(t, name), rand.New(rand.NewPCG(3, 0))
		for _, c := range schemaCases {
			g := compiled(t, Schema([]byte(c.schema)))
			for range 4 {
				if text, ended := walk(t, v, g, random); ended {
					whole++
					require.True(t, json.Valid([]byte(text)) && utf8.ValidString(text), text)
				}
			}
		}
		for _, part := range []Part{Without("<a>"), Regexp(`.{3,30}x`), Regexp(`[^"]*"`)} {
			walk(t, v, compiled(t, part), random)
		}
	}
	require.Greater(t, whole, 80)
}

// following returns a Matcher after a text, in its usual tokens.
func following(t *testing.T, v *Vocabulary, p Part, r Reasoning, text string) *Matcher {
	t.Helper()
	m, err := NewMatcher(v, compiled(t, p), r)
	require.NoError(t, err)
	for _, token := range v.encode(text) {
		require.NoError(t, m.Commit(token))
	}
	return m
}

func TestGuessesAreTheForcedTextWithTheAnswersOwnSpacing(t *testing.T) {
	schema := Schema([]byte(`{"type": "object", "required": ["a", "long name", "c"], "additionalProperties": {"enum": ["x", "yes"]}}`))
	for _, name := range []string{"qwen3", "llama2"} {
		v := openVocabulary(t, name)
		for before, want := range map[string]string{
			``: `{"a": "`, `{"a": "y`: `es", "long name": "`, `{"a":"x","long name":"x`: `","c":"`, "{\n  \"a\": \"x": "\",\n  \"long name\": \"",
		} {
			m := following(t, v, schema, Reasoning{}, before)
			var got []byte
			for _, token := range m.Guess(m.State()).Tokens {
				got = append(got, v.tokenizer.Bytes(token)...)
			}
			require.Equal(t, want, string(got))
		}
	}
}

func TestGuessesReturnToTheOuterIndentation(t *testing.T) {
	v := openVocabulary(t, "qwen3")
	m := following(t, v, Schema([]byte(`{"required": ["a", "b"]}`)), Reasoning{}, "{\n  \"a\": [\n    \"x\",\n    \"y\"\n  ],")
	require.Equal(t, v.encode("\n  \"b\":"), m.Guess(m.State()).Tokens)
}

func TestASpecialTokenIsAllowedOnlyAsAMark(t *testing.T) {
	v := openVocabulary(t, "qwen3")
	const spelling = "<|im_start|>"
	special := v.encode(spelling)
	require.Len(t, special, 1)
	for i, part := range []Part{Mark(spelling), Text(spelling), Regexp(".*"), Without("a")} {
		m := following(t, v, part, Reasoning{}, "")
		_, allowed, err := m.Next(m.State(), special[0])
		require.NoError(t, err)
		require.Equal(t, i == 0, allowed)
	}
	require.True(t, following(t, v, Text("b"), Reasoning{Close: spelling}, "a"+spelling+"b").State().Done())
}

func TestALongAnswerStaysInBoundedMemory(t *testing.T) {
	v := openVocabulary(t, "qwen3")
	const length = 200_000
	m := following(t, v, Schema([]byte(`{"type": "array", "items": {"type": "string", "maxLength": 200000}}`)), Reasoning{}, `["`)
	letter := v.encode("a")[0]
	for range length {
		if err := m.Commit(letter); err != nil || m.table.Bytes() > 2*tableSlack {
			t.Fatal(err, m.table.Bytes())
		}
	}
	require.Error(t, m.Commit(letter))
	for _, token := range v.encode(`"]`) {
		require.NoError(t, m.Commit(token))
	}
	require.True(t, m.State().Done())
}

func FuzzSchema(f *testing.F) {
	for _, c := range schemaCases {
		f.Add([]byte(c.schema), uint64(0))
	}
	v := openVocabulary(f, "qwen3")
	f.Fuzz(func(t *testing.T, schema []byte, seed uint64) {
		if g, err := Compile(Schema(schema)); err == nil {
			text, ended := walk(t, v, g, rand.New(rand.NewPCG(seed, 0)))
			require.True(t, !ended || json.Valid([]byte(text)), text)
		}
	})
}

func FuzzRegexp(f *testing.F) {
	for _, pattern := range []string{`^a|b$`, `(?i)[^\s\d]{2,5}é+`, `(?s)\u00e9.\p{Greek}?`, `(a*b?)*[\w-]`} {
		f.Add(pattern, uint64(0))
	}
	v := openVocabulary(f, "qwen3")
	f.Fuzz(func(t *testing.T, pattern string, seed uint64) {
		g, err := Compile(Regexp(pattern))
		if err != nil {
			return
		}
		text, ended := walk(t, v, g, rand.New(rand.NewPCG(seed, 0)))
		// The dialects differ in their escapes, and in a class that starts with its closing bracket.
		if want, err := regexp.Compile("^(?:" + pattern + ")$"); ended && err == nil && !regexp.MustCompile(`\\|\[\^?\]`).MatchString(pattern) {
			require.Regexp(t, want, text)
		}
	})
}
