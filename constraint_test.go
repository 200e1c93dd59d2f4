package specdec_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/target"
)

const personSchema = `{
	"type": "object", "additionalProperties": false, "required": ["name", "age", "pets"],
	"properties": {
		"name": {"type": "string", "maxLength": 12},
		"age": {"type": "integer", "minimum": 18, "maximum": 120},
		"pets": {"type": "array", "maxItems": 2, "items": {"enum": ["the lazy dog", "the quick fox"]}}
	}
}`

func requirePerson(t *testing.T, text string) {
	t.Helper()
	var person struct {
		Name *string
		Age  int
		Pets []string
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(&person), text)
	require.True(t, len([]rune(*person.Name)) <= 12 && person.Age >= 18 && person.Age <= 120 && len(person.Pets) <= 2, text)
	require.Subset(t, []string{"the lazy dog", "the quick fox"}, person.Pets)
}

func must(c *specdec.Constraint, err error) *specdec.Constraint {
	if err != nil {
		panic(err)
	}
	return c
}

var everySpeculation = []specdec.Speculation{{}, {Block: 1}, {Block: 2}, {Block: 5}, {Block: 16}, {Tree: 9}, {Tree: 40, Block: 6}}

func TestAConstrainedAnswerIsTheSameWithAnyDrafter(t *testing.T) {
	person := must(specdec.JSONSchema([]byte(personSchema)))
	for i, sampling := range []specdec.Sampling{
		{}, {Temperature: 1.5, Seed: 3}, {Temperature: 1.5, TopK: 20, TopP: 0.9, Seed: 7}, {Temperature: 1, MinP: 0.1, PresencePenalty: 1},
	} {
		model := openFixture(t, []string{"qwen3", "qwen35"}[i%2], specdec.Options{})
		request := specdec.Request{Prompt: "the fox", Constraint: person, Sampling: sampling, Logprobs: true, Speculation: specdec.Speculation{Block: 1}}
		plain := complete(t, newEngine(t, model, nil, cold), request)
		require.Equal(t, []any{specdec.FinishStop, 0}, []any{plain.FinishReason, plain.Stats.Drafted})
		requirePerson(t, plain.Text)
		for _, drafter := range []draft.Drafter{nil, oracleFor(model, plain), ngram.New(ngram.Options{})} {
			engine := newEngine(t, model, drafter, cold)
			for _, request.Speculation = range everySpeculation {
				got := complete(t, engine, request)
				require.Equal(t, answer(plain), answer(got), "%T, %+v", drafter, request.Speculation)
				require.Len(t, got.Tokens, 1+got.Stats.Rounds+got.Stats.Accepted)
			}
		}
	}
}

// wanting returns a model that says a text where it may, and then its end token. It answers the prompt [0].
func wanting(t *testing.T, text string) (*specdec.Model, *toy.Target, []int32) {
	tokenizer, err := specdec.OpenTokenizer(t.Context(), fixture.Dir("qwen3"), specdec.Options{})
	require.NoError(t, err)
	script := slices.Concat([]int32{0}, tokenizer.Encode(text), []int32{endToken})
	tt := toy.NewTarget(300)
	tt.Shape.EndTokens = []int32{endToken}
	tt.Logits = func(history []int32, logits []float32) { logits[script[min(len(history), len(script)-1)]] = 1 }
	return &specdec.Model{Target: tt, Tokenizer: tokenizer}, tt, script
}

func knowing(script []int32) *toy.Oracle {
	return &toy.Oracle{Texts: [][]int32{script}, Vocabulary: 300, Right: func(int) int { return 15 }}
}

func TestForcedTextIsGuessedWithoutADrafter(t *testing.T) {
	const text = `{"name": "Al", "age": 33, "pets": ["the lazy dog"]}`
	model, _, _ := wanting(t, text)
	got := stream(t, newEngine(t, model, nil, cold), specdec.Request{Constraint: must(specdec.JSONSchema([]byte(personSchema)))})
	require.Equal(t, text, got.Text)
	require.Greater(t, got.Stats.Accepted, len(got.Tokens)/2)
}

func TestIllegalGuessesAreNeverVerified(t *testing.T) {
	model, tt, _ := wanting(t, "31415926")
	guesses := 0
	tt.OnPass = func(pass target.Pass) error {
		for _, row := range pass.Rows {
			if row.Guess {
				guesses++
				require.Regexp(t, `^\d+$`, string(model.Tokenizer.Bytes(row.Token)))
			}
		}
		return nil
	}
	wrong := append([]int32{0}, model.Tokenizer.Encode("3141 the fox 5926")...)
	engine := newEngine(t, model, knowing(wrong), cold)
	for _, speculation := range everySpeculation {
		require.Equal(t, "31415926", stream(t, engine, specdec.Request{Constraint: must(specdec.Regexp(`\d+`)), Speculation: speculation}).Text)
	}
	require.Positive(t, guesses)
}

