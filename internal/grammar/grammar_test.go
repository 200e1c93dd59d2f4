package grammar

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func compiled(t testing.TB, p Part) *Grammar {
	t.Helper()
	g, err := Compile(p)
	require.NoError(t, err)
	return g
}

// schemaCases has instances apart by " | ". Their verdicts agree with Python's jsonschema.
var schemaCases = []struct{ schema, valid, invalid string }{
	{`{}`, `null | -1.5e3 | "a\u00e9\ud83d\ude42" | [1, {"a": [true]}]`, `01 | 1. | "\x" | [1,] | {"a"} | nul`},
	{`{"type": ["integer", "null"]}`, `-7 | null`, `1.5 | "7"`},
	{`{"enum": ["a\"", 1, [2], {"b": null}]}`, `"a\"" | 1 | [2] | {"b": null}`, `"a" | 2 | [2, 2] | {}`},
	{`{"type": "string", "minLength": 2, "maxLength": 3}`, `"猫🙂" | "a\n\u0041"`, `"猫" | "\ud83d\ude42" | "abcd"`},
	{`{"type": "string", "pattern": "b+$", "maxLength": 3}`, `"ab" | "\"bb"`, `"ba" | "aaab"`},
	{`{"format": "date"}`, `"2024-02-29" | "2000-02-29" | 3`, `"2023-02-29" | "1900-02-29" | "2024-04-31"`},
	{`{"format": "ipv6"}`, `"::1" | "1:2::1.2.3.4"`, `"1::2::3" | "12345::"`},
	{`{"format": "uuid"}`, `"2eb8aa08-aa98-11ea-b4aa-73b441d16380"`, `"2eb8aa08"`},
	{`{"prefixItems": [{"const": 1}], "items": {"type": "null"}, "minItems": 1, "maxItems": 2}`, `[1] | [1, null]`, `[] | [null] | [1, 1] | [1, null, null]`},
	{
		`{"properties": {"a": {"type": "null"}, "b": true}, "required": ["b"], "additionalProperties": {"type": "integer"}}`,
		`{"b": 1} | {"a": null, "b": [], "c": 1}`, `{} | {"a": null} | {"b": 1, "a": 1} | {"b": 1, "\u0061": 1} | {"b": 1, "c": ""}`,
	},
	{`{"patternProperties": {"^x": {"type": "null"}}, "propertyNames": {"maxLength": 2}, "maxProperties": 1}`, `{"x1": null} | {"y": 1}`, `{"x": 1} | {"abc": 1} | {"a": 1, "b": 1}`},
	{`{"type": "object", "properties": {"next": {"$ref": "#"}}, "additionalProperties": false}`, `{"next": {"next": {}}}`, `{"next": {"next": 1}}`},
	{`{"$defs": {"a/b": {"$anchor": "n", "minimum": 1}}, "allOf": [{"$ref": "#/$defs/a~1b"}, {"$ref": "#n"}, {"maximum": 2}]}`, `1 | 2`, `0 | 3`},
	{`{"anyOf": [{"type": "null"}, {"type": "string", "maxLength": 1}]}`, `null | "a"`, `"ab" | 1`},
	{`{"oneOf": [{"type": "integer"}, {"minimum": 2}]}`, `1 | 2.5 | null`, `2 | 1.5`},
	{`{"type": "string", "not": {"enum": ["a"]}}`, `"" | "aa"`, `"a" | "\u0061"`},
	{`{"if": {"required": ["a"]}, "then": {"required": ["b"]}, "else": {"maxProperties": 0}}`, `{} | {"a": 1, "b": 1}`, `{"a": 1} | {"b": 1}`},
	{`{"pattern": "^(?=.*\\d)(?![)|]|ab)[^x]*$", "maxLength": 3}`, `"a1" | "1|)"`, `"aa" | "ab1" | ")1" | "|1" | "x1" | "aaa1"`},
	{`{"pattern": "^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"}`, `"-1.5" | ".5"`, `"" | "-." | "1.."`},
	{`{"pattern": "^(?!ab)a"}`, `"a" | "acb"`, `"abc" | "ca"`},
	{`{"dependentRequired": {"a": ["b"]}}`, `{"b": 1} | {"a": 1, "b": 1}`, `{"a": 1}`},
}

