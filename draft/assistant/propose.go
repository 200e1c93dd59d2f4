package assistant

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/target"
)

// scratch is what calls reuse.
type scratch struct {
	requests  []draft.Request // those that need a pass, with the depths that they get
	histories []backend.Span  // of each
	alone     [1]int          // the parents of a span of one row

	spans     []backend.Span
	positions []target.Row
	rope      layers.RememberedRope
	rotary    target.Input
}

func (d *Drafter) propose(requests []draft.Request) error {
	d.requests, d.histories = d.requests[:0], d.histories[:0]
	for i := range requests {
		if err := d.admit(requests, i); err != nil {
			return err
		}
	}
	if len(d.requests) == 0 {
		return nil
	}
	d.beam.Plan(d.requests)
	if err := d.pass.Try(d.grow); err != nil {
		return err
	}
	return d.beam.Finish(&d.pass)
}

func (d *Drafter) admit(requests []draft.Request, i int) error {
	r := requests[i]
	s, ok := r.Session.(*session)
	switch {
	case !ok || s.drafter != d:
		return check.ErrForeign
	case s.closed || d.closed:
		return check.ErrClosed
	case r.Anchor < 0 || int(r.Anchor) >= d.target.Vocabulary:
		return fmt.Errorf("anchor %d is outside the vocabulary of %d", r.Anchor, d.target.Vocabulary)
	}
	if err := check.Request(requests, i, s.length); err != nil {
		return err
	}
	histories := slices.Grow(d.histories, 1)[:len(d.histories)+1] // keeps the old span's slices
	history := &histories[len(d.histories)]
	if !d.parts.Describe(history, r.Sequence) {
		return errors.New("it attends to the target's own keys and values, so a request must have the target's Sequence")
	}
	// A sequence that was reset has yet to run its tokens again.
	if r.Depth = min(r.Depth, r.Guesses, d.block-1, cmp.Or(r.Levels, r.Depth)); r.Depth > 0 && s.state != nil && history.Length == s.length {
		d.alone[0] = -1
		history.Length, history.Parents, history.Certain = s.length-1, d.alone[:], 1
		d.requests, d.histories = append(d.requests, r), histories
	}
	return nil
}

// grow queues every level of the requests' trees.
func (d *Drafter) grow() error {
	p, hidden := &d.pass, d.target.Hidden
	d.beam.Start(p)
	states := p.New(len(d.requests), hidden)
	for i, r := range d.requests {
		p.Copy(states.Slice(i, 1), r.Session.(*session).last())
	}
	p.Norm(states, states, d.parts.Norm)
	for depth, level := range d.beam.Levels {
		d.begin(depth)
		next := p.New(level.Rows, hidden)
		mark, both := p.Mark(), p.New(level.Rows, 2*hidden)
		p.Embed(both.Columns(0, hidden), d.parts.Embedding, level.Tokens)
		p.Scale(both.Columns(0, hidden), d.target.EmbeddingScale)
		if depth == 0 {
			p.Copy(both.Columns(hidden, hidden), states)
		} else {
			p.Gather(both.Columns(hidden, hidden), states, level.Parents)
		}
		y := d.step(p, both)
		if depth+1 < len(d.beam.Levels) {
			p.Linear(backend.Linear{Out: next, In: y, Weights: d.post.Weights})
		}
		logits, err := d.beam.Tables.Logits(p, y)
		if err = cmp.Or(err, d.beam.Branch(p, depth, logits)); err != nil {
			return err
		}
		p.Release(mark)
		states = next
	}
	return nil
}

// begin gives each row of a level a span of its own, since rows do not see each other. Levels of one shape share them.
func (d *Drafter) begin(depth int) {
	runs := d.beam.Levels[depth].Runs
	if depth > 0 && slices.Equal(runs, d.beam.Levels[depth-1].Runs) {
		return
	}
	d.spans, d.positions = d.spans[:0], d.positions[:0]
	for i, run := range runs {
		for span := d.histories[i]; len(d.spans) < run.First+run.Rows; {
			span.First = len(d.spans)
			d.spans, d.positions = append(d.spans, span), append(d.positions, target.Row{Position: d.requests[i].Position})
		}
	}
	_ = d.rope.Prepare(target.InputContext{Rows: d.positions}, &d.rotary) // Only a static shape can be too small.
	d.pass.Rotary = d.pass.Floats(d.rotary.Floats, d.rotary.Shape[1])
	d.pass.Begin(d.spans)
}
