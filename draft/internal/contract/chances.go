package contract

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/sample"
)

// CheckChances checks that a greedy tree has guesses below runners-up, and that siblings stand in the ratios that the
// drafter gives them after their own path alone. A parent's first child is left out, since a confidence head sets its chance.
func CheckChances(tb testing.TB, d draft.Drafter, r draft.Request) {
	nodes, branches := Propose(tb, d, r), 0
	children, texts := map[int][]draft.Node{}, map[int][]int32{draft.Anchor: {r.Anchor}}
	for i, node := range nodes {
		children[node.Parent] = append(children[node.Parent], node)
		texts[i] = append(append([]int32(nil), texts[node.Parent]...), node.Token)
	}
	for parent, siblings := range children {
		var logits []float32
		text := append(texts[parent], 0)
		require.NoError(tb, r.Session.(draft.Scorer).Score(tb.Context(), text, func(row []float32) { logits = append(logits[:0], row...) }))
		best, _ := sample.Argmax(logits)
		require.Equal(tb, best, siblings[0].Token, "after %v", text)
		for i := 2; i < len(siblings); i++ {
			if a, b := siblings[i-1], siblings[i]; a.Chance < siblings[0].Chance {
				require.InDelta(tb, logits[a.Token]-logits[b.Token], math.Log(float64(a.Chance/b.Chance)), 1e-3, "after %v", text)
			}
		}
		if parent != draft.Anchor && children[nodes[parent].Parent][0] != nodes[parent] {
			branches++
		}
	}
	require.Greater(tb, branches, 2)
}
