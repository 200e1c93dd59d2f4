package ngram_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/draft/ngram"
)

// after proposes for a text with a token for each letter, whose last is the anchor.
func after(tb testing.TB, d draft.Drafter, letters string, guesses int, branch bool) []draft.Node {
	text, n := contract.Text{Tokens: []rune(letters)}, len([]rune(letters))-1
	r := text.Request(text.Session(tb, d, n), n)
	r.Guesses, r.Branch = guesses, branch
	return contract.Propose(tb, d, r)
}

func spell(nodes []draft.Node) (letters string) {
	for _, node := range nodes {
		letters += string(node.Token)
	}
	return letters
}

func TestContract(t *testing.T) { contract.Run(t, ngram.New(ngram.Options{}), 0) }

func TestChains(t *testing.T) {
	for _, c := range []struct {
		name, text, want string
		options          ngram.Options
	}{
		{name: "no text", text: "a"},
		{name: "no match", text: "abcd"},
		{name: "what followed", text: "abcdefg ab", want: "cdef"},
		{name: "the longest match", text: "xyzab1234 ab5678 xyzab", want: "1234"},
		{name: "the commonest", text: "ab1234+ab1234-ab5678*ab", want: "1234"},
		{name: "the latest of equals", text: "ab1234+ab5678-ab", want: "5678"},
		{name: "a loop goes on", text: "xabab", want: "abab"},
		{name: "too short a match", text: "abcdefg ab", options: ngram.Options{MinMatch: 3}},
		{name: "a short block", text: "abcdefg ab", want: "cd", options: ngram.Options{Block: 3}},
	} {
		assert.Equal(t, c.want, spell(after(t, ngram.New(c.options), c.text, 4, false)), c.name)
	}
}

func TestTreesBranchWhereMatchesDisagree(t *testing.T) {
	tree := draft.Tree{Nodes: after(t, ngram.New(ngram.Options{}), "abcd1+abcd2-abcd", 15, true)}
	for _, token := range "12" {
		_, ok := tree.Child(draft.Anchor, token)
		assert.True(t, ok, string(token))
	}
}

func TestLongerMatchesHaveBetterChances(t *testing.T) {
	d := ngram.New(ngram.Options{})
	assert.Greater(t, after(t, d, "abcdefgh. abcdefgh", 1, false)[0].Chance, 2*after(t, d, "abcdefgh. h", 1, false)[0].Chance)
}

// Its few tokens give every passage hundreds of later, shorter matches, and its length outgrows the first index.
func TestAnyPassageOfALongTextIsFound(t *testing.T) {
	random, d := rand.New(rand.NewPCG(3, 3)), ngram.New(ngram.Options{})
	text := contract.Text{Tokens: make([]int32, 20000)}
	for i := range text.Tokens {
		text.Tokens[i] = random.Int32N(10)
	}
	session, committed := text.Session(t, d, 0), 0
	for n := 500; n < len(text.Tokens); n += 500 {
		from := random.IntN(n - 60)
		copy(text.Tokens[n-15:n+1], text.Tokens[from:])
		text.Commit(t, session, committed, n)
		committed = n
		assert.Equal(t, text.Tokens[from+16], contract.Propose(t, d, text.Request(session, n))[0].Token, n)
	}
}

// scripted always proposes the same nodes.
type scripted []draft.Node

func (scripted) Info() draft.Info                     { return draft.Info{Name: "scripted", Block: 16} }
func (s scripted) NewSession() (draft.Session, error) { return &scriptedSession{}, nil }
func (s scripted) Propose(_ context.Context, requests []draft.Request) error {
	requests[0].Tree.Nodes = slices.Clone(s)
	return nil
}

type scriptedSession struct{ _ int }

func (*scriptedSession) Commit([]int32, capture.States) error { return nil }
func (*scriptedSession) Close()                               {}

func TestBeside(t *testing.T) {
	const repeating = "abcdefghijklmnopqrstuvwxyz nopqrs"
	own := scripted{{Token: '1', Parent: draft.Anchor, Chance: 0.5}, {Token: '2', Parent: 0, Chance: 0.2}}
	d := ngram.Beside(own)
	assert.Equal(t, []draft.Node(own), after(t, d, repeating, 8, false), "a chain stays the drafter's")
	assert.Equal(t, []draft.Node(own), after(t, d, "abc", 8, true), "no match")

	joined := spell(after(t, d, repeating, 15, true))
	assert.Contains(t, joined, "tu")
	assert.Contains(t, joined, "1")

	agreeing := after(t, ngram.Beside(scripted{{Token: 't', Parent: draft.Anchor, Chance: 0.5}}), repeating, 3, true)
	assert.Equal(t, "tuv", spell(agreeing))
	assert.Greater(t, agreeing[0].Chance, float32(0.5))

	unsure := after(t, ngram.Beside(scripted{{Token: '1', Parent: draft.Anchor}}), repeating, 15, true)
	assert.Contains(t, spell(unsure), "1", "a guess of unknown chance keeps a place")

	session, err := d.NewSession()
	require.NoError(t, err)
	fork, err := session.(draft.Forker).Fork(0)
	require.NoError(t, err)
	assert.Nil(t, fork, "the scripted session cannot fork")
}

func TestBesideContinuesTheDraftersGuesses(t *testing.T) {
	const text = "abcdefgh 12"
	d := ngram.Beside(scripted{{Token: 'a', Parent: draft.Anchor, Chance: 0.9}, {Token: 'b', Parent: 0, Chance: 0.8}, {Token: 'c', Parent: 1, Chance: 0.7}})
	for _, branch := range []bool{false, true} {
		assert.Equal(t, "abcdefg", spell(after(t, d, text, 7, branch)))
	}
	r := contract.Text{Tokens: []rune(text)}
	shallow := r.Request(r.Session(t, d, len(text)-1), len(text)-1)
	shallow.Depth = 4
	assert.Equal(t, "abcd", spell(contract.Propose(t, d, shallow)))
}

func TestHints(t *testing.T) {
	for name, d := range map[string]draft.Drafter{"alone": ngram.New(ngram.Options{}), "beside": ngram.Beside(scripted{})} {
		t.Run(name, func(t *testing.T) { contract.RunHints(t, d) })
	}
}

func TestEarlierAnswers(t *testing.T) {
	remember := ngram.Options{Remember: true}
	for name, d := range map[string]draft.Drafter{"alone": ngram.New(remember), "beside": ngram.BesideWith(scripted{}, remember)} {
		t.Run(name, func(t *testing.T) { contract.RunMemory(t, d) })
	}
	for _, d := range []draft.Drafter{ngram.New(ngram.Options{}), ngram.Beside(scripted{})} {
		contract.Serve(t, d, draft.Scope{Prompt: []rune("?")}, "abcdefgh")
		assert.Empty(t, contract.Serve(t, d, draft.Scope{Prompt: []rune("!")}, "abcd"), "only an option switches memory on")
		assert.False(t, d.Info().Remembers)
	}
}

// BenchmarkPrompt indexes a prompt of one repeated token, the worst case of a naive search.
func BenchmarkPrompt(b *testing.B) {
	for _, n := range []int{1 << 12, 1 << 16, 1 << 20} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			d, tokens := ngram.New(ngram.Options{}), make([]int32, n)
			for b.Loop() {
				s, _ := d.NewSession()
				require.NoError(b, s.Commit(tokens, capture.States{}))
				require.NoError(b, d.Propose(b.Context(), []draft.Request{{Session: s, Position: n, Guesses: 15, Depth: 15, Tree: &draft.Tree{}}}))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/token")
		})
	}
}
