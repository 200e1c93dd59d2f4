package bench

import (
	"math/rand/v2"
	"time"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
)

// roundTokens is how many tokens a drafter takes in before it proposes, about what a round commits.
const roundTokens = 4

// draftTimer times a drafter's share of a round: taking in the committed tokens, and proposing a whole block.
func (b *bench) draftTimer() (timer, error) {
	session, err := b.Drafter.NewSession()
	if err != nil {
		return nil, err
	}
	b.cleanups = append(b.cleanups, session.Close)
	info, position := b.Drafter.Info(), 0
	for position < b.Context {
		n := min(b.Context-position, MaxRows)
		if err := session.Commit(b.randomTokens(position, n)); err != nil {
			return nil, err
		}
		if position += n; b.ctx.Err() != nil {
			return nil, b.ctx.Err()
		}
	}
	return func() (time.Duration, error) {
		tokens, states := b.randomTokens(position, roundTokens)
		position += roundTokens
		request := draft.Request{
			Session: session, Anchor: b.token(position), Position: position,
			Guesses: info.Block - 1, Depth: info.Block - 1, Tree: &draft.Tree{},
		}
		return b.timed(func() error {
			if err := session.Commit(tokens, states); err != nil {
				return err
			}
			return b.Drafter.Propose(b.ctx, []draft.Request{request})
		})
	}, nil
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