func TestSchemas(t *testing.T) {
	for _, c := range schemaCases {
		g := compiled(t, Schema([]byte(c.schema)))
		for want, instances := range map[bool]string{true: c.valid, false: c.invalid} {
			for instance := range strings.SplitSeq(instances, " | ") {
				assert.Equal(t, want, g.Matches(instance), "%s under %s", instance, c.schema)
			}
		}
	}
}

func TestTheStringsOfZodAndPydantic(t *testing.T) {
	const email = `^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$`
	for _, c := range []struct{ keywords, valid, invalid string }{
		{fmt.Sprintf(`"format": "email", "pattern": %q`, email), "a.b@example.com", "a@example"},
		{fmt.Sprintf(`"pattern": %q`, email), "a.b@example.com", "a..b@example.com"},
		{`"format": "starts_with", "pattern": "^id_.*"`, "id_1", "1"},
		{`"format": "uuid4"`, "2eb8aa08-aa98-41ea-b4aa-73b441d16380", "2eb8aa08-aa98-11ea-b4aa-73b441d16380"},
		{`"format": "base64url"`, "a-_w", "a+/w"},
		{`"format": "ipvanyaddress"`, "::1", "1.2.3"},
	} {
		g := compiled(t, Schema([]byte(`{"type": "string", `+c.keywords+"}")))
		assert.True(t, g.Matches(`"`+c.valid+`"`), c.keywords)
		assert.False(t, g.Matches(`"`+c.invalid+`"`), c.keywords)
	}
}

func TestWhiteSpaceIsBounded(t *testing.T) {
	g := compiled(t, Arguments(nil))
	for text, want := range map[string]bool{
		"{\n\t\"a\": [ 1 ]\n}": true, "{\n" + strings.Repeat(" ", 40) + "}": true,
		"{\n" + strings.Repeat(" ", 41) + "}": false, "{\n\n}": false, "{  }": false, " {}": false, "{}\n": false,
	} {
		assert.Equal(t, want, g.Matches(text), "%q", text)
	}
}

func TestWhatCannotBeEnforcedIsRefusedByName(t *testing.T) {
	var doubling strings.Builder
	for i := range 20 {
		fmt.Fprintf(&doubling, `{"anyOf": [{"required": ["a%d"]}, {"required": ["b%d"]}]},`, i, i)
	}
	for schema, cause := range map[string]string{
		`{"properties": {"a": {"uniqueItems": true}}}`: `"uniqueItems" at "#/properties/a" cannot be enforced`,
		`{"contains": {}}`:                     `"contains"`,
		`{"unevaluatedProperties": false}`:     `"unevaluatedProperties"`,
		`{"$dynamicRef": "#a"}`:                `"$dynamicRef"`,
		`{"format": "colour"}`:                 `"colour" is no format`,
		`{"pattern": "(a)\\1"}`:                "backreferences",
		`{"pattern": "^(?!a)b|c"}`:             "lookahead only",
		`{"pattern": "^(?!a)?b"}`:              "lookahead only",
		`{"pattern": "^(?!a"}`:                 "no closing parenthesis",
		`{"format": "ulid"}`:                   `"ulid" is no format`,
		`{"pattern": "\\ba"}`:                  "word boundaries",
		`{"not": {"items": {"type": "null"}}}`: `"not"`,
		`{"multipleOf": 1234567}`:              `"multipleOf"`,
		`{"$ref": "other.json"}`:               "not in this schema",
		`{"$ref": "#"}`:                        "refers to itself",
		`{"type": "text"}`:                     "no type of JSON",
		`{"minLength": "1"}`:                   `"minLength" at "#" must be of type number`,
		`{"minimum": 1e999}`:                   "more than 400 digits",
		`{"type": "null", "type": "string"}`:   "given twice",
		`{"type": "null", "enum": [1]}`:        "allows no value",
		`[]`:                                   "must be an object or a boolean",

		`{"type": "array", "minItems": 1, "items": {"$ref": "#"}}`:         "allows no answer",
		`{"allOf": [` + doubling.String() + `{}]}`:                         "limit of 2048 alternatives",
		strings.Repeat(`{"items":`, 200) + "{}" + strings.Repeat("}", 200): "limit of 128",
		`{"title": "` + strings.Repeat("a", 1<<20) + `"}`:                  "the limit is 1048576",
	} {
		_, err := Compile(Schema([]byte(schema)))
		assert.ErrorContains(t, err, cause, "%.100s", schema)
	}
}

