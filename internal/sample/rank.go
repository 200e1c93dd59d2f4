package sample

import (
	"math"
	"slices"
)

// A Candidate is a token with its logit. Candidates rank by logit, and ties go to the lower id.
type Candidate struct {
	ID    int32
	Logit float32
}

func (c Candidate) before(other Candidate) bool {
	return c.Logit > other.Logit || c.Logit == other.Logit && c.ID < other.ID
}

// Argmax returns the best token, or false if no logit is a number above −Inf.
func Argmax(logits []float32) (int32, bool) {
	best, top := -1, float32(math.Inf(-1))
	for id := nextAbove(logits, 0, top); id < len(logits); id = nextAbove(logits, id+1, top) {
		best, top = id, logits[id]
	}
	return int32(best), best >= 0
}

// nextAbove returns the first id, starting at from, whose logit exceeds bar, or len(logits).
func nextAbove(logits []float32, from int, bar float32) int {
	for ; from+4 <= len(logits); from += 4 {
		if l := logits[from : from+4 : from+4]; l[0] > bar || l[1] > bar || l[2] > bar || l[3] > bar {
			break
		}
	}
	for ; from < len(logits); from++ {
		if logits[from] > bar {
			break
		}
	}
	return from
}

// Top returns the k best tokens in order, reusing dst. It leaves out NaN and −Inf.
func Top(dst []Candidate, logits []float32, k int) []Candidate {
	dst = dst[:0]
	bar := float32(math.Inf(-1))
	for id := nextAbove(logits, 0, bar); id < len(logits) && k > 0; id = nextAbove(logits, id+1, bar) {
		if dst = append(dst, Candidate{int32(id), logits[id]}); len(dst) == 2*k {
			dst = best(dst, k)
			bar = dst[k-1].Logit
		}
	}
	return best(dst, k)
}

func best(pool []Candidate, k int) []Candidate {
	slices.SortFunc(pool, func(a, b Candidate) int {
		if a.before(b) {
			return -1
		}
		return 1
	})
	return pool[:min(k, len(pool))]
}

// LogSumExp is what a logit exceeds its log-probability by.
func LogSumExp(logits []float32) float64 {
	id, ok := Argmax(logits)
	if !ok {
		return math.Inf(-1)
	}
	return LogSumExpOf(logits[id], Mass(logits, logits[id]))
}

// massUnit is the best token's mass. It leaves room for two million such tokens.
const massUnit = 1 << 43

// Mass adds up exp(logit − top) as integers, so that a device gets the same sum in any order.
func Mass(logits []float32, top float32) (mass uint64) {
	for _, logit := range logits {
		mass += uint64(int64(exp(float64(logit)-float64(top))*massUnit + 0.5))
	}
	return mass
}

// LogSumExpOf is LogSumExp for logits with that largest one and that Mass.
func LogSumExpOf(top float32, mass uint64) float64 {
	return float64(top) + math.Log(float64(mass)/massUnit)
}

// exp is eˣ for x ≤ 0, within 2e-7 and a few times faster than math.Exp. It gives 0 for NaN.
func exp(x float64) float64 {
	if !(x > -700) {
		return 0
	}
	n := int64(x*math.Log2E - 0.5)
	r := x - float64(n)*math.Ln2
	series := 1 + r*(1+r*(1./2+r*(1./6+r*(1./24+r*(1./120+r*(1./720))))))
	return series * math.Float64frombits(uint64(1023+n)<<52)
}
