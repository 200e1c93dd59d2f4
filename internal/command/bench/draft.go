package bench

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/target"
)

// roundTokens is how many tokens a drafter takes in before it proposes, about what a round commits.
const roundTokens = 4

// draftTimer times a drafter's share of a round: taking in the committed tokens, and proposing.
func (b *bench) draftTimer() (timer, error) {
	session, err := b.newSession()
	position, taken := b.Context, roundTokens
	if b.Drafter.Info().ReadsTarget {
		taken = 0 // It has to stay level with the history, and keeps next to nothing of a token.
	}
	return func() (time.Duration, error) {
		tokens, states := b.randomTokens(position, taken)
		position += taken
		request := b.request(session, b.history, position, &draft.Tree{})
		return b.timed(func() error {
			if err := session.Commit(tokens, states); err != nil {
				return err
			}
			return b.Drafter.Propose(b.ctx, []draft.Request{request})
		})
	}, err
}

// newSession returns one that has seen the context.
func (b *bench) newSession() (draft.Session, error) {
	session, err := b.Drafter.NewSession()
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, session.Close)
	for position := 0; position < b.Context && err == nil; position += MaxRows {
		err = errors.Join(session.Commit(b.randomTokens(position, min(b.Context-position, MaxRows))), b.ctx.Err())
	}
	return session, err
}

func (b *bench) request(session draft.Session, sequence target.Sequence, position int, tree *draft.Tree) draft.Request {
	return draft.Request{
		Session: session, Sequence: sequence, Anchor: b.token(position), Position: position,
		Guesses: b.roundRows() - 1, Depth: b.Drafter.Info().Block - 1, Branch: b.Tree > 0, Tree: tree,
	}
}

// randomTokens makes up n tokens and the captures that the drafter wants of them.
func (b *bench) randomTokens(position, n int) ([]int32, capture.States) {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = b.token(position + i)
	}
	layers, hidden := b.Drafter.Info().Layers, b.model.Info().Hidden
	random := rand.New(rand.NewPCG(uint64(position), 0))
	values := make([]float32, n*len(layers)*hidden)
	for i := range values {
		values[i] = 2*random.Float32() - 1
	}
	states, _ := capture.New(layers, hidden, values) // the sizes agree
	return tokens, states
}