func TestAConstraintStartsWhereverTheReasoningEnds(t *testing.T) {
	reasoning, choice := specdec.Reasoning{Open: "<think>", Close: "</think>"}, must(specdec.Choice("yes", "no"))
	for length := range 8 {
		thought := "<think>" + strings.Repeat("}", length) + "</think>\n\n"
		model, _, script := wanting(t, thought+"no, never")
		engine := newEngine(t, model, knowing(script), cold)
		for _, speculation := range everySpeculation {
			got := stream(t, engine, specdec.Request{Constraint: choice, Reasoning: reasoning, Speculation: speculation})
			require.Equal(t, []any{thought + "no", specdec.FinishStop}, []any{got.Text, got.FinishReason})
		}
	}
}

func TestThePromptSaysWhetherTheAnswerStartsInsideTheReasoning(t *testing.T) {
	model := openFixture(t, "qwen3", specdec.Options{ChatTemplate: "{{ messages[0].content }}{# <think> #}"})
	engine := newEngine(t, model, nil, cold)
	for prompt, want := range map[string]string{
		"a <think>\n": `(?s)^.+</think>\s*(yes|no)$`, "a <think></think>\n\n": `^(yes|no)$`, "a": `(?s)^(<think>.*</think>\s*)?(yes|no)$`,
	} {
		request := specdec.Request{Prompt: prompt, Constraint: must(specdec.Choice("yes", "no")), Reasoning: specdec.Reasoning{Budget: 5}}
		require.Regexp(t, want, complete(t, engine, request).Text)
	}
}

func TestTheThinkingBudgetForcesTheClosingMark(t *testing.T) {
	model, _, script := wanting(t, "<think>"+strings.Repeat("hmm, ", 12))
	engine, closing := newEngine(t, model, knowing(script), cold), model.Tokenizer.Encode("</think>")
	for budget := 8; budget < 30; budget++ {
		for _, speculation := range everySpeculation {
			reasoning := specdec.Reasoning{Open: "<think>", Close: "</think>", Budget: budget}
			got := stream(t, engine, specdec.Request{Reasoning: reasoning, Speculation: speculation})
			require.Equal(t, slices.Concat(script[1:1+budget], closing, script[1+budget+len(closing):]), got.Tokens)
		}
	}
}

func TestABudgetThatIsNotReachedChangesNothing(t *testing.T) {
	for _, text := range []string{"<think>a</think>and a long answer after it", "no thought at all, and a long answer", "<think>ends"} {
		model, _, script := wanting(t, text)
		engine := newEngine(t, model, knowing(script), cold)
		for _, speculation := range everySpeculation {
			reasoning := specdec.Reasoning{Open: "<think>", Close: "</think>", Budget: 18}
			require.Equal(t, text, stream(t, engine, specdec.Request{Reasoning: reasoning, Speculation: speculation}).Text)
			// The prompt's one token is "!", so this answer starts inside the reasoning.
			reasoning = specdec.Reasoning{Open: model.Tokenizer.Decode(script[:1]), Close: "never", Budget: len(script)}
			require.Equal(t, text, stream(t, engine, specdec.Request{Reasoning: reasoning, Speculation: speculation}).Text)
		}
	}
}

func TestEachKindOfConstraintHolds(t *testing.T) {
	engine := newEngine(t, openFixture(t, "llama", specdec.Options{}), ngram.New(ngram.Options{}), cold)
	const pattern = `[α-ω]{2,4}@(the|fox)\.\d\d`
	for seed := range uint64(10) {
		answerTo := func(c *specdec.Constraint) *specdec.Result {
			closing := map[int32]float32{engine.Model().Tokenizer.Encode(`"`)[0]: 6, engine.Model().Tokenizer.Encode("}")[0]: 6}
			sampling := specdec.Sampling{Temperature: 2, Seed: seed, LogitBias: closing}
			got := complete(t, engine, specdec.Request{Prompt: "a", Constraint: c, Sampling: sampling})
			require.Equal(t, specdec.FinishStop, got.FinishReason)
			return got
		}
		require.Regexp(t, regexp.MustCompile("^"+pattern+"$"), answerTo(must(specdec.Regexp(pattern))).Text)
		require.Contains(t, []string{" a", " a b", "猫"}, answerTo(must(specdec.Choice(" a", " a b", "猫"))).Text)
		require.NoError(t, json.Unmarshal([]byte(answerTo(specdec.JSONObject()).Text), &map[string]json.RawMessage{}))
	}
	cut := complete(t, engine, specdec.Request{Prompt: "a", Constraint: must(specdec.JSONSchema([]byte(personSchema))), MaxTokens: 5})
	require.Equal(t, []any{specdec.FinishLength, 5}, []any{cut.FinishReason, len(cut.Tokens)})
}

