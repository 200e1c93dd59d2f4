package control

import "github.com/specdec/specdec/draft"

const (
	firstLevels = 3
	maxLevels   = 31
	// A level is dropped or added only if that wins by this factor, since every change of shape has a cost.
	levelMargin = 1.1
)

// depth follows what the guesses at each depth are worth, for a drafter that takes a pass for each level.
type depth struct {
	levels int // 0 before the first draft
	// These are running means for one sequence, by depth: the tokens that verified guesses promise, and their rows.
	tokens, rows [maxLevels + 2]float64
	trees        int
	depths       []int
}

// Levels is how many levels to ask of a stepwise drafter, and 0 for any other.
func (c *Controller) Levels() int {
	if c.depth.levels == 0 {
		c.depth.levels = min(firstLevels, c.MostLevels)
	}
	return c.depth.levels
}

func (d *depth) noteTree(nodes []draft.Node, chances []float64) {
	const remembered = 24
	d.trees++
	share := 1 / float64(min(d.trees, remembered))
	for i := range d.tokens {
		d.tokens[i], d.rows[i] = (1-share)*d.tokens[i], (1-share)*d.rows[i]
	}
	d.tokens[0], d.depths = 1, d.depths[:0]
	for i, node := range nodes {
		level := 1
		if node.Parent != draft.Anchor {
			level += d.depths[node.Parent]
		}
		if d.depths = append(d.depths, level); level <= d.levels {
			d.tokens[level], d.rows[level] = d.tokens[level]+share*chances[i], d.rows[level]+share
		}
	}
}

// priceLevels keeps the levels whose guesses gain more tokens than their passes and rows would at the going rate.
// The level after the last is taken to fall off as that one did.
func (c *Controller) priceLevels(trees []*draft.Tree, keep []int) {
	d, p := &c.depth, &c.plan
	if d.levels == 0 || c.pace == 0 {
		return
	}
	for i, tree := range trees {
		d.noteTree(tree.Nodes[:keep[i]], p.chances[i])
	}
	levelPrice, rowPrice := c.rate()*c.draft/float64(d.levels), c.rowPrice()
	worth := func(level int) float64 { return d.tokens[level] - rowPrice*d.rows[level] }

	levels := d.levels
	for levels > 1 && worth(levels)*levelMargin < levelPrice {
		levels--
	}
	if levels == d.levels && levels < min(c.MostLevels, maxLevels) {
		fall := min(1, d.tokens[levels]/d.tokens[levels-1])
		if worth(levels)*fall > levelPrice*levelMargin {
			levels++
			d.tokens[levels], d.rows[levels] = d.tokens[levels-1]*fall, d.rows[levels-1]*fall
		}
	}
	c.draft, d.levels = c.draft*float64(levels)/float64(d.levels), levels
}
