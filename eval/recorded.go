package eval

import (
	"context"
	"math"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/target"
)

// A recorded is a target that knows one text by heart. A Decoder runs over it as over the model that wrote the
// text, so replayed counts are the live ones by construction.
//
// A row that leaves the text gets the logits and states of the text's token at its position. Nobody reads them,
// because its guess is rejected.
type recorded struct {
	info   target.Info
	tokens []int32
	states capture.States

	logits []float32 // -Inf, but at the indices in chosen
	chosen []int
	rows   []int
}

func (r *recorded) Info() target.Info { return r.info }

func (r *recorded) NewSequence() (target.Sequence, error) { return recordedSequence{}, nil }

func (r *recorded) Forward(_ context.Context, pass target.Pass) (target.Output, error) {
	never := float32(math.Inf(-1))
	for _, i := range r.chosen {
		r.logits[i] = never
	}
	size := len(pass.Logits) * r.info.Vocabulary
	for len(r.logits) < size {
		r.logits = append(r.logits, never)
	}
	r.chosen, r.rows = r.chosen[:0], r.rows[:0]
	for _, row := range pass.Rows {
		r.rows = append(r.rows, min(row.Position, len(r.tokens)-2))
	}
	for i, row := range pass.Logits {
		r.chosen = append(r.chosen, i*r.info.Vocabulary+int(r.tokens[r.rows[row]+1]))
		r.logits[r.chosen[i]] = 0
	}
	captures, err := r.states.Select(r.rows, pass.Layers)
	return target.Output{Logits: r.logits[:size], Captures: captures}, err
}

// A recordedSequence needs no history, since a row's position says all.
type recordedSequence struct{}

func (recordedSequence) Commit([]int) error { return nil }
func (recordedSequence) Close()             {}

// A sharedDrafter gives all the settings of a sweep one session, so that the drafter reads a text once and can
// answer their requests at one position from one pass. Requests must come in order of position.
type sharedDrafter struct {
	draft.Drafter
	follower
}

// A follower is a session that reads a recorded text.
type follower struct {
	text      *recorded
	layers    []int
	session   draft.Session
	committed int
}

// shareSession returns drafter itself unless its sessions are Forkers. Only those promise that proposals depend on
// the committed tokens alone.
func shareSession(drafter draft.Drafter, text *recorded) (_ draft.Drafter, release func(), err error) {
	if drafter == nil {
		return nil, func() {}, nil
	}
	session, err := drafter.NewSession()
	if err != nil {
		return nil, nil, err
	}
	if _, ok := session.(draft.Forker); ok {
		drafter = &sharedDrafter{drafter, follower{text: text, layers: drafter.Info().Layers, session: session}}
	}
	return drafter, session.Close, nil
}

func (s *sharedDrafter) NewSession() (draft.Session, error) { return idleSession{}, nil }

func (s *sharedDrafter) Propose(ctx context.Context, requests []draft.Request) error {
	for _, request := range requests {
		if err := s.catchUp(request.Position); err != nil {
			return err
		}
		request.Session = s.session
		if err := s.Drafter.Propose(ctx, []draft.Request{request}); err != nil {
			return err
		}
	}
	return nil
}

func (s *follower) catchUp(position int) error {
	if position == s.committed {
		return nil
	}
	states, err := s.text.states.Select(span(s.committed, position), s.layers)
	if err != nil {
		return err
	}
	tokens := s.text.tokens[s.committed:position]
	s.committed = position
	return s.session.Commit(tokens, states)
}

// span lists the numbers from start up to end.
func span(start, end int) []int {
	numbers := make([]int, 0, max(end-start, 0))
	for n := start; n < end; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// An idleSession is for a drafter that gets the text in another way.
type idleSession struct{}

func (idleSession) Commit([]int32, capture.States) error { return nil }
func (idleSession) Close()                               {}
