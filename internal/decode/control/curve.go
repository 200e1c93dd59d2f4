package control

import (
	"math"
	"slices"
)

// A curve estimates a cost by size from a few noisy measurements. Where it has none it errs on the cheap side,
// so that a promising size gets tried.
type curve struct {
	points []point // by size
}

type point struct {
	size  int
	cost  float64
	count int // of measurements
	round int // of the latest
}

func (p *point) stale(round int) bool { return round-p.round >= probeEvery }

// surprise is a measurement over the cost, within bounds that keep a stall from counting for much.
func (p *point) surprise(cost float64) float64 { return min(max(cost/p.cost, 0.7), 1.3) }

// add discounts the first measurements, which pay for allocation and cold caches.
func (p *point) add(cost float64, round int) {
	const discount, leastWeight = 0.9, 0.08
	if cost < p.cost/2 { // noise only ever adds time, so the earlier ones are from a bad spell
		p.count = 0
	}
	switch {
	case p.count == 0:
		p.cost = discount * cost
	case p.count == 1:
		p.cost = min(p.cost/discount, cost)
	case p.stale(round):
		p.cost, p.count = min(p.cost*p.surprise(cost), cost), 1
	default:
		p.cost *= math.Pow(p.surprise(cost), max(leastWeight, 1/float64(p.count+1)))
	}
	p.count, p.round = p.count+1, round
}

func (c *curve) search(size int) (int, bool) {
	return slices.BinarySearchFunc(c.points, size, func(p point, size int) int { return p.size - size })
}

// measured returns the point at a size, which is zero if there is none.
func (c *curve) measured(size int) point {
	if i, ok := c.search(size); ok {
		return c.points[i]
	}
	return point{}
}

func (c *curve) add(size int, cost float64, round int) {
	i, ok := c.search(size)
	if !ok {
		c.points = slices.Insert(c.points, i, point{size: size})
	}
	c.points[i].add(cost, round)
}

func (c *curve) largest() int {
	if len(c.points) == 0 {
		return 0
	}
	return c.points[len(c.points)-1].size
}

func (c *curve) at(size int) float64 {
	i, ok := c.search(size)
	switch {
	case len(c.points) == 0:
		return 1
	case ok:
		return c.points[i].cost
	case i == 0:
		above := &c.points[0]
		return above.cost * (0.5 + 0.5*float64(size)/float64(above.size))
	case i == len(c.points):
		below := &c.points[i-1]
		rise := 0.2 * below.cost / float64(below.size)
		if i > 1 {
			rise = max(0, slope(&c.points[0], below))
		}
		return below.cost + optimism*rise*float64(size-below.size)
	}
	below, above := &c.points[i-1], &c.points[i]
	return below.cost + optimism*slope(below, above)*float64(size-below.size)
}

const optimism = 0.8

func slope(a, b *point) float64 { return (b.cost - a.cost) / float64(b.size-a.size) }
