package decode

import (
	"cmp"
	"errors"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/decode/prefix"
	"github.com/specdec/specdec/target"
)

// leastShared is the fewest tokens for which a Generation waits on another, or a state is kept.
const leastShared = 8

// A place is a Generation's standing in the Loop.
type place struct {
	arrival int // smaller is older
	// It waits until the leader has run their common prefix of that length.
	leader *Generation
	common int
	// stops are the lengths at which a chunk of its prompt ends, so that the state there can serve others.
	stops []int
	// plain is set once it has given up its drafter for good.
	plain bool
}

// Add queues a new Generation, and starts it at once if there is room. An error has ended it.
func (l *Loop) Add(g *Generation) error {
	l.arrivals++
	g.arrival = l.arrivals
	l.enqueue(g)
	l.admit()
	return g.Err
}

func (l *Loop) enqueue(g *Generation) { l.waiting, l.changed = insertByAge(l.waiting, g), true }

func insertByAge(list []*Generation, g *Generation) []*Generation {
	i, _ := slices.BinarySearchFunc(list, g, func(a, b *Generation) int { return cmp.Compare(a.arrival, b.arrival) })
	return slices.Insert(list, i, g)
}

// preempt takes a running Generation's state away. Once it is admitted again, it runs what the prefix store has not
// kept of its text, and goes on with the same bits.
func (l *Loop) preempt(g *Generation, sound bool) {
	l.release(g, sound)
	l.enqueue(g)
	l.preemptions++
}

// admit starts the waiting Generations in their order, up to the first for which there is no room.
func (l *Loop) admit() {
	if !l.changed {
		return
	}
	for i := 0; i < len(l.waiting); {
		g := l.waiting[i]
		if g.follows() {
			i++
			continue
		}
		started := false
		err := Recovering(func() (err error) { started, err = l.start(g); return err })
		short := errors.Is(err, target.ErrOutOfMemory)
		if short && l.prefixes.Evict() || g.follows() {
			continue
		}
		if err != nil && !short {
			l.fail(g, err)
		} else if !started && len(l.running) > 0 {
			break
		} else if short && l.drafts(g) {
			g.plain = true
		} else if short {
			l.fail(g, err)
		}
	}
	l.changed = false
}

func (g *Generation) follows() bool {
	return g.leader != nil && g.leader.state.Sequence != nil && g.leader.committed < g.common
}

// start moves a Generation from waiting to running, unless it should follow another or there is no room.
func (l *Loop) start(g *Generation) (bool, error) {
	drafted := l.drafts(g)
	g.leader = nil
	if !l.makeRoomToStart(g, drafted) {
		return false, nil
	}
	match := l.prefixes.Find(g.Salt, g.Tokens[:g.reusable()], drafted, l.runningTexts())
	if l.follow(g, match.Length, drafted) {
		match.Close()
		return false, nil
	}
	if match.Length == 0 {
		var err error
		if match.State, err = l.newState(drafted); err != nil {
			return false, err
		}
	}
	if !l.hasRoomToGrow(g, match.Claim) {
		match.Close()
		return false, nil
	}
	g.state, g.committed = match.State, match.Length
	l.waiting, l.running = without(l.waiting, g), insertByAge(l.running, g)
	l.planCheckpoints(g, match.Longest)
	if g.reported == 0 {
		g.Stats.Queued = l.Now().Sub(g.Started)
	}
	if g.reported == 0 && l.prefixes.Budget > 0 { // Without a prefix cache, counts must not depend on other requests.
		g.Stats.ReusedTokens = g.committed
	}
	l.begin(g)
	return true, nil
}

// drafts reports whether a Generation that starts now gets a session.
func (l *Loop) drafts(g *Generation) bool {
	return l.Drafter != nil && !g.off() && !g.PromptOnly && !g.plain && !l.sheds(g) && l.fitsWithDrafter(g)
}

func (l *Loop) runningTexts() []*prefix.Text {
	texts := make([]*prefix.Text, len(l.running))
	for i, g := range l.running {
		texts[i] = new(g.textUpTo(g.committed))
	}
	return texts
}

func (g *Generation) textUpTo(length int) prefix.Text {
	return prefix.Text{Salt: g.Salt, Tokens: g.Tokens[:length], State: g.state}
}

// follow has a Generation wait for a running prompt that will soon have more of its text than it can reuse now.
func (l *Loop) follow(g *Generation, reused int, drafted bool) bool {
	g.common = reused + leastShared - 1
	for _, other := range l.running {
		if other.decoding() {
			continue
		}
		text := other.textUpTo(other.prefillEnd())
		if common := text.Shares(g.Salt, g.Tokens[:g.reusable()], drafted); common > max(g.common, other.committed) {
			g.leader, g.common = other, common
		}
	}
	if g.leader != nil {
		g.leader.stopAt(g.common)
	}
	return g.leader != nil
}

func (l *Loop) newState(drafted bool) (state prefix.State, err error) {
	sequence, err := l.Target.NewSequence()
	if err != nil {
		return state, err
	}
	state = prefix.State{Sequence: sequence, Claim: l.ledger.Open(l.Info.Footprints, l.draftFootprints(drafted))}
	if !drafted {
		return state, nil
	}
	err = Recovering(func() error {
		session, err := l.Drafter.NewSession()
		if err != nil {
			return err
		}
		state.Session = session
		return l.DraftInfo.CheckSession(session)
	})
	if err != nil {
		state.Close()
	}
	return state, err
}

// begin tells a Generation's session about its request.
func (l *Loop) begin(g *Generation) {
	if scoped, ok := g.state.Session.(draft.Scoped); ok {
		scoped.Begin(draft.Scope{Salt: g.Salt, Prompt: g.Prompt, Hint: g.Hint})
	} else if len(g.Hint) > 0 && !l.warnedOfHint {
		l.warnedOfHint = true
		l.Warn("a request has an expected answer, which speeds nothing up without lookup: draft with ngram or recycle, or add lookup to the drafter")
	}
}

// endSession tells a Generation's session that its request has left. That may be outside any round, where nothing
// else would recover.
func (g *Generation) endSession() error {
	scoped, ok := g.state.Session.(draft.Scoped)
	if !ok {
		return nil
	}
	return Recovering(func() error { scoped.End(); return nil })
}

// dropSession lets a running Generation go on without its drafter.
func (g *Generation) dropSession() {
	_ = g.endSession() // The session is not used again, whatever state it is in.
	g.state.Session.Close()
	g.state.Session = nil
	g.state.Claim.DropDrafter()
}

func without(list []*Generation, g *Generation) []*Generation {
	return slices.DeleteFunc(list, func(other *Generation) bool { return other == g })
}
