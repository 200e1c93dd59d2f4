package nn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/target"
)

// Parts are what the rest of this module may use of a built-in model, beyond target.Target.
type Parts struct {
	Device          backend.Backend
	Embedding, Head backend.Matrix
	Norm            backend.Norm // before the head
	Exact           bool         // all in float32
	WeightBytes     int          // read by a pass, counting every expert
	IdleBytes       int          // of those, the experts that one row does not choose
	Rewinds         bool         // a sequence can fork at any earlier position

	model *Model
}

// embedsModel is a family's model, and also any type of a caller's that embeds one.
type embedsModel interface {
	target.Target
	model() *Model
}

func (m *Model) model() *Model { return m }

// Register records a family's public type as the built-in model itself, and returns it.
func Register[M embedsModel](family M) M {
	family.model().family = family
	return family
}

// PartsOf returns the parts of a built-in model. It returns false for any other target, and for a built-in model
// that a caller has wrapped, since going to the parts would pass over the wrapper's methods.
func PartsOf(t target.Target) (Parts, bool) {
	embedding, ok := t.(embedsModel)
	if !ok {
		return Parts{}, false
	}
	m := embedding.model()
	if m == nil || t != m.family && t != target.Target(m) {
		return Parts{}, false
	}
	parts := Parts{
		Device: m.loader.Device, Embedding: m.embedding, Head: m.head.Weights, Norm: m.stack.Norm, model: m,
		Exact: m.loader.Exact(), WeightBytes: m.loader.Bytes(), IdleBytes: m.loader.IdleBytes(), Rewinds: m.caches.Rewinds(),
	}
	if parts.Embedding != parts.Head {
		parts.WeightBytes -= parts.Embedding.Bytes()
	}
	return parts, true
}

// A Feed replaces what a pass's rows would take from their tokens. The zero Feed replaces nothing.
type Feed struct {
	// Tokens is a column with each row's token, which the host need not know yet. SetToken then records it.
	Tokens backend.Tensor
	// Hidden has one layer's state for each row, which enters the first block in place of the token's embedding.
	Hidden capture.States
}

// Queue starts a pass, and leaves its logits and captures on the device. They last until the model's next pass.
func (p Parts) Queue(ctx context.Context, pass target.Pass, feed Feed) (logits, taps backend.Tensor, err error) {
	if err := p.checkHidden(feed.Hidden, len(pass.Rows)); err != nil {
		return logits, taps, err
	}
	return p.model.queue(ctx, pass, feed)
}

func (p Parts) checkHidden(states capture.States, rows int) error {
	switch hidden := p.model.info.Hidden; {
	case states.Len() == 0:
		return nil
	case states.Len() != rows || len(states.Layers()) != 1 || states.Hidden() != hidden:
		return fmt.Errorf("%d rows need one state each of size %d, but came with %d of size %d for layers %v",
			rows, hidden, states.Len(), states.Hidden(), states.Layers())
	case !p.Rewinds:
		return errors.New("only a model whose states all grow takes hidden states, since a reset runs tokens again")
	}
	return nil
}

// States lists the model's states, in the order of a span's.
func (p Parts) States() []backend.StateSpec { return p.model.loader.Specs() }

// Describe gives a span the committed length and the states of one of the model's sequences, so that a drafter can read
// them. It reports false for any other sequence.
func (p Parts) Describe(span *backend.Span, s target.Sequence) bool {
	own, ok := s.(*sequence)
	if ok = ok && own.model == p.model.Inner; ok {
		own.model.describe(span, own.cache)
	}
	return ok
}

// SetToken records the token of a sequence's one uncommitted row, which ran before the host knew it.
func SetToken(s target.Sequence, token int32) {
	own := s.(*sequence)
	own.model.caches.SetToken(own.cache, token)
}

// AddEndToken makes one more token end the answers of a built-in model.
func AddEndToken(t target.Target, token int32) {
	if info := &t.(embedsModel).model().info; !slices.Contains(info.EndTokens, token) {
		info.EndTokens = append(slices.Clip(info.EndTokens), token)
	}
}
