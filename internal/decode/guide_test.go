package decode

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/grammar"
	"github.com/specdec/specdec/internal/tokenizer"
)

// matcherFor has no grammar if the pattern is empty.
func matcherFor(t *testing.T, pattern string, reasoning grammar.Reasoning) (*grammar.Matcher, *tokenizer.Tokenizer) {
	source, err := os.ReadFile(filepath.Join(fixture.Dir("qwen35"), "tokenizer.json"))
	require.NoError(t, err)
	words, err := tokenizer.Parse(source)
	require.NoError(t, err)
	var g *grammar.Grammar
	if pattern != "" {
		g, err = grammar.Compile(grammar.Regexp(pattern))
		require.NoError(t, err)
	}
	m, err := grammar.NewMatcher(grammar.NewVocabulary(words), g, reasoning)
	require.NoError(t, err)
	return m, words
}

func TestAGuideMergesForcedTextWithTheLegalGuesses(t *testing.T) {
	matcher, words := matcherFor(t, `12[345]67\d+`, grammar.Reasoning{})
	type node struct {
		text   string
		parent int
	}
	for _, c := range []struct {
		branch         bool
		proposed, want []node
	}{
		{true, nil, []node{{"1", -1}, {"2", 0}}},
		{true, []node{{"9", -1}, {"2", 0}}, []node{{"1", -1}, {"2", 0}}},
		{
			true, []node{{"1", -1}, {"2", 0}, {"9", 1}, {"4", 1}, {"0", 3}, {"5", 1}},
			[]node{{"1", -1}, {"2", 0}, {"4", 1}, {"6", 2}, {"7", 3}, {"5", 1}, {"6", 5}},
		},
		{false, []node{{"1", -1}, {"2", 0}, {"3", 1}, {"0", 2}}, []node{{"1", -1}, {"2", 0}, {"3", 1}, {"6", 2}, {"7", 3}}},
	} {
		var tree draft.Tree
		for _, n := range c.proposed {
			tree.Add(words.Encode(n.text, false)[0], n.parent, 0.5)
		}
		new(guide).rebuild(draft.Request{Tree: &tree, Guesses: 7, Depth: 7, Branch: c.branch}, matcher)
		var got []node
		for _, n := range tree.Nodes {
			got = append(got, node{string(words.Bytes(n.Token)), n.Parent})
		}
		require.Equal(t, c.want, got)
	}
}

func TestAConstraintAndABudgetSurvivePreemptionAndPipelining(t *testing.T) {
	model, card := openOnCard(t, "qwen35", cache.Replay)
	for _, pattern := range []string{"", `(\d{3} the fox [a-z]{2};){4}`} {
		run := func(drafter draft.Drafter, speculation Speculation, preemptEvery int) (text string, overlapped bool) {
			l, request, rounds := loopOn(t, card, model, drafter), cardRequest(120), 0
			var words *tokenizer.Tokenizer
			request.Matcher, words = matcherFor(t, pattern, grammar.Reasoning{Close: "</think>", Budget: 20})
			request.Speculation = speculation
			g := finish(t, l, request, func(g *Generation) {
				overlapped = overlapped || l.pipeline.busy()
				if rounds++; !g.Done && rounds%preemptEvery == 0 {
					l.preempt(g, true)
				}
			})
			require.NoError(t, g.Err)
			text = words.Decode(g.Answer()[20:], false)
			require.Regexp(t, `^</think>\s*`+pattern, text)
			return text, overlapped
		}
		want, overlapped := run(nil, Speculation{Block: 1}, 1000)
		require.True(t, overlapped, "masks do not stop the pipeline")
		for _, drafter := range []draft.Drafter{nil, ngram.New(ngram.Options{})} {
			got, _ := run(drafter, Speculation{}, 5)
			require.Equal(t, want, got)
		}
	}
}

// An echo slowly guesses what the grammar forces anyway.
type echo struct {
	seer
	proposals int
}

func (e *echo) Propose(_ context.Context, requests []draft.Request) error {
	e.proposals, e.card.Clock = e.proposals+1, e.card.Clock.Add(e.cost)
	for _, request := range requests {
		request.Tree.Add(e.text[request.Position+1], draft.Anchor, 0)
	}
	return nil
}

func TestADrafterGetsNoCreditForForcedText(t *testing.T) {
	model, card := openOnCard(t, "qwen35", cache.Replay)
	run := func(drafter draft.Drafter) *Generation {
		request := cardRequest(1000)
		request.Matcher, _ = matcherFor(t, `(12345[67]){200}`, grammar.Reasoning{})
		return finish(t, loopOn(t, card, model, drafter), request, func(*Generation) {})
	}
	alone := run(nil)
	e := &echo{seer: seer{card: card, cost: alone.Stats.Verify / time.Duration(2*alone.Stats.Rounds), text: alone.Tokens}}
	require.Equal(t, alone.Stats.Rounds, run(e).Stats.Rounds)
	require.Less(t, e.proposals, alone.Stats.Rounds/4)
}
