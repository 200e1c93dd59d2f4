// Package control decides how many guesses a round verifies, down to none, for the most tokens a second.
// It weighs each guess's chance against the measured cost of a pass by rows. It changes speed only.
package control

import (
	"math"
	"slices"
	"time"

	"github.com/specdec/specdec/draft"
)

// ladder lists the pass sizes worth telling apart. Kernels work in tiles, so costs rise in steps near these.
var ladder = []int{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024}

const (
	firstRows  = 16  // the size tried before anything is known
	memory     = 0.9 // the weight of earlier rounds in the running rate
	probeEvery = 24  // rounds between tries of a neighbouring size
	// guessSeconds is about what the host takes to make, rank and check a guess, which shows beside a fast pass.
	guessSeconds = 1e-6
	spareBudget  = 0.05 // of a pass's time
)

// A Controller serves one target and drafter on one device. Each round calls Guesses; then, unless that is 0,
// Cut; and then Measure. Its zero value is ready.
type Controller struct {
	// Improves is whether the drafter learns while it rests, so that a verdict on it goes out of date.
	Improves bool
	// MostLevels is the deepest tree of a drafter that takes a pass for each level, and 0 for any other.
	MostLevels int

	odds odds
	// Costs are in units of pace, which follows what slows all sizes alike: a longer context, a busy machine.
	pass  curve
	pace  float64
	draft float64 // for one sequence
	// overhead is what else a round with guesses costs beyond a plain one.
	overhead float64
	history  history
	depth    depth

	round, drafts int
	rest          int // rounds until the next draft
	rested        int // the last round of a rest
	sequences     int
	load          int     // the number of sequences that rest, winning and the standing are about
	winning       bool    // the drafter's last verdict
	width         float64 // the guesses that a sequence got in recent drafted rounds
	standing
	plan plan
}

// A standing is how the drafter has fared at one load. It starts afresh at another.
type standing struct {
	tokens, spent float64 // expected of recent drafted rounds
	price         float64 // of a row in them, in tokens
	credit        float64 // the plain steps that it may lose before a verdict counts
	strikes       int     // losing verdicts in a row
	loss          float64 // of those rounds, in plain steps
	lostTrials    int     // in a row, each followed by a rest
}

// A plan ranks the guesses of all trees in a round.
type plan struct {
	chances [][]float64 // by tree and node
	order   []int       // the tree of each guess, best first
	gains   []float64   // the expected tokens with that many guesses
	taken   []int       // by tree, while ranking
	fixed   int         // rows that the pass has anyway
	guesses int         // as chosen
	cramped bool        // more might have been better

	drafting float64 // seconds
	open     bool    // its pass is yet to be measured
}

// Guesses is how many guesses to ask of the drafter for each sequence, and 0 while drafting does not pay.
// The sequences include those that are still in their prompts.
// A round that also runs a prompt is not measured, so it drafts only if measured rounds have shown a gain.
func (c *Controller) Guesses(sequences int, prefill bool) int {
	c.plan.open = false
	c.noteLoad(sequences)
	if c.rest > 0 && (prefill || !c.checksAt(c.rest)) || prefill && !c.winning {
		return 0
	}
	// Spare guesses let the surer trees take more of the pass, but take time to make.
	affordable := spareBudget * c.pace * c.pass.at(int(float64(sequences)*(1+c.width))) / guessSeconds / float64(sequences)
	if c.pace == 0 {
		affordable = c.width
	}
	return max(3, c.depth.levels, int(c.width+min(c.width, affordable))+1)
}

// LeastChance is the chance below which a guess will hardly be verified. It is somewhat under the price of a row,
// since costs rise in steps and a drafter may claim too little.
func (c *Controller) LeastChance() float32 { return float32(0.75 * c.price) }

// noteWidth follows a lone sequence's widest recent cut, and a batch's mean one.
func (c *Controller) noteWidth(width float64) {
	n := float64(c.sequences)
	weight := min(0.3, 0.05*n)
	if width > c.width {
		weight = max(weight, 1/n)
	}
	c.width += weight * (width - c.width)
}

// Cut sets keep[i] to the number of leading nodes of trees[i] to verify. The pass has fixed rows besides,
// their anchors included, and takes at most room guesses. Drafting them took the given time.
func (c *Controller) Cut(keep []int, trees []*draft.Tree, fixed, room int, drafting time.Duration) {
	if c.pace > 0 && follow(&c.draft, drafting.Seconds()/c.pace/float64(len(trees))) {
		c.tokens, c.spent = 0, 0 // they were charged too much
	}
	familiar := max(firstRows, 2*c.pass.largest(), 2*fixed) - fixed
	c.rank(trees, fixed, min(room, familiar))
	clear(keep)
	if c.rest > 0 && !c.promising() {
		return
	}
	if c.rest > 0 {
		c.rest, c.rested, c.tokens, c.spent = 0, c.round, 0, 0
	}
	c.plan.guesses = c.probe(c.best())
	c.plan.cramped = c.plan.guesses == familiar
	for _, tree := range c.plan.order[:c.plan.guesses] {
		keep[tree]++
	}
	c.noteWidth(float64(c.plan.guesses) / float64(len(trees)))
	c.priceLevels(trees, keep)
	if c.pace > 0 && c.plan.guesses > 0 {
		c.price += (1 - memory) * (c.rowPrice() - c.price)
	}
	c.drafts++
	c.plan.drafting, c.plan.open = drafting.Seconds(), true
}

