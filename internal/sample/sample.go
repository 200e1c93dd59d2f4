package sample

import (
	"math"
	"math/bits"
)

// Settings shape the distribution. The filters apply in transformers' order: temperature, top-k, top-p, min-p.
// Zero switches each off, and a Temperature of 0 is greedy.
type Settings struct {
	Temperature float64
	TopK        int
	TopP, MinP  float64
	Seed        uint64
}

// noiseRange exceeds the largest Gumbel less the smallest, so a token this far behind the best cannot win.
const noiseRange = 41

// A Sampler holds scratch memory. Its zero value is ready.
type Sampler struct{ pool []Candidate }

// Choose returns the token for a position, or false if no logit is a number above −Inf.
//
// The token has the largest logit/Temperature + Gumbel among those that the filters leave.
func (s *Sampler) Choose(logits []float32, settings Settings, position int) (int32, bool) {
	return s.Draw(logits, settings.Draw(position, len(logits)))
}

// Draw is Choose for settings that are worked out already.
func (s *Sampler) Draw(logits []float32, draw Draw) (int32, bool) {
	best, ok := Argmax(logits)
	if !ok || draw.Scale == 0 || math.IsInf(float64(logits[best]), 1) {
		return best, ok
	}
	d := tempered{top: float64(logits[best]), scale: draw.Scale}
	if draw.TopK > 0 {
		s.pool = Top(s.pool, logits, int(draw.TopK))
	} else {
		s.pool = d.contenders(s.pool[:0], logits)
	}
	pool, nucleus := s.pool, math.Inf(1)
	if draw.TopP > 0 {
		nucleus = draw.TopP * d.mass(pool)
	}

	// The nucleus is a prefix of the ranking. So a winner outside it rules out every token behind it,
	// and no sort is needed.
	for {
		winner := d.race(pool, draw.Floor, draw.Key)
		if math.IsInf(nucleus, 1) || winner.ID == best {
			return winner.ID, true
		}
		if pool = ahead(pool, winner); d.mass(pool) < nucleus {
			return winner.ID, true
		}
	}
}

// tempered turns logits into log-weights, of which the best token's is 0.
type tempered struct{ top, scale float64 }

// The conversion stops compilers from fusing the product into a sum, which would round differently.
func (d tempered) logWeight(logit float32) float64 {
	return float64((float64(logit) - d.top) * d.scale)
}

func (d tempered) contenders(pool []Candidate, logits []float32) []Candidate {
	for id, logit := range logits {
		if d.logWeight(logit) > -noiseRange {
			pool = append(pool, Candidate{int32(id), logit})
		}
	}
	return pool
}

func (d tempered) mass(pool []Candidate) float64 {
	total := 0.0
	for _, c := range pool {
		total += exp(d.logWeight(c.Logit))
	}
	return total
}

// race returns the candidate with the largest log-weight plus noise, among those not below floor.
func (d tempered) race(pool []Candidate, floor float64, key uint64) Candidate {
	var winner Candidate
	score := math.Inf(-1)
	for _, c := range pool {
		weight, random := d.logWeight(c.Logit), splitMix(key, uint64(c.ID))
		// Noise is below −log(1−u), which the leading ones of u bound. That spares nearly all logarithms.
		if weight+0.7*float64(bits.LeadingZeros64(^random)+1) < score || weight < floor {
			continue
		}
		if noisy := weight + gumbel(uniform(random)); noisy > score || noisy == score && c.ID < winner.ID {
			winner, score = c, noisy
		}
	}
	return winner
}

// ahead keeps, in place, the candidates that rank before c.
func ahead(pool []Candidate, c Candidate) []Candidate {
	kept := pool[:0]
	for _, other := range pool {
		if other.before(c) {
			kept = append(kept, other)
		}
	}
	return kept
}
