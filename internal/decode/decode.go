// Package decode is the decode loop. It works on tokens, through an executor and the drafter's interface.
//
// Each step of a round has its file: schedule.go gives out rows, speculate.go adds guesses, round.go runs the pass,
// accept.go follows the target's path and commits it, and observe.go shows the drafter the target's best tokens.
// pipeline.go has all that runs ahead of the host.
package decode

import (
	"fmt"
	"slices"
	"time"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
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
	Warn        func(message string)
	// Now is the clock from which the controller learns its costs.
	Now func() time.Time
}

// A Loop advances Generations by rounds. One goroutine uses it and them at a time.
type Loop struct {
	Config
	Info      target.Info
	DraftInfo draft.Info

	executor exec.Executor
	traits   exec.Traits
	running  []*Generation // oldest first
	prefixes prefix.Store

	round        round
	speculator   speculator
	observer     observer
	pipeline     pipeline
	warnedOfHint bool
}

// New returns a Loop with nothing running.
func New(c Config) (*Loop, error) {
	l := &Loop{Config: c, Info: c.Target.Info(), prefixes: prefix.Store{Budget: c.PrefixBytes}}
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
		l.speculator.standIn, _ = c.Drafter.(StandIn)
	}
	l.executor = exec.New(c.Target)
	l.traits = l.executor.Traits()
	if l.PrefillRows == 0 {
		l.PrefillRows = l.traits.PrefillRows
	}
	return l, nil
}

// Running is the number of Generations that take part in rounds.
func (l *Loop) Running() int { return len(l.running) }

// Pipelines reports whether passes run beside the host. If not, they keep its cores busy.
func (l *Loop) Pipelines() bool { return l.traits.Pipelines }

// Admit adds a new or a preempted Generation to the coming rounds, with the state of an earlier text if it can.
func (l *Loop) Admit(g *Generation) error {
	drafted := l.Drafter != nil && !g.off() && !g.PromptOnly
	g.state, g.committed = l.prefixes.Find(g.Salt, g.Tokens[:g.reusable()], drafted)
	if g.committed == 0 {
		state, err := l.newState(drafted)
		if err != nil {
			return err
		}
		g.state = state
	}
	if g.reported == 0 {
		g.Stats.ReusedTokens = g.committed
	}
	err := Recovering(func() error { l.begin(g); return nil })
	if err != nil {
		l.release(g, false)
		return err
	}
	l.running = append(l.running, g)
	return nil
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

func (l *Loop) newState(drafted bool) (prefix.State, error) {
	sequence, err := l.Target.NewSequence()
	if err != nil || !drafted {
		return prefix.State{Sequence: sequence}, err
	}
	session, err := l.Drafter.NewSession()
	if err != nil {
		sequence.Close()
		return prefix.State{}, err
	}
	state := prefix.State{Sequence: sequence, Session: session}
	if err := l.DraftInfo.CheckSession(session); err != nil {
		state.Close()
		return prefix.State{}, err
	}
	return state, nil
}

// Preempt takes a running Generation's state away between rounds. Once it is admitted again, it runs what the
// prefix store has not kept of its text, and goes on with the same bits.
func (l *Loop) Preempt(g *Generation) { l.release(g, true) }

// Abandon ends a Generation between rounds, with an error.
func (l *Loop) Abandon(g *Generation, err error) { l.end(g, err, true) }

// fail ends a Generation whose state may be half changed.
func (l *Loop) fail(g *Generation, err error) { l.end(g, err, false) }

func (l *Loop) end(g *Generation, err error, sound bool) {
	if !g.Done {
		g.Done, g.Err = true, err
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
	l.running = slices.DeleteFunc(l.running, func(other *Generation) bool { return other == g })
	keep := l.leavePipeline(g, sound && l.prefixes.Budget > 0)
	if scoped, ok := g.state.Session.(draft.Scoped); ok {
		// A request that is abandoned ends outside any round, where nothing else would recover.
		err := Recovering(func() error { scoped.End(); return nil })
		keep = keep && err == nil
	}
	if keep {
		l.prefixes.Keep(g.Salt, g.Tokens[:g.committed], g.state)
	} else {
		g.state.Close()
	}
	g.state, g.committed = prefix.State{}, 0
}

// Close ends every running Generation with err, and frees all states.
func (l *Loop) Close(err error) {
	l.FailAll(err)
	l.prefixes.Clear()
	l.executor.Close()
}
