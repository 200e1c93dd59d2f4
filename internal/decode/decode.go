// Package decode is the decode loop. It works on tokens, through an executor and the drafter's interface.
//
// Each step of a round has its file: admit.go starts waiting requests, schedule.go gives out rows, speculate.go adds
// guesses, round.go runs the pass, accept.go follows the target's path and commits it, and observe.go shows the drafter
// the target's best tokens. filter.go and guide.go apply a grammar to tokens and to guesses.
// memory.go keeps the budget, and pipeline.go has all that runs ahead of the host.
package decode

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/decode/budget"
	"github.com/specdec/specdec/internal/decode/prefix"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/target"
)

// Config describes a Loop, which owns neither the target nor the drafter.
type Config struct {
	Target  target.Target
	Drafter draft.Drafter // nil for plain decoding
	// PrefillRows is the most prompt tokens in a pass, or 0 for what suits the device.
	PrefillRows int
	// PrefixBytes is the memory for the states of earlier texts.
	PrefixBytes int
	// StateBytes is the memory for all states, those included, or 0 for any amount.
	StateBytes int
	// MaxContext, if not 0, shortens the target's context.
	MaxContext int
	// Newcomers is whether a Generation may arrive during a round, and so wait for it.
	Newcomers bool
	Warn      func(message string)
	// Now is the clock from which the controller learns its costs.
	Now func() time.Time
}

// A Loop advances Generations by rounds. One goroutine uses it and them at a time.
type Loop struct {
	Config
	// Info has the Context that fits the budget, and ContextWanted is what it would be without one.
	Info          target.Info
	ContextWanted int
	DraftInfo     draft.Info

	executor exec.Executor
	traits   exec.Traits

	running, waiting      []*Generation // oldest first
	changed               bool          // since the waiting ones were last tried
	arrivals, preemptions int

	ledger   budget.Ledger
	prefixes prefix.Store
	caution  caution

	round      round
	speculator speculator
	observer   observer
	pipeline   pipeline
	pacer      pacer
	shedder    shedder

	warnedOfHint, warnedOfCut bool
}

// New returns a Loop with nothing running.
func New(c Config) (*Loop, error) {
	l := &Loop{Config: c, Info: c.Target.Info()}
	if l.Info.Vocabulary < 1 || l.Info.Context < 1 {
		return nil, fmt.Errorf("the target's Info gives a vocabulary of %d and a context of %d, but both must be positive",
			l.Info.Vocabulary, l.Info.Context)
	}
	if c.Drafter != nil {
		l.DraftInfo = c.Drafter.Info()
		if err := capture.CheckLayers(l.DraftInfo.Layers, l.Info.Layers); err != nil {
			return nil, fmt.Errorf("drafter %s is for another target: %w", l.DraftInfo.Name, err)
		}
		if ranks := l.DraftInfo.Ranks; ranks < 0 || ranks > draft.MaxRanks {
			return nil, fmt.Errorf("drafter %s wants the %d best tokens of each row, but the limit is %d", l.DraftInfo.Name, ranks, draft.MaxRanks)
		}
		l.speculator.controller.Improves = l.DraftInfo.Ranks > 0
		if l.DraftInfo.Stepwise {
			l.speculator.controller.MostLevels = l.DraftInfo.Block - 1
		}
		l.speculator.standIn, _ = c.Drafter.(StandIn)
	}
	l.executor = exec.New(c.Target)
	l.traits = l.executor.Traits()
	l.PrefillRows = min(cmp.Or(c.PrefillRows, l.traits.PrefillRows), math.MaxInt32/2) // Sums must not overflow.
	l.prefixes = prefix.Store{Budget: c.PrefixBytes, Limit: l.limit(), Ledger: &l.ledger, Rewinds: l.traits.Rewinds}
	l.ContextWanted = min(l.Info.Context, cmp.Or(c.MaxContext, math.MaxInt))
	l.Info.Context = l.longest(l.ContextWanted)
	return l, nil
}

// Unfinished is the number of Generations that are running or waiting.
func (l *Loop) Unfinished() int { return len(l.running) + len(l.waiting) }

// A Usage says how busy a Loop is.
type Usage struct {
	budget.Ledger
	Waiting, Preemptions int
}

// Usage is that of the moment.
func (l *Loop) Usage() Usage {
	usage := Usage{Ledger: l.ledger, Preemptions: l.preemptions}
	for _, g := range l.waiting {
		if g.leader == nil { // A follower's prompt is running, though for another.
			usage.Waiting++
		}
	}
	return usage
}

// Pipelines reports whether passes run beside the host. If not, they keep its cores busy.
func (l *Loop) Pipelines() bool { return l.traits.Pipelines }

// Abandon ends a Generation between rounds, with an error.
func (l *Loop) Abandon(g *Generation, err error) { l.end(g, err, true) }

// fail ends a Generation whose state may be half changed.
func (l *Loop) fail(g *Generation, err error) { l.end(g, err, false) }

func (l *Loop) end(g *Generation, err error, sound bool) {
	if !g.Done {
		g.Done, g.Err = true, err
		l.waiting = without(l.waiting, g)
		if l.caution.until == g {
			l.caution = caution{}
		}
		l.release(g, sound)
	}
}

// FailAll ends every running Generation, and trusts none of their states.
func (l *Loop) FailAll(err error) {
	for len(l.running) > 0 {
		l.fail(l.running[0], err)
	}
}

// release lets go of a Generation's state. One that is sound may serve a later text.
func (l *Loop) release(g *Generation, sound bool) {
	l.running, l.changed = without(l.running, g), true
	keep := l.leavePipeline(g, sound && l.keepsPrefixes())
	if g.endSession() == nil && keep {
		l.prefixes.Keep(g.textUpTo(g.committed))
	} else {
		g.state.Close()
	}
	g.state, g.committed = prefix.State{}, 0
}

// Close ends every Generation with err, and frees all states.
func (l *Loop) Close(err error) {
	for _, g := range slices.Concat(l.running, l.waiting) {
		l.fail(g, err)
	}
	l.prefixes.Clear()
	l.executor.Close()
}
