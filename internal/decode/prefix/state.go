package prefix

import (
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/decode/budget"
	"github.com/specdec/specdec/target"
)

// A State is what a target and a drafter know of one text, and the memory that this takes.
type State struct {
	Sequence target.Sequence
	Session  draft.Session // nil without a drafter
	Claim    *budget.Claim
}

// Close frees whichever parts there are.
func (s State) Close() {
	if s.Claim != nil {
		s.Claim.Release()
	}
	if s.Sequence != nil {
		s.Sequence.Close()
	}
	if s.Session != nil {
		s.Session.Close()
	}
}

// Forkable reports whether the state can serve again.
func (s State) Forkable() bool {
	_, sequence := s.Sequence.(target.Forker)
	_, session := s.Session.(draft.Forker)
	return sequence && (session || s.Session == nil)
}

// Fork returns a Forkable state after its first n tokens, if it can go back that far. A fork that fails, as for
// lack of memory, only loses the reuse.
func (s State) Fork(n int, withSession bool) (State, bool) {
	sequence, err := s.Sequence.(target.Forker).Fork(n)
	if sequence == nil || err != nil {
		return State{}, false
	}
	fork := State{Sequence: sequence}
	if withSession && s.Session != nil {
		fork.Session, err = s.Session.(draft.Forker).Fork(n)
		if fork.Session == nil || err != nil {
			sequence.Close()
			return State{}, false
		}
	}
	fork.Claim = s.Claim.Fork(n, withSession)
	return fork, true
}

// keep moves a Forkable state's memory to the kept side of its ledger.
func (s State) keep() {
	s.Claim.Keep(s.Sequence.(target.Forker).Bytes, func() int {
		if s.Session == nil {
			return 0
		}
		return s.Session.(draft.Forker).Bytes()
	})
}
