package dflash

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/draft/internal/lattice"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

// scratch is the slices that calls reuse.
type scratch struct {
	jobs     []job
	sessions []*session      // the jobs'
	requests []draft.Request // the jobs', with their depths
	waiting  []*page
	ints     []int32
}

// A job is a request that needs a pass.
type job struct {
	draft.Request
	*proposal
	depth, width int         // of the logits to make
	rare         *rareTokens // nil unless it uses the shortlist
}

// A proposal is a session's last lattice. It answers a repeated request, as a sweep over settings makes.
// A drafter with heads has none, since its trees depend on their size.
type proposal struct {
	lattice.Lattice
	question
	columns int // choices for each position; 0 if there is no lattice
}

type question struct {
	position int
	anchor   int32
	noise    draft.Noise
}

func (d *Drafter) propose(requests []draft.Request) error {
	d.jobs, d.sessions = d.jobs[:0], d.sessions[:0]
	for i := range requests {
		if err := d.admit(requests, i); err != nil {
			return err
		}
	}
	if len(d.jobs) > 0 {
		if err := d.runJobs(); err != nil {
			return err
		}
	}
	for _, r := range requests {
		if d.depth(r) > 0 && !d.heads.sequential() {
			r.Session.(*session).last.Grow(r)
		}
	}
	return nil
}

// depth is how many positions a request needs logits for.
func (d *Drafter) depth(r draft.Request) int {
	if int(r.Anchor) >= d.config.Vocabulary {
		return 0 // the target's padding
	}
	return min(r.Depth, r.Guesses, d.config.guesses())
}

// admit checks a request, and makes it a job unless its session already has the answer.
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
	if err := check.Request(requests, i, s.length); err != nil || d.depth(r) < 1 {
		return err
	}
	j, asked := job{r, &s.last, d.depth(r), lattice.Width(r), nil}, question{r.Position, r.Anchor, r.Noise}
	if j.columns > 0 && j.question == asked {
		if j.depth <= j.Lattice.Depth() && j.width <= j.columns {
			return nil
		}
		j.depth, j.width = d.config.guesses(), lattice.MaxWidth // enough for any further repeat
	}
	j.Reset()
	j.question, j.columns, j.Blind = asked, 0, true
	place := len(d.jobs)
	if j.rare = d.shortlist.rareOf(s, r.Anchor); j.rare != nil {
		place = 0 // they go first, so that each kind's rows are adjacent
	}
	d.jobs, d.sessions = slices.Insert(d.jobs, place, j), slices.Insert(d.sessions, place, s)
	return nil
}

func (d *Drafter) runJobs() error {
	if err := d.prepareBlocks(); err != nil {
		return err
	}
	err := d.pass.Try(func() error {
		hidden, err := d.denoise()
		if err != nil {
			return err
		}
		switch {
		case d.pairer() != nil:
			return d.growPaired(hidden)
		case d.heads.selector != nil:
			return d.growSelected(hidden)
		case d.heads.sequential():
			return d.byHead(hidden, d.growTrees)
		}
		return d.byHead(hidden, d.choose)
	})
	for _, j := range d.jobs {
		if err == nil && !d.heads.sequential() {
			j.columns = j.width
		}
	}
	return err
}

// byHead calls f for the jobs that use the shortlist and then for the others, each with their hidden rows.
func (d *Drafter) byHead(hidden backend.Tensor, f func([]job, backend.Tensor) error) (err error) {
	jobs, rows := 0, 0
	for ; jobs < len(d.jobs) && d.jobs[jobs].rare != nil; jobs++ {
		rows += d.jobs[jobs].depth
	}
	if jobs > 0 {
		err = f(d.jobs[:jobs], hidden.Slice(0, rows))
	}
	if jobs < len(d.jobs) && err == nil {
		err = f(d.jobs[jobs:], hidden.Slice(rows, hidden.Rows-rows))
	}
	return err
}

// growTrees fills the trees of a drafter with heads, rescoring the children of each parent.
func (d *Drafter) growTrees(jobs []job, hidden backend.Tensor) error {
	err := d.walk(jobs, hidden, func(depth int, logits backend.Tensor) error {
		return cmp.Or(d.beam.Branch(&d.pass, depth, logits), d.beam.Narrow(&d.pass, depth))
	})
	if err != nil {
		return err
	}
	return d.beam.Finish(&d.pass)
}

// prepareBlocks brings the jobs' contexts up to date and describes their blocks.
func (d *Drafter) prepareBlocks() error {
	if err := d.catchUp(d.sessions...); err != nil {
		return err
	}
	for _, s := range d.sessions {
		if d.sinks(s) {
			if err := d.placeSink(s); err != nil {
				return err
			}
		}
	}
	d.rows.reset()
	for _, s := range d.sessions {
		if err := d.addBlock(s); err != nil {
			return err
		}
	}
	return nil
}

// denoise runs every job's block, always whole, and returns the normed rows that need logits, job by job.
func (d *Drafter) denoise() (backend.Tensor, error) {
	p, c, deepest := &d.pass, d.config, 0
	d.ints = d.ints[:0]
	for _, j := range d.jobs {
		d.ints, deepest = append(d.ints, j.Anchor), max(deepest, j.depth)
		for range c.Block - 1 {
			d.ints = append(d.ints, *c.Mask)
		}
	}
	for rows := d.rows.pad(); len(d.ints) < rows; {
		d.ints = append(d.ints, *c.Mask)
	}
	d.rows.prepare(p)
	x, err := d.vocabulary.Embed(p, p.Ints(d.ints))
	if err != nil {
		return x, err
	}
	d.model.spine.begin(p, d.ints, len(d.jobs), c.Block)
	d.model.denoise(p, x, &d.rows)

	d.ints = d.ints[:0]
	for i := range d.jobs {
		if d.heads.sequential() {
			d.jobs[i].depth = deepest // Heads take as many rows for each job.
		}
		for k := range d.jobs[i].depth {
			d.ints = append(d.ints, int32(i*c.Block+c.firstGuess()+k))
		}
	}
	rows := p.Ints(d.ints)
	d.model.spine.keep(p, rows)
	hidden := p.Pick(x, rows)
	p.Norm(hidden, hidden, d.model.norm)
	return hidden, nil
}

// choose gives each position its likeliest tokens, for jobs that all use the shortlist or all do not.
func (d *Drafter) choose(jobs []job, hidden backend.Tensor) error {
	best, err := d.best(jobs, hidden, widest(jobs))
	if err != nil {
		return err
	}
	row := 0
	for _, j := range jobs {
		for range j.depth {
			tokens, logProbs := best.Row(row, j.width)
			j.Push(j.Request, tokens, logProbs)
			row++
		}
	}
	return nil
}

func (d *Drafter) best(jobs []job, hidden backend.Tensor, width int) (sample.Ranking, error) {
	if jobs[0].rare != nil {
		return d.shortlist.best(&d.pass, d.vocabulary, jobs, hidden, width)
	}
	logits, err := d.vocabulary.Logits(&d.pass, hidden)
	if err != nil {
		return sample.Ranking{}, err
	}
	return d.vocabulary.best(&d.pass, logits, width)
}

func widest(jobs []job) int {
	width := 0
	for _, j := range jobs {
		width = max(width, j.width)
	}
	return width
}
