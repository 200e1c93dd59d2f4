package beam

import (
	"math"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/internal/lattice"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
)

// leaf is the Next of a choice that no level has expanded. Any other's is its row in the next level.
const leaf = -1

// Finish reads the levels' results and fills the requests' trees.
func (b *Beam) Finish(p *layers.Pass) error {
	results, err := p.ReadInts(b.results)
	if err != nil {
		return err
	}
	for i, r := range b.requests {
		b.grow(results, i, r, len(b.Levels))
	}
	return nil
}

// grow fills a request's tree from the first levels, and returns how many lanes of the next one could add to it.
func (b *Beam) grow(results []int32, request int, r draft.Request, levels int) (lanes int) {
	b.choices = b.choices[:0]
	b.grower.Grow(r, func(parent lattice.Choice, _, depth int) []lattice.Choice {
		switch {
		case depth == 0:
			return b.children(results, request, 0, request)
		case parent.Next == leaf:
			return nil
		case depth == levels:
			if r.Tree.Nodes[len(r.Tree.Nodes)-1].Chance >= r.LeastChance {
				lanes = max(lanes, parent.Next-b.Levels[depth].Runs[request].First+1)
			}
			return nil
		}
		return b.children(results, request, depth, parent.Next)
	})
	return lanes
}

func (b *Beam) children(results []int32, request, l, row int) []lattice.Choice {
	words := func(t backend.Tensor, row int) []int32 { return results[t.Offset-b.results.Offset+row*t.Cols:] }
	r, level, first := b.requests[request], &b.Levels[l], len(b.choices)
	ids, logProbs := words(level.ids, row), words(level.logProbs, row)
	for rank := range b.widthOf(r) {
		b.choices = append(b.choices, lattice.Choice{Token: b.Tables.Token(ids[rank]), Chance: float(logProbs[rank]), Next: leaf})
	}
	choices := b.choices[first:]
	if l+1 < min(r.Depth, len(b.Levels)) {
		next := &b.Levels[l+1]
		run := next.Runs[request]
		for lane, pick := range words(next.picks, run.First)[:run.Rows] {
			if int(pick)/b.width == row {
				choices[int(pick)%b.width].Next = run.First + lane
			}
		}
	}
	lattice.Weigh(choices, r.Noise, r.Position+l+1, false)
	if logit := float(words(level.Confidence, row)[0]); b.Confident && r.Noise.Temperature <= 0 && !math.IsNaN(logit) {
		setBest(choices, 1/(1+math.Exp(-logit)))
	}
	return choices
}

func float(bits int32) float64 { return float64(math.Float32frombits(uint32(bits))) }

// setBest gives the first choice a chance, and the others their shares of the rest.
func setBest(choices []lattice.Choice, chance float64) {
	scale := (1 - chance) / max(1-choices[0].Chance, 1e-6)
	for i := range choices {
		choices[i].Chance = min(choices[i].Chance*scale, chance)
	}
	choices[0].Chance = chance
}
