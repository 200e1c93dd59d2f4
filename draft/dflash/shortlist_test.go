package dflash_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/models"
)

const commonTokens = vocabulary / 3 / 32 * 32

// Rare tokens drift through a long text, so that their rows of the head replace each other.
func TestTheShortlistIsTheCommonTokensAndTheRecentOnes(t *testing.T) {
	const window = 400
	r := newRig(t, models.BF16)
	d := r.drafter("zlab", dflash.Options{Window: window})
	whole, err := r.load("testdata/zlab", outside{Target: r.model, Head: r.model}, dflash.Options{Window: window})
	require.NoError(t, err)
	text := contract.RandomText(t, 0, 2001, d.Info().Layers, hidden)
	for i := 0; i < len(text.Tokens); i += 10 {
		text.Tokens[i] = int32(commonTokens + i/10)
	}

	session, rareGuesses := text.Session(t, d, 0), 0
	for n := 200; n < len(text.Tokens); n += 200 {
		r.spy.recording, r.spy.logits = true, nil
		contract.Propose(t, whole, text.Request(text.Session(t, whole, n), n))
		logits, recent := r.spy.logits[:vocabulary], text.Tokens[max(n-window, 0):n+1]

		text.Commit(t, session, n-200, n)
		request := text.Request(session, n)
		request.Guesses, request.Depth, request.Branch = 32, 1, true
		guesses := contract.Propose(t, d, request)
		for token := range int32(vocabulary) {
			listed := token < commonTokens || slices.Contains(recent, token)
			i, guessed := (&draft.Tree{Nodes: guesses}).Child(draft.Anchor, token)
			if !guessed {
				assert.False(t, listed && logits[token] > logits[guesses[31].Token]+0.05, "token %d is missing", token)
				continue
			}
			require.True(t, listed, token)
			assert.InDelta(t, logits[token]-logits[guesses[0].Token], math.Log(float64(guesses[i].Chance/guesses[0].Chance)), 0.05)
			if token >= commonTokens {
				rareGuesses++
			}
		}
	}
	assert.Greater(t, rareGuesses, 20)
}

func TestATextOfRareTokensGetsTheWholeHead(t *testing.T) {
	r := newRig(t, models.BF16)
	d := r.drafter("zlab", dflash.Options{})
	text := r.randomText(d, 41)
	for i := range text.Tokens {
		text.Tokens[i] = int32(commonTokens + i)
	}
	r.spy.recording = true
	contract.Propose(t, d, text.Request(text.Session(t, d, 40), 40))
	assert.Len(t, r.spy.logits, 4*vocabulary)
}

// The drafters with a bias score each parent's children anew. Each request has other rare tokens, and one has too many.
func TestABiasKeepsToTheShortlistOfEachRequest(t *testing.T) {
	for _, name := range []string{"deepspec-dspark", "specforge-dspark", "specforge-domino"} {
		r := newRig(t, models.BF16)
		d := r.drafter(name, dflash.Options{})
		whole, err := r.load("testdata/"+name, outside{Target: r.model, Head: r.model}, dflash.Options{})
		require.NoError(t, err)
		const n = 400
		var texts []contract.Text
		var requests []draft.Request
		for i, every := range []int{10, 1, 12} {
			text := contract.RandomText(t, uint64(3*i), n+1, d.Info().Layers, hidden)
			for at := 0; at <= n; at += every {
				text.Tokens[at] = int32(commonTokens + (70*i+at/every)%(vocabulary-commonTokens))
			}
			request := text.Request(text.Session(t, d, n), n)
			request.Guesses, request.Depth, request.Branch = 40, 2+i, true
			texts, requests = append(texts, text), append(requests, request)
		}
		require.NoError(t, d.Propose(t.Context(), requests))

		rareBelowTheAnchor := 0
		for i, text := range texts {
			alone := requests[i]
			alone.Tree = &draft.Tree{}
			nodes := requests[i].Tree.Nodes
			assert.Equal(t, contract.Propose(t, d, alone), nodes, name)
			listed := func(token int32) bool { return i == 1 || token < commonTokens || slices.Contains(text.Tokens, token) }
			for place, node := range nodes {
				require.True(t, listed(node.Token), name)
				path := []int32{node.Token}
				for parent := node.Parent; parent != draft.Anchor; parent = nodes[parent].Parent {
					path = slices.Insert(path, 0, nodes[parent].Token)
				}
				if node.Token >= commonTokens && len(path) > 1 && i != 1 {
					rareBelowTheAnchor++
				}
				path = slices.Insert(path, 0, text.Tokens[n])
				got, want := lastScores(t, requests[i].Session, path), lastScores(t, text.Session(t, whole, n), path)
				if slices.IndexFunc(nodes, func(n draft.Node) bool { return n.Parent == node.Parent }) == place {
					assert.InDelta(t, slices.Max(got), got[node.Token], 1e-3, name)
				}
				for token := range int32(vocabulary) {
					if listed(token) {
						require.InDelta(t, want[token], got[token], 0.05, name)
					} else {
						require.True(t, math.IsInf(float64(got[token]), -1), name)
					}
				}
			}
		}
		assert.Greater(t, rareBelowTheAnchor, 3, name)
	}
}

// The first request has too many rare tokens, and the second few.
func TestASelectorTakesItsCandidatesFromTheShortlist(t *testing.T) {
	for _, name := range []string{"zlab-dflash2", "dspine"} {
		r := newRig(t, models.BF16)
		d := r.drafter(name, dflash.Options{})
		whole, err := r.load("testdata/"+name, outside{Target: r.model, Head: r.model}, dflash.Options{})
		require.NoError(t, err)
		const n = 100
		var texts []contract.Text
		var requests []draft.Request
		for i, every := range []int{1, 10} {
			text := contract.RandomText(t, uint64(i), n+5, d.Info().Layers, hidden)
			for at := range text.Tokens {
				if text.Tokens[at] %= commonTokens; at%every == 0 {
					text.Tokens[at] = int32(commonTokens + at)
				}
			}
			request := text.Request(text.Session(t, d, n), n)
			request.Guesses, request.Branch = 20, true
			texts, requests = append(texts, text), append(requests, request)
		}
		require.NoError(t, d.Propose(t.Context(), requests))

		for i, text := range texts {
			alone := requests[i]
			alone.Tree = &draft.Tree{}
			assert.Equal(t, contract.Propose(t, d, alone), requests[i].Tree.Nodes, name)
			unlisted := func(n draft.Node) bool { return n.Token >= commonTokens && !slices.Contains(text.Tokens, n.Token) }
			assert.Equal(t, i == 0, slices.ContainsFunc(requests[i].Tree.Nodes, unlisted), name)

			compared := 0
			for end := n + 2; end <= len(text.Tokens); end++ {
				var shifts []float32 // of the candidates that both heads have
				want := lastScores(t, text.Session(t, whole, n), text.Tokens[n:end])
				for token, score := range lastScores(t, requests[i].Session, text.Tokens[n:end]) {
					if !math.IsInf(float64(min(score, want[token])), -1) {
						shifts, compared = append(shifts, score-want[token]), compared+min(len(shifts), 1)
						assert.InDelta(t, shifts[0], score-want[token], 0.05, name)
					}
				}
			}
			assert.Positive(t, compared, name)
		}
	}
}

func lastScores(t *testing.T, session draft.Session, text []int32) (last []float32) {
	require.NoError(t, session.(draft.Scorer).Score(t.Context(), text, func(scores []float32) { last = slices.Clone(scores) }))
	return last
}
