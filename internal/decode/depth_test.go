package decode

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/specdec/specdec/draft"
)

func TestTheControllerFindsTheDepthThatAStepwiseDrafterIsWorth(t *testing.T) {
	for name, pass := range devices {
		for _, c := range []struct {
			level   float64
			right   func(int) float64
			clients int
		}{{0.02, always(0.9), 1}, {0.05, varied, 1}, {0.2, varied, 1}, {0.3, always(0.6), 1}, {0.05, varied, 4}} {
			s := &simulation{pass: pass, right: c.right, claimed: c.right, stepwise: true}
			s.drafting = func(requests []draft.Request, _ int) float64 {
				levels := 0
				for _, r := range requests {
					levels = max(levels, min(r.Depth, cmp.Or(r.Levels, 15)))
				}
				return c.level * float64(levels)
			}
			best := s.speed(t, c.clients, Speculation{Block: 1})
			for _, block := range []int{2, 3, 4, 6, 9, 16} {
				for _, tree := range []int{0, 16, 64} {
					best = max(best, s.speed(t, c.clients, Speculation{Block: block, Tree: tree}))
				}
			}
			priced := s.speed(t, c.clients, Speculation{})
			s.stepwise = false
			t.Logf("%s, %d clients, a level for %g: %.2f of the best fixed setting, and %.2f with depth unpriced",
				name, c.clients, c.level, priced/best, s.speed(t, c.clients, Speculation{})/best)
			assert.Greater(t, priced/best, 0.9)
		}
	}
}

func TestTheLeastChanceFollowsThePriceOfARow(t *testing.T) {
	least := func(device string, speculation Speculation) (last float32) {
		s := &simulation{pass: devices[device], right: varied, claimed: varied}
		s.drafting = func(requests []draft.Request, _ int) float64 {
			last = requests[0].LeastChance
			return 0.1
		}
		s.speed(t, 1, speculation)
		return last
	}
	assert.Greater(t, least("dear rows", Speculation{}), float32(0.1))
	assert.Less(t, least("cheap rows", Speculation{}), float32(0.02))
	assert.Zero(t, least("dear rows", Speculation{Tree: 16}), "a fixed tree is verified whole")
}