func TestStopTokensAndTheLeastNumberOfTokens(t *testing.T) {
	engine, script := reciting(t, "0123456789")
	for _, speculation := range everySpeculation {
		got := stream(t, engine, specdec.Request{StopTokens: script[4:5], IgnoreEnd: true, Speculation: speculation})
		require.Equal(t, []any{"0123", script[:5], specdec.FinishStop}, []any{got.Text, got.Tokens, got.FinishReason})

		for least, ends := range map[int]bool{10: true, 11: false} {
			got = stream(t, engine, specdec.Request{MinTokens: least, MaxTokens: 12, Speculation: speculation})
			require.Equal(t, ends, slices.Contains(got.Tokens, endToken))
		}
		got = stream(t, engine, specdec.Request{MinTokens: 5, StopTokens: script[4:5], Speculation: speculation})
		require.Equal(t, "0123!56789", got.Text, "the lowest id takes the place of the banned token")

		got = stream(t, engine, specdec.Request{MinTokens: 4, Stop: []string{"23", "67"}, Speculation: speculation})
		require.Equal(t, []string{"012345", "67"}, []string{got.Text, got.Stop})
	}
}

func TestSpecialTokensInTheTextAndInStopStrings(t *testing.T) {
	engine, _ := reciting(t, "one<|im_start|>two<|endoftext|>three")
	for _, c := range []struct {
		stop string
		keep bool
		want string
	}{
		{"never", false, "onetwothree"},
		{"never", true, "one<|im_start|>two<|endoftext|>three"},
		{"<|endoftext|>", false, "onetwo"},
		{"<|endoftext|>", true, "one<|im_start|>two"},
		{"e<|im_start|>t", false, "on"},
		{"<|im_start|>x", false, "onetwothree"},
		{"et", false, "on"},
		{"e<|im_end|>", false, "onetwothre"},
	} {
		for _, speculation := range everySpeculation {
			got := stream(t, engine, specdec.Request{Stop: []string{c.stop}, KeepSpecial: c.keep, Speculation: speculation})
			require.Equal(t, c.want, got.Text, "%+v", c)
		}
	}
}

func TestABadConstraintNamesItsField(t *testing.T) {
	engine := newEngine(t, openFixture(t, "qwen3", specdec.Options{}), nil, cold)
	run := func(r specdec.Request) error {
		r.Prompt = "a"
		_, err := engine.Complete(t.Context(), r)
		return err
	}
	fault := func(_ any, err error) error { return err }
	bare := newEngine(t, &specdec.Model{Target: toy.NewTarget(10)}, nil, cold)
	for want, err := range map[string]error{
		`Constraint: "contains" at "#"`:      fault(specdec.JSONSchema([]byte(`{"contains": {}}`))),
		"Constraint: .*lookahead":            fault(specdec.Regexp(`a(?=b)`)),
		"Constraint: .*choices is empty":     fault(specdec.Choice()),
		"Constraint: .*not UTF-8":            fault(specdec.Choice("\xff")),
		"Constraint: .*the limit is 1048576": fault(specdec.Choice(strings.Repeat("a", 1<<20))),
		"Constraint: .*make it with":         run(specdec.Request{Constraint: &specdec.Constraint{}}),
		"Constraint: .*only an empty":        run(specdec.Request{Constraint: must(specdec.Choice(""))}),
		"Constraint: .*needs a tokenizer":    fault(bare.Complete(t.Context(), specdec.Request{Tokens: []int32{1}, Constraint: specdec.JSONObject()})),
		"IgnoreEnd: .*constraint":            run(specdec.Request{Constraint: specdec.JSONObject(), IgnoreEnd: true}),
		"Reasoning: .*negative":              run(specdec.Request{Reasoning: specdec.Reasoning{Budget: -1}}),
		"Reasoning: .*both marks":            run(specdec.Request{Reasoning: specdec.Reasoning{Close: "a"}}),
		"MinTokens: .*token limit":           run(specdec.Request{MinTokens: 3, MaxTokens: 2}),
		"StopTokens: .*token 300":            run(specdec.Request{StopTokens: []int32{300}}),
	} {
		var refusal *specdec.RequestError
		require.ErrorAs(t, err, &refusal, want)
		require.Regexp(t, want, fmt.Sprintf("%s: %v", refusal.Field, err))
	}
}
