package exec

import (
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

// A chooser makes draws on a device.
//
// A row that is no guess gets its mask at once, so its token is final and the next pass can run it. A guess's mask
// would be wasted unless the guess is accepted, so its token is chosen without one, and again if that will not do.
type chooser struct {
	backend.Chooser
	memory backend.Memory

	// Unlike the model's scratch memory, these are left alone by the passes of the model's other users.
	records, edited ownTensor

	draws   []sample.Draw
	edits   []backend.RowEdits
	guessed []sample.Edit
	path    []int32
}

// choices are a pass's draws as a device makes them.
type choices struct {
	record
	arrival backend.Arrival // nil once the words have arrived
	words   []int32
	errs    []error // of each draw's Filter
}

func (c *choices) of(index int) []int32 { return c.words[index*c.record.words():][:c.record.words()] }

// start queues all draws and the fetch of their records. A draw that needs the host is made greedily, and ignored.
// The Batch is needed only if it has guesses.
func (c *chooser) start(out *choices, logits backend.Tensor, d *draws, b *Batch) (err error) {
	out.record, out.words = record{}, out.words[:0]
	out.errs, c.edits, c.guessed = slices.Grow(out.errs[:0], len(d.all))[:len(d.all)], c.edits[:0], c.guessed[:0]
	if slices.ContainsFunc(d.all, Draw.needsText) {
		if err := c.Flush(); err != nil { // The pass runs while the host finds masks.
			return err
		}
	}
	for i, draw := range d.all {
		var edits backend.RowEdits
		if edits, out.errs[i] = editsOf(draw, !d.guessed[i]); d.guessed[i] && draw.Penalties != nil && draw.Pipelinable() {
			edits.Own = c.guessedEdits(draw.Penalties, b, b.Logits[i])
		}
		c.edits = append(c.edits, edits)
		if draw.Scored && draw.Pipelinable() {
			out.ranks = min(max(out.ranks, draw.Alternatives, 1), logits.Cols)
		}
	}
	out.arrival, err = c.queue(out.record, logits, d, 0)
	return err
}

// again makes one draw with its mask, once its Penalties and its Filter know the text up to its row.
func (c *chooser) again(out *choices, logits backend.Tensor, d *draws, index int) error {
	edits, err := editsOf(d.all[index], true)
	if err != nil {
		return err
	}
	c.edits = append(c.edits[:0], edits)
	arrival, err := c.queue(out.record, logits.Slice(index, 1), d, index)
	if err == nil {
		_, err = arrival(out.of(index)[:0])
	}
	return err
}

func editsOf(draw Draw, masked bool) (edits backend.RowEdits, err error) {
	if !draw.Pipelinable() {
		return edits, nil
	}
	if draw.Penalties != nil {
		edits.Shared = draw.Penalties.Edits()
	}
	if masked && draw.Filter != nil {
		edits.Mask, err = draw.Filter.Mask()
		edits.Masked = err == nil
	}
	return edits, err
}

func (c *chooser) guessedEdits(p *sample.Penalties, b *Batch, row int) []sample.Edit {
	for c.path = c.path[:0]; b.Rows[row].Guess; row = b.Rows[row].Parent {
		c.path = append(c.path, b.Rows[row].Token)
	}
	first := len(c.guessed)
	c.guessed = p.AppendGuessed(c.guessed, c.path)
	return c.guessed[first:]
}

// queue makes a draw for each of the edits, from the first on.
func (c *chooser) queue(layout record, logits backend.Tensor, d *draws, first int) (backend.Arrival, error) {
	records, err := c.records.resize(c.memory, len(c.edits), layout.words())
	if err != nil {
		return nil, err
	}
	c.draws = c.draws[:0]
	scoredFrom, scoredTo := len(c.edits), 0
	for i, draw := range d.all[first:][:len(c.edits)] {
		if !draw.Pipelinable() {
			draw = Draw{}
		}
		if draw.Scored {
			scoredFrom, scoredTo = min(scoredFrom, i), i+1
		}
		c.draws = append(c.draws, draw.Draw(d.positions[first+i], logits.Cols))
	}
	edited := logits
	if slices.ContainsFunc(c.edits, func(e backend.RowEdits) bool { return e.Masked || len(e.Shared)+len(e.Own) > 0 }) {
		if edited, err = c.edited.resize(c.memory, len(c.edits), logits.Cols); err != nil {
			return nil, err
		}
		c.Edit(edited, logits, c.edits)
	}
	if len(c.draws) > 0 {
		c.Choose(records.Columns(0, 1), edited, c.draws)
	}
	if scored := scoredTo - scoredFrom; scored > 0 {
		c.Weigh(layout.weigh(records.Slice(scoredFrom, scored), logits.Slice(scoredFrom, scored)))
	}
	return c.Fetch(records)
}

// tokens is the column of the latest choices.
func (c *chooser) tokens(of *choices, rows int) backend.Tensor {
	return backend.Dense(c.records.buffer, rows, of.record.words()).Columns(0, 1)
}

func (c *chooser) close() {
	c.records.free()
	c.edited.free()
}
