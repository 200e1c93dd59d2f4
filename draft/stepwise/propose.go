package stepwise

import (
	"cmp"
	"fmt"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/internal/backend"
)

// scratch is the slices that calls reuse.
type scratch struct {
	requests []draft.Request // those that need a pass, with the depths that they get
	sessions []*session      // of each
	pieces   []piece
	ints     []int32
}

func (d *Drafter) propose(requests []draft.Request) error {
	d.requests, d.sessions = d.requests[:0], d.sessions[:0]
	for i, r := range requests {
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
		// Before the first position there is no state to go on from.
		if r.Depth = min(r.Depth, r.Guesses, d.block-1, cmp.Or(r.Levels, r.Depth)); r.Depth > 0 && s.length > 0 {
			d.requests, d.sessions = append(d.requests, r), append(d.sessions, s)
		}
	}
	if len(d.requests) == 0 {
		return nil
	}
	if err := d.grow(func(depth int, logits backend.Tensor) error { return d.beam.Branch(&d.pass, depth, logits) }); err != nil {
		return err
	}
	return d.beam.Finish(&d.pass)
}

// grow queues every level of the requests' trees. From each level's logits, branch must pick the next one's nodes.
func (d *Drafter) grow(branch func(depth int, logits backend.Tensor) error) error {
	d.beam.Plan(d.requests)
	for i, s := range d.sessions {
		slots := 0
		for depth, level := range d.beam.Levels {
			slots = max(slots, depth*level.Runs[i].Rows)
		}
		if err := s.catchUp(fewRows); err != nil {
			return err
		}
		if err := s.reserve(s.length + 1 + slots); err != nil {
			return err
		}
	}
	return d.pass.Try(func() error {
		p := &d.pass
		d.start()
		var before nodes
		for depth, level := range d.beam.Levels {
			now := nodes{p.New(level.Rows, d.pages.hidden), p.New(level.Rows, depth+1)}
			mark := p.Mark()
			logits, err := d.runLevel(depth, now, before)
			if err == nil {
				err = branch(depth, logits)
			}
			if err != nil {
				return err
			}
			p.Release(mark)
			before, d.level.first = now, d.level.first+level.Rows
		}
		return nil
	})
}

// start makes the tensors that last for all levels.
func (d *Drafter) start() {
	d.beam.Start(&d.pass)
	l, rows := &d.level, 0
	for _, level := range d.beam.Levels {
		rows += level.Rows
	}
	l.kept, l.first = l.kept[:0], 0
	for _, b := range d.blocks {
		cols, _ := b.attention.QKV.Weights.Shape()
		l.kept = append(l.kept, d.pass.New(rows, cols))
	}
}

// nodes is what a level leaves for the next: each row's state, and its path from the anchor as rows of level.kept.
type nodes struct{ states, paths backend.Tensor }

func (d *Drafter) runLevel(depth int, now, before nodes) (logits backend.Tensor, err error) {
	var x backend.Tensor
	if depth == 0 {
		x, err = d.runAnchors(now)
	} else {
		x, err = d.runNodes(depth, now, before)
	}
	if err != nil {
		return logits, err
	}
	return d.tables.Logits(&d.pass, d.finish(&d.pass, now.states, x))
}

// runAnchors runs each session from its first slot without keys and values to its anchor.
func (d *Drafter) runAnchors(now nodes) (backend.Tensor, error) {
	p, l := &d.pass, &d.level
	l.reset(0)
	d.pieces = d.pieces[:0]
	for i, s := range d.sessions {
		s.page(s.length).tokens[s.length%pageSlots] = d.requests[i].Anchor
		d.addSlots(s, s.length+1)
	}
	d.ints = d.ints[:0]
	for _, span := range l.spans {
		d.ints = append(d.ints, int32(span.First+len(span.Parents)-1))
	}
	l.wanted = p.Ints(d.ints)
	p.WriteInts(now.paths, d.count(0, len(l.spans)))
	return d.runSlots()
}

// count fills the scratch integers with n numbers from first on.
func (d *Drafter) count(first, n int) []int32 {
	d.ints = d.ints[:0]
	for i := range n {
		d.ints = append(d.ints, int32(first+i))
	}
	return d.ints
}

func (d *Drafter) runNodes(depth int, now, before nodes) (backend.Tensor, error) {
	p, l, level := &d.pass, &d.level, &d.beam.Levels[depth]
	l.reset(depth)
	// One upload has the new rows' places in kept, their places in attention, and the place in paths of each row there.
	rows, length := level.Rows, depth+1
	ints := append(d.count(l.first, rows), make([]int32, rows)...)
	for i, run := range level.Runs {
		if run.Rows == 0 {
			continue
		}
		l.add(d.sessions[i], d.sessions[i].length, run.Rows, depth)
		ints = append(ints, int32(run.First*length))
		for row := run.First; row < run.First+run.Rows; row++ {
			for step := 1; step < length; step++ {
				ints = append(ints, int32(row*length+step))
			}
			ints[rows+row] = int32(len(ints) - 2*rows - 1)
		}
	}
	d.ints = ints
	given := p.Ints(ints)
	l.begin(p)

	p.Gather(now.paths.Columns(0, depth), before.paths, level.Parents)
	p.Copy(now.paths.Columns(depth, 1), given.Slice(0, rows))
	steps := backend.Tensor{Buffer: now.paths.Buffer, Offset: now.paths.Offset, Rows: rows * length, Cols: 1, Stride: 1}
	l.wanted, l.sources = given.Slice(rows, rows), p.Pick(steps, given.Slice(2*rows, len(l.positions)))
	embedded, err := d.tables.Embed(p, level.Tokens)
	if err != nil {
		return embedded, err
	}
	return d.step(p, l, p.Pick(before.states, level.Parents), embedded), nil
}
