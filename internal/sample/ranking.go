package sample

import (
	"math"
	"slices"
)

// negligible is how far below the best logit a token adds nothing to the softmax worth its cost.
const negligible = 12

// A Ranking has the Width best tokens of each of some rows, best first, and their log-probabilities.
type Ranking struct {
	Tokens   []int32
	LogProbs []float32
	Width    int
}

// Reset empties the Ranking and keeps its memory.
func (r *Ranking) Reset(width int) {
	r.Tokens, r.LogProbs, r.Width = r.Tokens[:0], r.LogProbs[:0], width
}

// Row views at most some of a row's tokens.
func (r Ranking) Row(i, most int) ([]int32, []float32) {
	first, n := i*r.Width, min(most, r.Width)
	return r.Tokens[first : first+n], r.LogProbs[first : first+n]
}

// Add ranks one more row, of at least Width logits. Ties go to the lower token.
func (r *Ranking) Add(logits []float32) {
	first := len(r.Tokens)
	for token, logit := range logits {
		i := len(r.Tokens)
		for i > first && logit > r.LogProbs[i-1] {
			i--
		}
		if i < first+r.Width {
			kept := min(len(r.Tokens), first+r.Width-1)
			r.Tokens, r.LogProbs = slices.Insert(r.Tokens[:kept], i, int32(token)), slices.Insert(r.LogProbs[:kept], i, logit)
		}
	}
	largest, sum := r.LogProbs[first], 0.0
	for _, logit := range logits {
		if logit > largest-negligible {
			sum += math.Exp(float64(logit - largest))
		}
	}
	for i := first; i < len(r.LogProbs); i++ {
		r.LogProbs[i] -= largest + float32(math.Log(sum))
	}
}
