package sample

import (
	"math"
	"slices"
)

// Probability is the chance that Choose returns a token, over all seeds.
func (s *Sampler) Probability(logits []float32, settings Settings, token int32) float64 {
	top, ok := Argmax(logits)
	if !ok || settings.Temperature == 0 || math.IsInf(float64(logits[top]), 1) {
		if ok && top == token {
			return 1
		}
		return 0
	}
	d := tempered{top: float64(logits[top]), scale: min(1/settings.Temperature, math.MaxFloat64)}
	if settings.TopK > 0 && settings.TopK < len(logits) {
		s.pool = Top(s.pool, logits, settings.TopK)
	} else {
		s.pool = d.contenders(s.pool[:0], logits)
	}
	pool := s.pool
	if settings.TopP > 0 && settings.TopP < 1 {
		pool = best(pool, len(pool))
		left, n := settings.TopP*d.mass(pool), 0
		for ; n < len(pool) && left > 0; n++ {
			left -= exp(d.logWeight(pool[n].Logit))
		}
		pool = pool[:n]
	}
	floor := math.Log(settings.MinP)
	pool = slices.DeleteFunc(pool, func(c Candidate) bool { return d.logWeight(c.Logit) < floor })
	if !slices.ContainsFunc(pool, func(c Candidate) bool { return c.ID == token }) {
		return 0
	}
	return exp(d.logWeight(logits[token])) / d.mass(pool)
}

// Entropy is that of the logits' softmax, in nats.
func Entropy(logits []float32) float64 {
	total, entropy := LogSumExp(logits), 0.0
	for _, logit := range logits {
		if logprob := float64(logit) - total; logprob > -noiseRange {
			entropy -= exp(min(logprob, 0)) * logprob
		}
	}
	return max(entropy, 0)
}
