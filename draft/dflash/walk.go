package dflash

import (
	"github.com/specdec/specdec/draft/internal/beam"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
)

// shortSpan is how many rows of a block go through the head together, when its tree is likely to end early.
const shortSpan = 6

// walk grows the jobs' trees a level at a time, biasing the logits after each node. The jobs all use the shortlist or
// all do not, and have as many hidden rows each. From each level's logits, branch must pick the next one's nodes.
func (d *Drafter) walk(jobs []job, hidden backend.Tensor, branch func(depth int, logits backend.Tensor) error) (err error) {
	p := &d.pass
	d.startWalk(jobs)
	var rows, logits backend.Tensor
	for depth := 0; depth < len(d.beam.Levels); depth++ { // branch may drop the later levels.
		if depth%d.beam.Span == 0 {
			if rows, logits, err = d.span(jobs, hidden, depth); err != nil {
				return err
			}
		}
		level, mark := &d.beam.Levels[depth], p.Mark()
		biased := p.Pick(logits, level.Places)
		if err := d.applyHeads(jobs, biased, p.Pick(rows, level.Places), level, depth); err != nil {
			return err
		}
		if err := branch(depth, biased); err != nil {
			return err
		}
		p.Release(mark)
	}
	return nil
}

func (d *Drafter) startWalk(jobs []job) {
	p, b := &d.pass, &d.beam
	b.Tables, b.Span = d.vocabulary.Tables, jobs[0].depth
	if jobs[0].rare != nil {
		b.Tables = d.shortlist.name(p, jobs)
	}
	if jobs[0].LeastChance > 0 && !beam.Queued(p.Backend) {
		b.Span = min(b.Span, shortSpan)
	}
	d.requests = d.requests[:0]
	for i, j := range jobs {
		j.Depth, jobs[i].depth = d.depth(j.Request), b.Span // From here on, logits are made a span at a time.
		d.requests = append(d.requests, j.Request)
	}
	b.Plan(d.requests)
	b.Start(p)
}

// span returns each job's hidden rows from some depth on, as many as the beam's Span, and their logits.
func (d *Drafter) span(jobs []job, hidden backend.Tensor, first int) (rows, logits backend.Tensor, err error) {
	p, deepest := &d.pass, hidden.Rows/len(jobs)
	if rows = hidden; d.beam.Span < deepest {
		d.ints = d.ints[:0]
		for i := range jobs {
			for k := range d.beam.Span {
				d.ints = append(d.ints, int32(i*deepest+min(first+k, deepest-1)))
			}
		}
		rows = p.Pick(hidden, p.Ints(d.ints))
	}
	if jobs[0].rare != nil {
		logits, err = d.shortlist.logits(p, jobs, rows, rareSlots)
	} else {
		logits, err = d.vocabulary.Logits(p, rows)
	}
	return rows, logits, err
}

func (d *Drafter) applyHeads(jobs []job, logits, hidden backend.Tensor, level *beam.Level, depth int) (err error) {
	p, h := &d.pass, d.heads
	var latent, embedded backend.Tensor
	if h.bias != nil {
		if latent, embedded, err = h.bias.latent(p, hidden, level, depth); err != nil {
			return err
		}
	}
	if h.confidence != nil {
		h.confidence.fill(p, level.Confidence, hidden, embedded)
	}
	switch {
	case !latent.Exists():
	case jobs[0].rare != nil:
		return d.shortlist.addBias(p, jobs, logits, latent, level)
	default:
		layers.Linear{Weights: h.bias.matrix()}.AddTo(p, logits, latent)
	}
	return nil
}
