package dflash

import (
	"github.com/specdec/specdec/draft/internal/lattice"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/sample"
)

// keptChildren is the most children that growPaired gives a node.
const keptChildren = 12

// pairer is nil unless the config keeps the bias to a few candidates, the device can pair them, and they are numbered
// as the target's tokens.
func (d *Drafter) pairer() backend.Pairer {
	if pairer, ok := d.pass.Backend.(backend.Pairer); ok && d.config.Candidates > 0 && d.vocabulary.Tokens == nil {
		return pairer
	}
	return nil
}

// growPaired has the device apply a vanilla bias to every pair of candidates in adjacent rows, all at once.
// That takes one kernel, where a walk takes several for each level.
func (d *Drafter) growPaired(hidden backend.Tensor) error {
	depth, width := hidden.Rows/len(d.jobs), min(d.config.Candidates, d.vocabulary.Size)
	keep := min(widest(d.jobs), keptChildren, width)
	ids, children, err := d.pair(hidden, width, keep)
	if err != nil {
		return err
	}
	s := &d.selection
	for i, j := range d.jobs {
		j.Depth, s.choices = d.depth(j.Request), s.choices[:0]
		s.grower.Grow(j.Request, func(parent lattice.Choice, _, level int) []lattice.Choice {
			first, row := len(s.choices), (i*depth+level)*width
			for _, word := range children[(row+parent.Next)*keep:][:keep] {
				place, chance := backend.ChildOf(word)
				s.choices = append(s.choices, lattice.Choice{Token: ids[row+place], Chance: float64(chance), Next: place})
			}
			return s.choices[first:]
		})
	}
	return nil
}

// pair returns each row's candidates, and some children for each, as backend.Pairs lays them out.
func (d *Drafter) pair(hidden backend.Tensor, width, keep int) (ids, children []int32, err error) {
	p, bias := &d.pass, d.heads.bias.(*markov)
	rows, jobs, n := hidden.Rows, len(d.jobs), hidden.Rows*width
	d.ints = d.ints[:0]
	for _, j := range d.jobs {
		d.ints = append(d.ints, j.Anchor)
	}
	for _, j := range d.jobs {
		for level := range rows / jobs {
			key := sample.PositionKey(j.Noise.Seed, j.Position+level+1)
			d.ints = backend.AppendNoise(d.ints, float32(min(j.Noise.Temperature, lattice.Hottest)), key)
		}
	}
	given, results := p.Ints(d.ints), p.New(n+n*keep, 1)
	logits, err := d.vocabulary.Logits(p, hidden)
	if err != nil {
		return nil, nil, err
	}
	tokens := results.Slice(0, n)
	op := backend.Pairs{
		IDs: tokens.Reshape(width), LogProbs: p.New(rows, width), Depth: rows / jobs,
		Noise: given.Slice(jobs, given.Rows-jobs), Children: results.Slice(n, n*keep).Reshape(keep),
	}
	p.TopK(backend.TopK{IDs: op.IDs, LogProbs: op.LogProbs, Logits: logits, Scale: 1})
	op.Successors, op.Predecessors = p.LookUp(bias.w2, tokens), p.New(n+jobs, bias.size)
	p.Embed(op.Predecessors.Slice(0, n), bias.w1, tokens)
	p.Embed(op.Predecessors.Slice(n, jobs), bias.w1, given.Slice(0, jobs))
	d.pairer().Pairs(op)
	words, err := p.ReadInts(results)
	if err != nil {
		return nil, nil, err
	}
	return words[:n], words[n:], nil
}