// follow keeps a running mean that rises slowly and falls at once, since a draft after a prefill or a rest has
// more to do, and noise only ever adds time. It reports whether the mean fell so.
func follow(mean *float64, cost float64) (fell bool) {
	fell = cost < 0.7**mean
	if fell || *mean == 0 {
		*mean = cost
	}
	*mean += 0.2 * (min(cost, 1.5**mean) - *mean)
	return fell
}

func (c *Controller) rank(trees []*draft.Tree, fixed, room int) {
	p := &c.plan
	p.chances = slices.Grow(p.chances[:0], len(trees))[:len(trees)]
	for i, tree := range trees {
		p.chances[i] = c.odds.chances(p.chances[i][:0], tree.Nodes)
		c.history.noteTree(p.chances[i])
	}
	p.fixed, p.order, p.gains = fixed, p.order[:0], append(p.gains[:0], float64(fixed))
	p.taken = append(p.taken[:0], make([]int, len(trees))...)
	for len(p.order) < room {
		best, top := -1, -1.0
		for i, chances := range p.chances {
			if p.taken[i] < len(chances) && chances[p.taken[i]] > top {
				best, top = i, chances[p.taken[i]]
			}
		}
		if best < 0 {
			return
		}
		p.taken[best]++
		p.gains = append(p.gains, p.gains[len(p.order)]+top)
		p.order = append(p.order, best)
	}
}

// draftCost is what the planned round costs besides its pass.
func (c *Controller) draftCost() float64 { return c.draft*float64(len(c.plan.chances)) + c.overhead }

func (c *Controller) cost(guesses int) float64 {
	return c.draftCost() + c.pass.at(c.plan.fixed+guesses)
}

// rate is that of the planned round and recent ones together.
func (c *Controller) rate() float64 {
	return (c.tokens + c.plan.gains[c.plan.guesses]) / (c.spent + c.cost(c.plan.guesses))
}

// rowPrice is the tokens that the time of a planned guess's row would give at the going rate.
func (c *Controller) rowPrice() float64 {
	return c.rate() * (c.cost(c.plan.guesses) - c.cost(0)) / float64(max(c.plan.guesses, 1))
}

// best maximises the rate of this round and recent ones together. The round's own rate would be the wrong goal:
// it would spend most on the rounds that promise least.
func (c *Controller) best() int {
	rate := func(guesses int) float64 {
		cost := c.cost(guesses)
		if c.pace > 0 {
			cost += float64(guesses) * guessSeconds / c.pace
		}
		return (c.tokens + c.plan.gains[guesses]) / (c.spent + cost)
	}
	best := 0
	for guesses := c.larger(0); guesses > 0; guesses = c.larger(guesses) {
		if rate(guesses) > rate(best) {
			best = guesses
		}
	}
	return best
}

// larger is the next number of guesses worth considering, or 0.
func (c *Controller) larger(guesses int) int {
	if guesses == len(c.plan.order) {
		return 0
	}
	if i, _ := slices.BinarySearch(ladder, c.plan.fixed+guesses+1); i < len(ladder) {
		return min(ladder[i]-c.plan.fixed, len(c.plan.order))
	}
	return len(c.plan.order)
}

// probe now and then swaps the best size for a neighbour whose cost may be out of date.
func (c *Controller) probe(guesses int) int {
	if guesses == 0 || c.drafts%probeEvery != probeEvery-1 {
		return guesses
	}
	smaller := 0
	for next := c.larger(0); next < guesses; next = c.larger(next) {
		smaller = next
	}
	choice, oldest := guesses, c.round-probeEvery
	for _, neighbour := range [...]int{smaller, max(guesses, c.larger(guesses))} {
		if last := c.pass.measured(c.plan.fixed + neighbour).round; last < oldest {
			choice, oldest = neighbour, last
		}
	}
	return choice
}

// Measure takes the time that a pass of that many rows took, all with logits, and the time besides the draft
// that a plain round would not have taken. Leave out a round that is not typical.
func (c *Controller) Measure(rows int, took, overhead time.Duration) {
	seconds := max(took.Seconds(), 1e-9)
	c.round++
	if c.pace == 0 {
		c.pace = seconds
	}
	// The pace and the size's cost share one surprise, so that neither can drift from the sizes that are not in use.
	cost := seconds / c.pace
	if known := c.pass.measured(rows); known.count >= 2 && !known.stale(c.round) {
		c.pace *= math.Pow(known.surprise(cost), 0.4)
	}
	c.pass.add(rows, cost, c.round)
	if c.plan.open {
		c.judge(seconds, overhead.Seconds())
	} else if c.rest > 0 {
		c.passRest()
	}
}

// Learn compares a whole tree, as it was before Cut, with the tokens that its round gave.
func (c *Controller) Learn(tree *draft.Tree, tokens []int32) { c.odds.learn(tree.Nodes, tokens) }
