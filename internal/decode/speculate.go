package decode

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/decode/control"
)

// A StandIn is a drafter with a second way to propose, which costs next to nothing and so may pay when the first does not.
type StandIn interface {
	ProposeByLookup(ctx context.Context, requests []draft.Request) error
}

// A speculator decides who is asked for how many guesses, and how many of them are verified.
type speculator struct {
	standIn StandIn // nil if the drafter is none
	// The stand-in's controller takes over while the drafter's rests.
	controller, standInController control.Controller
	standingIn                    bool // in this round
	watch                         acceptanceWatch

	requests   []draft.Request
	askers     []*member     // of each request
	controlled []*draft.Tree // those that the controller cuts
	keep       []int
	pruner     pruner
	guide      guide
}

// inCharge is the controller of this round's guesses.
func (s *speculator) inCharge() *control.Controller {
	if s.standingIn {
		return &s.standInController
	}
	return &s.controller
}

// asked reports whether this round has asked for guesses.
func (s *speculator) asked() bool { return len(s.requests) > 0 }

// resting reports whether the next round will ask for no controlled Generation's guesses.
func (s *speculator) resting() bool {
	return s.controller.Resting() && (s.standIn == nil || s.standInController.Resting())
}

// winning reports whether the last verdict on either way to draft was a gain.
func (s *speculator) winning() bool { return s.controller.Winning() || s.standInController.Winning() }

func (s *speculator) measure(rows int, verifying, overhead time.Duration) {
	s.controller.Measure(rows, verifying, overhead)
	s.standInController.Measure(rows, verifying, overhead)
}

// speculate fills each member's tree and sets how much of it is verified. A pass that is no longer open to new rows
// gets no guesses, but the controllers still see its load.
func (l *Loop) speculate(ctx context.Context, open bool) error {
	s, allowance := &l.speculator, l.allowance()
	s.requests, s.askers = s.requests[:0], s.askers[:0]
	if !open || l.caution.noGuesses {
		return nil
	}
	for i := range l.round.members {
		if m := &l.round.members[i]; m.drafts() {
			if request := l.draftRequest(m, allowance); request.Guesses > 0 {
				s.requests, s.askers, m.asked = append(s.requests, request), append(s.askers, m), true
			}
		}
	}
	forced := l.guessForced()
	if s.asked() {
		start, propose := l.Now(), l.Drafter.Propose
		if s.standingIn {
			propose = s.standIn.ProposeByLookup
		}
		if err := propose(ctx, s.requests); err != nil {
			return err
		}
		if err := l.cut(l.round.rows+forced, allowance, l.Now().Sub(start)); err != nil {
			return err
		}
	}
	if s.asked() || forced > 0 {
		l.reserveGuesses(&l.round.pass)
	}
	return nil
}

func (g *Generation) drafts() bool {
	return g.state.Session != nil && g.decoding() && g.limit-len(g.Tokens) > 1
}

// allowance is how many guesses each controlled Generation asks for. It also settles who is asked.
func (l *Loop) allowance() int {
	controlled, fixed := 0, false
	for _, g := range l.running {
		if g.controlled() && (g.drafts() || g.state.Session != nil && !g.decoding()) {
			controlled++
		} else if g.drafts() {
			fixed = true
		}
	}
	s := &l.speculator
	s.standingIn = false
	if controlled == 0 {
		return 0
	}
	guesses := s.controller.Guesses(controlled, l.round.prefill)
	if guesses > 0 || fixed || s.standIn == nil {
		return guesses
	}
	s.standingIn = true
	return s.standInController.Guesses(controlled, l.round.prefill)
}

func (l *Loop) draftRequest(m *member, allowance int) draft.Request {
	guesses, branch, levels, least := allowance, l.Info.Trees, 0, float32(0)
	switch {
	case m.controlled():
		levels, least = l.speculator.inCharge().Levels(), l.speculator.inCharge().LeastChance()
	case m.Tree > 0:
		guesses = m.Tree - 1
	case m.Block > 0:
		guesses, branch = m.Block-1, false
	}
	guesses = min(guesses, l.Info.Context-len(m.Tokens))
	// The last token of an answer is always the target's own, so a deeper guess would be wasted.
	depth := min(guesses, m.limit-len(m.Tokens)-1)
	if m.Block > 0 {
		depth = min(depth, m.Block-1)
	}
	return draft.Request{
		Session: m.state.Session, Sequence: m.state.Sequence, Anchor: m.Tokens[m.position], Position: m.position,
		Guesses: guesses, Depth: depth, Levels: levels, LeastChance: least, Branch: branch, Tree: &m.tree,
		Noise: draft.Noise{Temperature: m.Settings.Temperature, Seed: m.Settings.Seed},
	}
}

// cut sets how many of each tree's guesses are verified, in a pass that has fixed rows already.
// Forced text and trees of a fixed size get their rows first.
func (l *Loop) cut(fixed, allowance int, drafting time.Duration) error {
	s := &l.speculator
	s.controlled = s.controlled[:0]
	for i, m := range s.askers {
		if err := s.pruner.prune(s.requests[i], l.Info.Vocabulary); err != nil {
			return err
		}
		l.constrain(m, allowance)
		uncut := len(m.tree.Nodes)
		if m.controlled() {
			s.controlled, uncut = append(s.controlled, m.unforced()), m.forced
		}
		m.guesses = min(uncut, l.maxRows()-fixed)
		fixed += m.guesses
	}
	if len(s.controlled) == 0 {
		return nil
	}
	s.keep = slices.Grow(s.keep[:0], len(s.controlled))[:len(s.controlled)]
	s.inCharge().Cut(s.keep, s.controlled, fixed, l.maxRows()-fixed, drafting)
	keep := s.keep
	for _, m := range s.askers {
		if m.controlled() {
			m.guesses, keep = m.guesses+keep[0], keep[1:]
		}
	}
	return nil
}

// learn compares a whole tree with the tokens that its round gave.
func (l *Loop) learn(tree *draft.Tree, tokens []int32) {
	s := &l.speculator
	s.inCharge().Learn(tree, tokens)
	if s.standingIn {
		return
	}
	_, hit := tree.Child(draft.Anchor, tokens[0])
	failing := s.watch.add(hit)
	if failing {
		l.Warn(fmt.Sprintf("drafter %s is hardly ever right, so speculation gains nothing. Likely causes: "+
			"thinking mode is on, the prompt has no chat template, or the drafter is for another target", l.DraftInfo.Name))
	}
}

// An acceptanceWatch notices a drafter whose first guess is nearly always wrong.
type acceptanceWatch struct {
	drafts, hits int
	warned       bool
}

// add counts a draft, and reports at most once that the drafter is failing.
func (w *acceptanceWatch) add(hit bool) bool {
	const window, fewestHits = 32, 2
	w.drafts++
	if hit {
		w.hits++
	}
	if w.drafts < window {
		return false
	}
	failing := w.hits < fewestHits && !w.warned
	*w = acceptanceWatch{warned: w.warned || failing}
	return failing
}
