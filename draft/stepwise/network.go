package stepwise

import (
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
)

const embeddingTap = check.EmbeddingTap

// A body is the arithmetic that is particular to one kind of drafter.
type body interface {
	// fuse turns the target's states, side by side, into the drafter's. It may overwrite them.
	fuse(p *layers.Pass, taps backend.Tensor) backend.Tensor
	// step takes states and the embeddings of the tokens after them to the end of the last block. It may overwrite both.
	step(p *layers.Pass, l *level, state, embedded backend.Tensor) backend.Tensor
}

// A network is a body with what all kinds have.
type network struct {
	body
	taps     []int
	captured []int // the taps that are layers of the target, each once
	blocks   []block
	norm     backend.Norm
	// The next step takes the last block's result as it is, unless feedsNormed. The head takes it normed, unless rawHead.
	feedsNormed, rawHead bool
}

// A block is attention and then a feed-forward layer. Its body makes attention's input.
type block struct {
	attention       *layers.Attention
	feedForwardNorm backend.Norm
	feedForward     layers.Layer
	afterAttention  backend.Norm // only in a layer of Gemma's kind
}

// sandwiched is a feed-forward layer that brings its own norms.
type sandwiched struct{ layers.Sandwich }

func (s *sandwiched) Forward(p *layers.Pass, x backend.Tensor, _ backend.Norm) {
	s.Sandwich.Forward(p, x)
}

// finish fills state from the last block's result, and returns the head's input.
func (n *network) finish(p *layers.Pass, state, x backend.Tensor) backend.Tensor {
	if n.feedsNormed {
		p.Norm(state, x, n.norm)
		return state
	}
	p.Copy(state, x)
	if !n.rawHead {
		p.Norm(x, x, n.norm)
	}
	return x
}

func (n *network) setTaps(taps []int) { n.taps, n.captured = taps, check.Captured(taps) }

// A join norms an embedding and a state, and puts them side by side in that order.
type join struct{ embeddingNorm, stateNorm backend.Norm }

func (j join) apply(p *layers.Pass, state, embedded backend.Tensor) backend.Tensor {
	both := p.New(state.Rows, 2*state.Cols)
	p.Norm(both.Columns(0, state.Cols), embedded, j.embeddingNorm)
	p.Norm(both.Columns(state.Cols, state.Cols), state, j.stateNorm)
	return both
}
