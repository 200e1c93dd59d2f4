package dflash

import (
	"math"

	"github.com/specdec/specdec/draft/internal/lattice"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
)

// heads are the small parts that let a guess depend on the one before it. Each may be nil.
type heads struct {
	markov     *markov
	confidence *confidence
	selector   *selector
}

func loadHeads(w load.Scope, c *config, draftTokens int) heads {
	if w.In("logit_head").Has("markov_head.markov_w1.weight") { // as early versions of SpecForge saved them
		w = w.In("logit_head")
	}
	return heads{
		markov:     loadMarkov(w.In("markov_head"), c, draftTokens),
		confidence: loadConfidence(w.In("confidence_head"), c),
		selector:   loadSelector(w.In("candidate_selector"), c),
	}
}

func (h heads) sequential() bool { return h != heads{} }

// walk is choose for a drafter with heads: position by position, all jobs together.
func (d *Drafter) walk(hidden backend.Tensor) error {
	logits, err := d.vocabulary.logits(&d.pass, hidden)
	if err != nil {
		return err
	}
	for depth := range d.jobs[0].depth {
		mark := d.pass.Mark()
		if err := d.step(depth, atDepth(hidden, depth, len(d.jobs)), atDepth(logits, depth, len(d.jobs))); err != nil {
			return err
		}
		d.pass.Release(mark)
	}
	return nil
}

// atDepth views one row of each job.
func atDepth(t backend.Tensor, depth, jobs int) backend.Tensor {
	t.Offset += depth * t.Stride
	t.Rows, t.Stride = jobs, t.Rows/jobs*t.Stride
	return t
}

func (d *Drafter) step(depth int, hidden, logits backend.Tensor) (err error) {
	p, h, width := &d.pass, d.heads, widest(d.jobs)
	previous := p.Ints(d.previous(depth))
	var embedded backend.Tensor
	if h.markov != nil {
		embedded = p.LookUp(h.markov.w1, previous)
		if err := h.markov.addBias(p, logits, hidden, embedded, depth); err != nil {
			return err
		}
	}
	if h.selector != nil {
		width = h.selector.width
	}
	best, err := d.vocabulary.best(p, logits, width)
	if err == nil && h.selector != nil {
		err = h.selector.rescore(p, best, hidden, previous)
	}
	if err != nil {
		return err
	}
	for i, j := range d.jobs {
		if h.selector == nil {
			width = j.width
		}
		tokens, logProbs := best.Row(i, width)
		j.Push(j.Request, tokens, logProbs)
	}
	return d.applyConfidence(depth, hidden, embedded)
}

// previous lists each job's token before some depth.
func (d *Drafter) previous(depth int) []int32 {
	d.ints = d.ints[:0]
	for _, j := range d.jobs {
		if depth == 0 {
			d.ints = append(d.ints, j.Anchor)
		} else {
			d.ints = append(d.ints, j.At(depth - 1)[0].Token)
		}
	}
	return d.ints
}

// applyConfidence lets the head set the best choice's chance. It knows nothing of noise, so only greedy jobs ask it.
func (d *Drafter) applyConfidence(depth int, hidden, embedded backend.Tensor) error {
	if d.heads.confidence == nil {
		return nil
	}
	logits, err := d.heads.confidence.logits(&d.pass, hidden, embedded)
	for i, logit := range logits {
		if j := d.jobs[i]; j.Noise.Temperature <= 0 && !math.IsNaN(float64(logit)) {
			setBest(j.At(depth), sigmoid(logit))
		}
	}
	return err
}

// setBest gives the first choice a chance, and the others their shares of the rest.
func setBest(choices []lattice.Choice, chance float64) {
	scale := (1 - chance) / max(1-choices[0].Chance, 1e-6)
	for i := range choices {
		choices[i].Chance = min(choices[i].Chance*scale, chance)
	}
	choices[0].Chance = chance
}

func sigmoid(x float32) float64 { return 1 / (1 + math.Exp(-float64(x))) }

func concatenate(p *layers.Pass, parts ...backend.Tensor) backend.Tensor {
	cols := 0
	for _, part := range parts {
		cols += part.Cols
	}
	out, at := p.New(parts[0].Rows, cols), 0
	for _, part := range parts {
		p.Copy(out.Columns(at, part.Cols), part)
		at += part.Cols
	}
	return out
}
