package decode

import (
	"math"
	"math/bits"
	"time"
)

const (
	// Prompts may take this many times as long as the usual pass of the answers that wait for them.
	besideAnswers = 2.5
	// Without answers, they take long enough that reading the weights hardly shows, and no longer than a newcomer should wait.
	besideNothing, newcomerSeconds = 6, 0.3
	unnoticedSeconds               = 0.005
	// fewestRows keeps prompts moving whatever they cost. A pass of at most smallRows costs about what any pass does.
	fewestRows, smallRows = 4, 16
	// After this many passes with prompts, one without shows again what the answers take.
	staleAfter = 32
)

// A pacer learns what a prompt's rows cost, so that a chunk can be sized by time. All times are in seconds.
type pacer struct {
	least float64 // of any small pass; 0 until there has been one
	// The usual pass without prompts, how many answers it had, and the passes since it was last seen.
	usual          float64
	answers, since int
	// A row's cost rises with its position, so there is one for each doubling of that.
	rowCosts [bits.UintSize]float64
}

func band(position int) int { return bits.Len(uint(position / 256)) }

// rowCost guesses from earlier positions where it has no measurement.
func (p *pacer) rowCost(position int) float64 {
	for i, rise := band(position), 1.0; i >= 0; i, rise = i-1, 1.3*rise {
		if p.rowCosts[i] > 0 {
			return rise * p.rowCosts[i]
		}
	}
	return p.least / 8
}

func (p *pacer) knows(answers int) bool {
	return p.since < staleAfter && answers <= 2*p.answers && p.answers <= 2*answers
}

// skips reports whether a pass with some answers should have no prompts, so that it can be timed.
func (p *pacer) skips(answers int) bool { return answers > 0 && p.since > 1 && !p.knows(answers) }

// base is what a pass with some answers takes without prompts.
func (p *pacer) base(answers int) float64 {
	if answers > 0 && p.answers > 0 {
		return p.usual
	}
	return p.least
}

// allowance is the time for the prompts in a pass with some answers. Newcomers is whether any can arrive meanwhile.
func (p *pacer) allowance(answers int, newcomers bool) float64 {
	switch {
	case answers > 0 && p.base(answers) > 0:
		return max(besideAnswers*p.base(answers), unnoticedSeconds)
	case newcomers && p.least > 0:
		return max(besideNothing*p.least, newcomerSeconds)
	}
	return math.Inf(1)
}

func (p *pacer) measure(pass *pass, took time.Duration) {
	seconds, answers, expected := took.Seconds(), 0, 0.0
	for i := range pass.members {
		if m := &pass.members[i]; m.decodes {
			answers++
		} else {
			expected += float64(m.certain) * p.rowCost(m.position)
		}
	}
	if (pass.rows <= smallRows || !pass.prefill) && (p.least == 0 || seconds < p.least) {
		p.least = seconds
	}
	if !pass.prefill {
		if p.knows(answers) {
			seconds = p.usual + 0.25*(min(seconds, 2*p.usual)-p.usual)
		}
		p.usual, p.answers, p.since = seconds, answers, 0
		return
	}
	p.since++
	// A few rows are lost in the noise of the rest of the pass.
	if spent := seconds - p.base(answers); expected > 0 && max(spent, expected) > p.base(answers)/2 {
		p.correct(pass, min(max(spent/expected, 0.25), 2))
	}
}

func (p *pacer) correct(pass *pass, surprise float64) {
	corrected := p.rowCosts
	for i := range pass.members {
		if m := &pass.members[i]; !m.decodes {
			corrected[band(m.position)] = surprise * p.rowCost(m.position)
		}
	}
	p.rowCosts = corrected
}
