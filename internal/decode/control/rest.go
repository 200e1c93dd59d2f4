package control

import "math"

const (
	probeBudget  = 0.015 // the share of time that a losing drafter may take, to show that it has recovered
	patience     = 2     // lost trials in a row, after which it gets half of that share
	longestRest  = 512   // rounds, for one sequence
	foreseenRest = 32    // rounds for each sequence, after a forecast of a loss
	restMemory   = 0.98  // what is left of the running rate's weight after a round of rest
	warmUp       = 4     // rounds before the drafter is judged
	loadStep     = 1.4   // the change in the number of sequences that makes earlier verdicts stale
	doubt        = 1.2   // how far a forecast may be too low
	// A resting drafter that improves is checked this often, or as often as this share of the time allows.
	checkEvery, checkBudget = 8, 0.005
	// batchMargin is how clearly a drafter must win in a batch, where new prompts keep adding to its work.
	batchMargin = 1.1
	// Unless it wins by more than closeWin, a few plain rounds now and then keep their cost up to date.
	closeWin                = 1.25
	plainRounds, plainEvery = 4, 200
	// A text's hard passages end. So a drafter may lose this many of the plain steps that it has saved before it is
	// rested, and its first rest is short. In a batch, hard and easy passages even out.
	mostCredit, firstRest = 24, 16
)

// Resting reports whether the next round's Guesses will be 0, unless the load changes.
func (c *Controller) Resting() bool { return c.rest > 1 && !c.checksAt(c.rest-1) }

// RestLeft is the number of rounds until the drafter's next trial, unless the load changes.
func (c *Controller) RestLeft() int { return c.rest }

// Winning reports whether the last verdict at this load was that drafting pays.
func (c *Controller) Winning() bool { return c.winning }

// checksAt reports whether a drafter that improves is asked for a draft with that many rounds of rest left.
// Unless the draft is promising, none of it is verified, so that a check costs only the draft.
func (c *Controller) checksAt(rest int) bool {
	if !c.Improves {
		return false
	}
	share := (c.draft*float64(c.sequences) + c.overhead) / c.pass.at(c.sequences)
	return rest%max(checkEvery, int(share/checkBudget)) == 0
}

// promising reports whether some of the ranked guesses should win clearly.
func (c *Controller) promising() bool {
	for guesses := c.larger(0); guesses > 0; guesses = c.larger(guesses) {
		if c.plan.gains[guesses]/c.cost(guesses) > closeWin*c.wanted(c.plan.fixed) {
			return true
		}
	}
	return false
}

// trial is the rounds that a drafter gets before it can be rested. A batch teaches more in one, and loses more by it.
func (c *Controller) trial() int { return min(warmUp, max(2, 2*warmUp/c.sequences)) }

// noteLoad ignores the small changes of requests that come and go. After a larger one the drafter gets a new trial,
// unless its history says how that would end.
func (c *Controller) noteLoad(sequences int) {
	c.sequences = sequences
	if float64(sequences) <= loadStep*float64(c.load) && float64(c.load) <= loadStep*float64(sequences) {
		return
	}
	if c.load == 0 {
		c.width = firstRows
	}
	if sequences > c.load {
		c.width *= math.Sqrt(float64(max(1, c.load)) / float64(sequences))
	}
	c.load, c.standing = sequences, standing{}
	rate, known := c.history.forecast(sequences, &c.pass)
	c.winning = known && rate > c.wanted(sequences)
	switch {
	case known && rate*doubt > c.wanted(sequences), !known && sequences == 1:
		c.rest = 0
	case !known: // the trial needs something to beat
		c.rest = plainRounds
	case c.rest == 0 || c.rest > foreseenRest*sequences:
		c.rest = min(foreseenRest*sequences, longestRest)
	}
}

// wanted is the rate that drafting must beat in a pass that has that many rows anyway.
func (c *Controller) wanted(rows int) float64 {
	plain := float64(rows) / c.pass.at(rows)
	if c.sequences > 1 {
		return plain * batchMargin
	}
	return plain
}

// judge rests a drafter that loses to plain decoding, for long enough that its loss hardly shows.
// A batch's clear verdict is about many texts, so it stays true for longer.
func (c *Controller) judge(verifying, overhead float64) {
	p := &c.plan
	follow(&c.overhead, overhead/c.pace)
	drafting, cost := c.draftCost(), c.cost(p.guesses)
	c.history.noteCost(len(p.chances), drafting, c.round)
	c.tokens, c.spent = memory*c.tokens+p.gains[p.guesses], memory*c.spent+cost
	p.open = false

	rate, wanted := c.tokens/c.spent, c.wanted(p.fixed)
	if c.sequences == 1 {
		saved := p.gains[p.guesses]/float64(p.fixed) - cost/c.pass.at(p.fixed)
		c.credit = min(max(c.credit+saved, 0), mostCredit)
	}
	c.winning = rate > wanted
	if c.winning || c.credit > 0 {
		c.strikes, c.loss, c.lostTrials = 0, 0, 0
		if rate < closeWin*wanted && c.round-c.rested > plainEvery {
			c.rest = plainRounds
		}
		return
	}
	steps := (p.drafting + verifying + overhead) / c.pace / c.pass.at(p.fixed)
	c.strikes, c.loss = c.strikes+1, c.loss+steps-p.gains[p.guesses]/float64(p.fixed)
	// Costs are too high at first, so only a loss that half of them would not explain is clear early.
	// A batch's first draft says nothing of them, since it catches up on every text.
	evident := c.drafts >= c.trial() && c.strikes >= min(2, c.sequences) && rate*cost/(cost-drafting/2) < wanted
	if p.cramped || c.strikes < c.trial() && !evident {
		return
	}
	c.rest = int(min(max(0, c.loss/probeBudget), longestRest))
	if evident {
		c.rest = int(float64(c.rest) * min(math.Sqrt(float64(c.sequences)), 4))
	}
	if c.sequences == 1 && c.lostTrials == 0 {
		c.rest = min(c.rest, firstRest)
	}
	c.strikes, c.loss, c.lostTrials = 0, 0, c.lostTrials+1
	if c.lostTrials >= patience {
		c.rest *= 2
	}
	if c.round-c.rested > plainEvery {
		c.rest = max(c.rest, plainRounds)
	}
}

func (c *Controller) passRest() {
	c.rest, c.rested = c.rest-1, c.round
	c.tokens, c.spent = restMemory*c.tokens, restMemory*c.spent
}
