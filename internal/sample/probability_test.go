package sample

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestProbabilityIsHowOftenChooseGivesAToken(t *testing.T) {
	const draws = 20000
	logits := []float32{1, 3, -1, 2.5, float32(math.Inf(-1)), 2, 0}
	var s Sampler
	for _, settings := range []Settings{{}, {Temperature: 1.5}, {Temperature: 2, TopK: 4}, {Temperature: 2, TopK: 5, TopP: 0.7}, {Temperature: 1, MinP: 0.2}} {
		counts := make([]float64, len(logits))
		for position := range draws {
			token, _ := s.Choose(logits, settings, position)
			counts[token]++
		}
		for token, count := range counts {
			assert.InDelta(t, count/draws, s.Probability(logits, settings, int32(token)), 0.012, "%+v, token %d", settings, token)
		}
	}
	assert.InDelta(t, math.Log(3), Entropy([]float32{5, 5, float32(math.Inf(-1)), 5}), 1e-6)
}
