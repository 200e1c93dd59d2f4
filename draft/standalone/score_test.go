package standalone_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/sample"
)

func TestAModelScoresItsOwnAnswerFirst(t *testing.T) {
	for name, buckets := range map[string][]int{"llama": nil, "qwen35": nil, "mistral": {4}} {
		answer := generate(t, open(t, name), nil, 0).Tokens
		d := newDrafter(t, open(t, name, buckets...).Target)
		session, err := d.NewSession()
		require.NoError(t, err)
		require.NoError(t, session.Commit([]int32{1, 2, 3}, capture.States{}))
		for anchor := range 3 {
			var best []int32
			require.NoError(t, session.(draft.Scorer).Score(t.Context(), answer[anchor:], func(logits []float32) {
				token, _ := sample.Argmax(logits)
				best = append(best, token)
			}))
			assert.Equal(t, answer[anchor+1:][:15], best, name)
			request := draft.Request{Session: session, Anchor: answer[anchor], Position: 3 + anchor, Guesses: 1, Depth: 1, Tree: &draft.Tree{}}
			require.NoError(t, d.Propose(t.Context(), []draft.Request{request}))
			assert.Equal(t, answer[anchor+1], request.Tree.Nodes[0].Token, name)
			if anchor == 1 {
				require.NoError(t, session.(draft.Scorer).Score(t.Context(), answer[anchor:], func([]float32) {}))
			}
			require.NoError(t, session.Commit(answer[anchor:][:1], capture.States{}))
		}
		session.Close()
	}
}
