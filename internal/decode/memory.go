package decode

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/internal/decode/budget"
	"github.com/specdec/specdec/internal/paging"
	"github.com/specdec/specdec/target"
)

// foresight is how many tokens of each answer admission leaves room for, so that preemption stays rare.
const foresight = 2 * paging.Slots

func (l *Loop) limit() int { return cmp.Or(l.StateBytes, math.MaxInt) }

// Bytes is the most that a text of some length takes alone, without a drafter.
func (l *Loop) Bytes(length int) int { return budget.Bytes(l.Info.Footprints, length, l.PrefillRows) }

// longest is the longest text up to some length that fits the budget alone.
func (l *Loop) longest(length int) int {
	return sort.Search(length, func(n int) bool { return l.Bytes(n+1) > l.limit() })
}

// TokensThatFit is how many tokens of any texts the budget holds together with their drafter's states, or 0 if their
// number does not decide that.
func (l *Loop) TokensThatFit() int {
	page := 0
	for _, f := range slices.Concat(l.Info.Footprints, l.DraftInfo.Footprints) {
		page += f.PageBytes
	}
	if page == 0 || len(l.Info.Footprints) == 0 || l.StateBytes == 0 {
		return 0
	}
	return l.StateBytes / page * paging.Slots
}

func (l *Loop) draftFootprints(drafted bool) []cache.Footprint {
	if drafted {
		return l.DraftInfo.Footprints
	}
	return nil
}

func (g *Generation) foreseenLength() int { return min(g.limit, len(g.Tokens)+foresight) }

func (l *Loop) fitsWithDrafter(g *Generation) bool {
	length := g.foreseenLength()
	return l.Bytes(length)+budget.Bytes(l.DraftInfo.Footprints, length, l.PrefillRows) <= l.limit()
}

// forkBytes is the most that a fork at some length takes beside its original.
func (l *Loop) forkBytes(length int, drafted bool) int {
	footprints := slices.Concat(l.Info.Footprints, l.draftFootprints(drafted))
	for i := range footprints {
		if footprints[i].Shared {
			footprints[i].PageBytes = 0
		}
	}
	return budget.Bytes(footprints, length, l.PrefillRows)
}

// promised is what the running Generations are foreseen to take besides what they have.
func (l *Loop) promised() (bytes int) {
	for _, g := range l.running {
		bytes += g.state.Claim.Growth(g.foreseenLength(), l.PrefillRows)
	}
	return bytes
}

// makeRoom evicts prefixes until some more bytes fit. It evicts none if that would not be enough.
func (l *Loop) makeRoom(bytes int) bool {
	for l.ledger.Total+bytes > l.limit() {
		if l.ledger.Running+bytes > l.limit() || !l.prefixes.Evict() {
			return false
		}
	}
	return true
}

func (l *Loop) makeRoomToStart(g *Generation, drafted bool) bool {
	crowded := l.caution.until != nil && len(l.running) >= l.caution.running
	return !crowded && l.makeRoom(l.forkBytes(len(g.Tokens), drafted)) || len(l.running) == 0
}

// hasRoomToGrow reports whether a Generation may start with a Claim. One that is alone always may.
func (l *Loop) hasRoomToGrow(g *Generation, claim *budget.Claim) bool {
	return len(l.running) == 0 || l.ledger.Running+l.promised()+claim.Growth(g.foreseenLength(), l.PrefillRows) <= l.limit()
}

func (m *member) step() budget.Step {
	return budget.Step{Length: m.position, Certain: m.certain, Guesses: m.guesses}
}

func (p *pass) need() (bytes int) {
	for i := range p.members {
		bytes += p.members[i].state.Claim.Need(p.members[i].step())
	}
	return bytes
}

// reserve counts the memory of a pass, and evicts prefixes for it. It reports whether that was enough.
func (l *Loop) reserve(p *pass) bool {
	// The need is taken anew, since a page that an evicted prefix shared need not be copied.
	for l.ledger.Total+p.need() > l.limit() {
		if !l.prefixes.Evict() {
			return false
		}
	}
	for i := range p.members {
		p.members[i].state.Claim.Take(p.members[i].step())
	}
	return true
}