func TestNumbersAgreeWithExactArithmetic(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	draw := func() (string, *big.Rat) {
		n := big.NewRat(random.Int64N(500)-250, []int64{1, 10, 100}[random.IntN(3)])
		places, _ := n.FloatPrec()
		return n.FloatString(places), n
	}
	for range 60 {
		lowText, low := draw()
		highText, high := draw()
		step, _ := new(big.Rat).SetString([]string{"0.01", "0.25", "1", "3"}[random.IntN(4)])
		g, err := Compile(Schema(fmt.Appendf(nil, `{"minimum": %s, "exclusiveMaximum": %s, "multipleOf": %s}`, lowText, highText, step.FloatString(2))))
		require.NoError(t, err)
		for i := range 40 {
			text, n := draw()
			if i < 2 {
				text, n = []string{lowText, highText}[i], []*big.Rat{low, high}[i]
			}
			want := n.Cmp(low) >= 0 && n.Cmp(high) < 0 && new(big.Rat).Quo(n, step).IsInt()
			require.Equal(t, want, g.Matches(text), "%s from %s below %s by %s", text, lowText, highText, step)
		}
	}
}

func randomPattern(random *rand.Rand, depth int) string {
	if depth == 0 {
		return []string{"a", "b", "é", "[ab]", "[^a]", ".", `\w`, ""}[random.IntN(8)]
	}
	form := []string{"%s%s", "(%s|%s)", "(%s)*%s", "%s(%s)+", "(%s)?%s", "(%s){2,3}%s"}[random.IntN(6)]
	return fmt.Sprintf(form, randomPattern(random, depth-1), randomPattern(random, random.IntN(depth)))
}

func TestPatternsAgreeWithTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	for range 100 {
		pattern := randomPattern(random, 3)
		anchored := []string{"", "^"}[random.IntN(2)] + pattern + []string{"", "$"}[random.IntN(2)]
		whole, search := compiled(t, Regexp(pattern)), compiled(t, Schema(fmt.Appendf(nil, `{"type": "string", "pattern": %q}`, anchored)))
		wantWhole, wantSearch := regexp.MustCompile("^(?:"+pattern+")$"), regexp.MustCompile(anchored)
		for range 20 {
			var text string
			for range random.IntN(6) {
				text += []string{"a", "b", "é", `"`}[random.IntN(4)]
			}
			require.Equal(t, wantWhole.MatchString(text), whole.Matches(text), "%q under %s", text, pattern)
			require.Equal(t, wantSearch.MatchString(text), search.Matches(fmt.Sprintf("%q", text)), "%q under %s", text, anchored)
		}
	}
}

func TestParametersHaveBareStrings(t *testing.T) {
	schema := `{"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}, "required": ["city"], "additionalProperties": false}`
	g := compiled(t, Parameters([]byte(schema), ParameterFormat{Open: "<", Middle: ">", Close: "</>"}))
	for text, want := range map[string]bool{
		"<city>a \"b\"\n</><days>3</>": true, "<city></>": true, "<days>3</>": false, "<city>a</><days>x</>": false, "<city>a</>b</>": false,
	} {
		assert.Equal(t, want, g.Matches(text), text)
	}
}
