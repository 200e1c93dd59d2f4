package standalone

import (
	"context"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/lattice"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

// Every guess costs a pass, so a chain ends once its chance is below hopeless.
const hopeless = 0.3

// A job is one request's chain of guesses.
type job struct {
	draft.Request
	session   *session
	lattice   lattice.Lattice
	chance    float64         // of the whole chain
	tentative target.Sequence // takes the guesses; nil before the first
}

func (j *job) wantsMore() bool { return j.lattice.Depth() < j.Depth && j.chance >= hopeless }

// extend adds a position from the best tokens there.
func (j *job) extend(tokens []int32, logProbs []float32) {
	width := min(lattice.Width(j.Request), len(tokens))
	j.lattice.Push(j.Request, tokens[:width], logProbs[:width])
	j.chance *= j.lastGuess().Chance
}

func (j *job) lastGuess() lattice.Choice { return j.lattice.At(j.lattice.Depth() - 1)[0] }

func (d *Drafter) propose(ctx context.Context, requests []draft.Request) error {
	d.jobs = d.jobs[:0]
	for _, r := range requests {
		r.Depth = min(r.Depth, r.Guesses, block-1, d.info.Context-r.Position)
		if r.Depth > 0 && int(r.Anchor) < d.info.Vocabulary {
			d.addJob(r)
		}
	}
	err := d.runAnchors(ctx)
	for err == nil && slices.ContainsFunc(d.jobs, func(j job) bool { return j.wantsMore() }) {
		err = d.runGuesses(ctx)
	}
	for i := range d.jobs {
		j := &d.jobs[i]
		if j.tentative != nil {
			j.tentative.Close()
		}
		if err != nil {
			j.session.restart() // Its sequence may be in the middle of a pass.
		} else {
			j.lattice.GrowSpine(j.Request)
		}
	}
	return err
}

func (d *Drafter) addJob(r draft.Request) {
	d.jobs = slices.Grow(d.jobs, 1)[:len(d.jobs)+1]
	j := &d.jobs[len(d.jobs)-1]
	*j = job{Request: r, session: r.Session.(*session), lattice: j.lattice, chance: 1}
	j.lattice.Reset()
}

// runAnchors brings every job's sequence up to its anchor, which gives the first guess.
func (d *Drafter) runAnchors(ctx context.Context) error {
	for i := range d.jobs {
		if err := d.prefill(ctx, &d.jobs[i], d.info.MaxRows/len(d.jobs)-1); err != nil {
			return err
		}
	}
	d.reset()
	for i := range d.jobs {
		if j, s := &d.jobs[i], d.jobs[i].session; s.ran <= len(s.tokens) {
			s.tokens = append(s.tokens, j.Anchor)
			d.add(j, s.sequence, s.ran, s.tokens[s.ran:])
			s.tokens, s.ran, s.anchor = s.tokens[:j.Position], j.Position+1, j.Anchor
		}
	}
	best, err := d.rank(ctx, lattice.MaxWidth)
	if err != nil {
		return err
	}
	for i, j := range d.ranked {
		tokens, logProbs := best.Row(i, best.Width)
		s := j.session
		s.next, s.nextLogProbs = append(s.next[:0], tokens...), append(s.nextLogProbs[:0], logProbs...)
	}
	for i := range d.jobs {
		j := &d.jobs[i]
		j.extend(j.session.next, j.session.nextLogProbs)
	}
	return nil
}

// prefill runs a job's committed tokens until no more are left than can share a pass with the anchor.
func (d *Drafter) prefill(ctx context.Context, j *job, leave int) (err error) {
	s := j.session
	s.expect(j.Anchor)
	if s.sequence == nil {
		if s.sequence, err = d.model.NewSequence(); err != nil {
			return err
		}
	}
	for len(s.tokens)-s.ran > leave {
		chunk := s.tokens[s.ran:min(len(s.tokens), s.ran+d.info.MaxRows)]
		d.reset()
		d.batch.AddChain(s.sequence, s.ran, chunk)
		if _, err := d.run(ctx); err != nil {
			return err
		}
		s.ran += len(chunk)
	}
	return nil
}

// runGuesses runs the last guess of each job that wants another.
func (d *Drafter) runGuesses(ctx context.Context) (err error) {
	d.reset()
	width := 0
	for i := range d.jobs {
		j := &d.jobs[i]
		if !j.wantsMore() {
			continue
		}
		if j.tentative == nil {
			if j.tentative, err = exec.Tentative(j.session.sequence, j.session.ran); err != nil {
				return err
			}
		}
		d.add(j, j.tentative, j.Position+j.lattice.Depth(), []int32{j.lastGuess().Token})
		width = max(width, lattice.Width(j.Request))
	}
	best, err := d.rank(ctx, width)
	if err != nil {
		return err
	}
	for i, j := range d.ranked {
		j.extend(best.Row(i, width))
	}
	return nil
}

func (d *Drafter) reset() {
	d.batch.Reset()
	d.ranked = d.ranked[:0]
}

// add gives a job rows in the next pass, and asks for the logits of the last.
func (d *Drafter) add(j *job, sequence target.Sequence, position int, tokens []int32) {
	d.batch.AddChain(sequence, position, tokens)
	d.batch.Logits, d.ranked = append(d.batch.Logits, len(d.batch.Rows)-1), append(d.ranked, j)
}

// rank runs the pass, if it has rows, and finds the best tokens for each of its jobs.
func (d *Drafter) rank(ctx context.Context, width int) (sample.Ranking, error) {
	if len(d.ranked) == 0 {
		return sample.Ranking{}, nil
	}
	result, err := d.run(ctx)
	if err != nil {
		return sample.Ranking{}, err
	}
	return result.TopK(width, d.vocabulary)
}

// run makes the pass and commits all of its rows.
func (d *Drafter) run(ctx context.Context) (exec.Result, error) {
	result, err := d.executor.Start(ctx, d.batch)
	if err != nil {
		return nil, err
	}
	d.path = d.path[:0]
	for i, row := range d.batch.Rows {
		d.path = append(d.path, len(d.path))
		if i+1 == len(d.batch.Rows) || d.batch.Rows[i+1].Parent == target.NoParent {
			if err := row.Sequence.Commit(d.path); err != nil {
				return nil, err
			}
			d.path = d.path[:0]
		}
	}
	return result, result.Wait()
}