// reserveGuesses shrinks the trees until they take nothing that an answer is foreseen to need.
func (l *Loop) reserveGuesses(p *pass) {
	for need := p.need(); need > 0 && l.ledger.Running+l.promised()+need > l.limit(); need = p.need() {
		for i := range p.members {
			if m := &p.members[i]; m.state.Claim.Need(m.step()) > 0 {
				m.guesses /= 2
			}
		}
	}
	l.reserve(p)
}

// giveWay frees memory once no prefix is left to evict. It preempts the youngest Generation. One that is alone
// gives up its drafter, and then the memory that its guesses have left behind.
func (l *Loop) giveWay() (possible bool) {
	switch g := l.running[len(l.running)-1]; {
	case len(l.running) > 1:
		l.preempt(g, true)
	case g.state.Session != nil:
		g.dropSession()
	case g.state.Claim.Guessed():
		g.plain = true
		l.preempt(g, true)
	default:
		return false
	}
	return true
}

// A caution is what the Loop has given up since a device ran out of memory within the budget. It lasts until the
// Generation that was oldest then has ended, so that this one at least gets through or fails alone.
type caution struct {
	until       *Generation // nil if there is no caution
	running     int         // the most at once
	prefillRows int
	noGuesses   bool
	// Once all have had to start again, nothing is kept. Evicting it would be a step that they could take for ever.
	noPrefixes bool
}

func (l *Loop) keepsPrefixes() bool { return l.prefixes.Budget > 0 && !l.caution.noPrefixes }

// survive takes one step to free memory after a round has run out of it, and the next round tries again.
// It reports whether the error was of that kind, and some step was left.
func (l *Loop) survive(err error) bool {
	if !errors.Is(err, target.ErrOutOfMemory) {
		return false
	}
	c := &l.caution
	if c.until == nil {
		*c = caution{until: l.running[0], running: math.MaxInt, prefillRows: l.PrefillRows}
	}
	// Unless a state merely failed to grow, the device may have left out any of its recent work.
	sound := errors.Is(err, paging.ErrNoRoom)
	switch g := l.running[len(l.running)-1]; {
	case l.evictHalf():
	case l.speculator.asked() && !c.noGuesses:
		c.noGuesses = true
	case len(l.running) > 1:
		c.running = len(l.running) - 1
		if !sound {
			c.running, c.prefillRows = (len(l.running)+1)/2, max(c.prefillRows/2, 1)
		}
		l.preempt(g, sound)
	case g.state.Session != nil:
		g.plain = true
		g.dropSession()
	case c.prefillRows > 1:
		c.prefillRows = max(c.prefillRows/4, 1)
	default:
		return false
	}
	if !sound {
		c.noPrefixes = true
		l.prefixes.Clear()
		for len(l.running) > 0 {
			l.preempt(l.running[0], false)
		}
	}
	return true
}

// evictHalf reports whether there was a prefix to evict.
func (l *Loop) evictHalf() (evicted bool) {
	for half := l.ledger.Kept / 2; l.ledger.Kept >= half && l.prefixes.Evict(); {
		evicted = true
	}
	return evicted
}

// noteCut tells the user, once, that memory and not the request has ended an answer.
func (l *Loop) noteCut(g *Generation) {
	unasked := !g.PromptOnly && g.MaxTokens != len(g.Tokens)-len(g.Prompt)
	if g.Finish == FinishLength && len(g.Tokens) == l.Info.Context && unasked && l.Info.Context < l.ContextWanted && !l.warnedOfCut {
		l.warnedOfCut = true
		l.Warn(fmt.Sprintf("an answer was cut off at %d tokens with its prompt, which is all that the %s for states hold",
			l.Info.Context, budget.Mebibytes(l.StateBytes)))
	}
}
