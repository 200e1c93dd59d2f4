package beam

import (
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
)

// Queued reports whether a device runs levels without the host, which would have to wait to read any result.
func Queued(device backend.Backend) bool {
	_, queued := device.(backend.Brancher)
	return queued
}

// Narrow follows Branch. It takes from the next level the nodes that are out of their trees already, or less likely
// than their requests' LeastChance, and drops that level and the rest if none is left. It does nothing on a Queued device.
func (b *Beam) Narrow(p *layers.Pass, l int) error {
	next := l + 1
	if Queued(p.Backend) || next == len(b.Levels) {
		return nil
	}
	results, err := p.ReadInts(b.results)
	if err != nil {
		return err
	}
	b.needed = b.needed[:0]
	for i, r := range b.requests {
		b.trial.Nodes, r.Tree = b.trial.Nodes[:0], &b.trial
		b.needed = append(b.needed, b.grow(results, i, r, next))
	}
	b.reshape(p, next, func(request, _ int) int { return b.needed[request] })
	if b.Levels[next].Rows == 0 {
		b.Levels = b.Levels[:next]
		return nil
	}
	if next+1 < len(b.Levels) {
		b.reshape(p, next+1, b.lanes)
	}
	return b.pick(p, next)
}

// reshape gives a level that has not run as many rows as before, or fewer.
func (b *Beam) reshape(p *layers.Pass, l int, lanes func(request, level int) int) {
	b.shape(l, lanes)
	v := &b.Levels[l]
	for _, t := range [...]*backend.Tensor{&v.Tokens, &v.Parents, &v.Places, &v.Confidence, &v.scores, &v.picks, &v.ids, &v.logProbs} {
		*t = t.Slice(0, v.Rows)
	}
	b.words = b.words[:0]
	b.describe(l)
	p.WriteInts(v.Places, b.words[:v.Rows])
	p.WriteInts(v.trees, b.words[v.Rows:])
}
