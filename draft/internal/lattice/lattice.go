// Package lattice turns a drafter's candidates for each position into a chain or a tree.
package lattice

import (
	"cmp"
	"math"
	"slices"

	"github.com/specdec/specdec/draft"
)

// MaxWidth is the most candidates that a position needs.
const MaxWidth = 32

// Hottest bounds a temperature. That keeps sums finite, and by then the noise alone decides.
const Hottest = 10

// A Choice is a candidate for one position.
type Choice struct {
	Token  int32
	Chance float64
	// Next is for whoever made the choice to find those after it.
	Next int
}

// Width is how many candidates a request needs for each position.
func Width(r draft.Request) int {
	switch {
	case r.Noise.Temperature > 0:
		return MaxWidth
	case r.Branch:
		return min(r.Guesses, MaxWidth)
	}
	return 1
}

// A Lattice has the choices for each position after an anchor, likeliest first. The zero value is empty.
type Lattice struct {
	// Blind marks a drafter that does not see what is sampled before a position, and so is less sure the hotter it gets.
	Blind bool

	choices []Choice // with log-probabilities for chances, until their position is weighed
	ends    []int    // of each position's choices
	weighed int      // the leading positions that are; a small tree never reaches the others
	noise   draft.Noise
	anchor  int // its position
	grower  Grower
}

// Reset empties the lattice and keeps its memory.
func (l *Lattice) Reset() { l.choices, l.ends, l.weighed = l.choices[:0], l.ends[:0], 0 }

// Depth is the number of positions.
func (l *Lattice) Depth() int { return len(l.ends) }

// At returns a position's choices, counting from 0 after the anchor.
func (l *Lattice) At(depth int) []Choice {
	for ; l.weighed <= depth; l.weighed++ {
		Weigh(l.stored(l.weighed), l.noise, l.anchor+l.weighed+1, l.Blind)
	}
	return l.stored(depth)
}

func (l *Lattice) stored(depth int) []Choice {
	if depth == 0 {
		return l.choices[:l.ends[0]]
	}
	return l.choices[l.ends[depth-1]:l.ends[depth]]
}

// Push adds the next position from a drafter's best tokens, at least one.
func (l *Lattice) Push(r draft.Request, tokens []int32, logProbs []float32) {
	for i, token := range tokens {
		l.choices = append(l.choices, Choice{token, float64(logProbs[i]), len(l.ends) + 1})
	}
	l.ends, l.noise, l.anchor = append(l.ends, len(l.choices)), r.Noise, r.Position
}

// Grow fills the request's tree with the likeliest prefixes, taking the positions to be independent.
func (l *Lattice) Grow(r draft.Request) { l.grow(r, true) }

// GrowSpine is Grow for choices that assume the best choice before them, so that all others are leaves.
func (l *Lattice) GrowSpine(r draft.Request) { l.grow(r, false) }

func (l *Lattice) grow(r draft.Request, independent bool) {
	l.grower.Grow(r, func(parent Choice, rank, _ int) []Choice {
		if parent.Next == l.Depth() || rank > 0 && !independent {
			return nil
		}
		return l.At(parent.Next)
	})
}

// Weigh turns the log-probabilities of a position's choices into chances, and puts the likeliest first.
func Weigh(choices []Choice, noise draft.Noise, position int, blind bool) {
	for i := range choices {
		c := &choices[i]
		c.Chance = min(math.Exp(c.Chance), 1)
		if math.IsNaN(c.Chance) { // from broken weights
			c.Chance = 0
		}
	}
	if noise.Temperature > 0 {
		addNoise(choices, noise, position, blind)
	}
	slices.SortStableFunc(choices, func(a, b Choice) int { return cmp.Compare(b.Chance, a.Chance) })
}

// addNoise shares out the choices' total chance anew. The target will take the largest logit + temperature·Gumbel.
// If the drafter's error in a logit is itself Gumbel, as a softmax assumes, the chances are the softmax of that sum.
func addNoise(choices []Choice, noise draft.Noise, position int, blind bool) {
	temperature, sharpness := min(noise.Temperature, Hottest), 1.0
	if blind {
		sharpness = 1 / math.Hypot(1, temperature) // measured best at temperature 1
	}
	before, after := 0.0, math.SmallestNonzeroFloat64
	for i := range choices {
		c := &choices[i]
		before += c.Chance
		c.Chance = math.Exp(sharpness * (math.Log(c.Chance) + temperature*noise.Gumbel(position, c.Token)))
		after += c.Chance
	}
	for i := range choices {
		choices[i].Chance = choices[i].Chance / after * min(before, 1)
	}
}
