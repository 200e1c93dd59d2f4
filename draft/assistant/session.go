package assistant

import (
	"fmt"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
)

// A session has the target's last hidden state. The rest of its history is in the target's sequence.
type session struct {
	drafter *Drafter
	length  int
	state   backend.Buffer // nil before the first commit
	closed  bool
}

func (s *session) last() backend.Tensor { return backend.Dense(s.state, 1, s.drafter.target.Hidden) }

func (s *session) Commit(tokens []int32, states capture.States) (err error) {
	d, layers := s.drafter, [...]int{s.drafter.target.Layers - 1}
	if s.closed || d.closed {
		return fmt.Errorf("%s: %w", d.name, check.ErrClosed)
	}
	if err := check.Commit(tokens, states, d.target, layers[:]); err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	if len(tokens) == 0 {
		return nil
	}
	if s.state == nil {
		if s.state, err = d.states.New(); err != nil {
			return err
		}
	}
	d.copier.Copy(d.pass.Backend, s.last(), opaque.OpenValue(&states), len(tokens)-1, layers[:])
	s.length += len(tokens)
	return nil
}

// Fork gives a session that guesses again after its first commit, which every request has before its first draft.
func (s *session) Fork(n int) (draft.Session, error) {
	if s.closed || s.drafter.closed || n < 0 || n > s.length {
		return nil, nil
	}
	return &session{drafter: s.drafter, length: n}, nil
}

func (s *session) Bytes() int {
	if s.state == nil {
		return 0
	}
	return s.state.Bytes()
}

func (s *session) Close() {
	s.drafter.states.Free(s.state)
	*s = session{drafter: s.drafter, closed: true}
}
