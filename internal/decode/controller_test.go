package decode

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/target"
)

// A simulation is a device and a drafter on an injected clock. Costs are in plain steps.
type simulation struct {
	pass  func(rows int) float64
	draft float64 // for each sequence
	// drafting, if set, is what a draft costs besides.
	drafting func(requests []draft.Request, unseen int) float64
	// right is the chance that the drafter's first choice for a position is right, and claimed what it says.
	right, claimed func(position int) float64
	stepwise       bool

	clock  time.Time
	unseen int // tokens committed since the last draft
	noise  *rand.Rand
}

// zeros is a target whose text is all zeros, and whose passes slow down as the context grows.
type zeros struct{ simulation *simulation }

func (z zeros) Info() target.Info                     { return target.Info{Vocabulary: 3, Context: 1 << 20, Trees: true} }
func (z zeros) NewSequence() (target.Sequence, error) { return z, nil }
func (z zeros) Commit([]int) error                    { return nil }
func (z zeros) Close()                                {}

func (z zeros) Forward(_ context.Context, pass target.Pass) (target.Output, error) {
	z.simulation.spend(z.simulation.pass(len(pass.Rows)) * (1 + float64(pass.Rows[0].Position)/4000))
	return target.Output{Logits: make([]float32, 3*len(pass.Logits))}, nil
}

func (s *simulation) Info() draft.Info {
	return draft.Info{Name: "simulated", Block: 16, Stepwise: s.stepwise}
}
func (s *simulation) NewSession() (draft.Session, error) { return s, nil }
func (s *simulation) Close()                             {}

func (s *simulation) Commit(tokens []int32, _ capture.States) error {
	s.unseen += len(tokens)
	return nil
}

func (s *simulation) Propose(_ context.Context, requests []draft.Request) error {
	if s.spend(s.draft * float64(len(requests))); s.drafting != nil {
		s.spend(s.drafting(requests, s.unseen))
	}
	s.unseen = 0
	for _, r := range requests {
		frontier := s.children(nil, r, draft.Node{Chance: 1}, draft.Anchor, 1)
		for len(r.Tree.Nodes) < r.Guesses && len(frontier) > 0 {
			best := 0
			for i, f := range frontier {
				if f.Chance > frontier[best].Chance {
					best = i
				}
			}
			node := frontier[best]
			frontier = append(frontier[:best], frontier[best+1:]...)
			frontier = s.children(frontier, r, node.Node, r.Tree.Add(node.Token, node.Parent, node.Chance), node.depth+1)
		}
	}
	return nil
}

type candidate struct {
	draft.Node
	depth int
}

// children gives the second choice 40% of what the first leaves.
func (s *simulation) children(frontier []candidate, r draft.Request, parent draft.Node, index, depth int) []candidate {
	if depth > min(r.Depth, cmp.Or(r.Levels, 15)) {
		return frontier
	}
	position := r.Position + depth
	luck, right, claimed := uniformAt(position, 1), s.right(position), float32(s.claimed(position))
	first, second := int32(1), int32(2)
	if luck < right {
		first = 0
	} else if right > 0 && luck < right+0.4*(1-right) {
		second = 0
	}
	frontier = append(frontier, candidate{draft.Node{Token: first, Parent: index, Chance: parent.Chance * claimed}, depth})
	if r.Branch {
		frontier = append(frontier, candidate{draft.Node{Token: second, Parent: index, Chance: parent.Chance * 0.4 * (1 - claimed)}, depth})
	}
	return frontier
}

func uniformAt(position int, stream uint64) float64 {
	return math.Exp(-math.Exp(-draft.Noise{Seed: stream}.Gumbel(position, 0)))
}

// spend adds jitter, and now and then a stall.
func (s *simulation) spend(steps float64) {
	steps *= 1 + 0.05*s.noise.Float64()
	if s.noise.Float64() < steps/200 {
		steps += 2
	}
	s.clock = s.clock.Add(time.Duration(steps * float64(time.Millisecond)))
}

// speed is the tokens a simulated second of some clients with 1,500 tokens each.
func (s *simulation) speed(t *testing.T, clients int, speculation Speculation) float64 {
	const tokens = 1500
	d := s.decoder(t, s)
	for client := range clients {
		require.NoError(t, d.Add(d.NewGeneration(Request{Prompt: make([]int32, 1+7*client), MaxTokens: tokens, Speculation: speculation})))
	}
	for d.Unfinished() > 0 {
		require.NoError(t, d.Round(t.Context()))
	}
	return float64(clients*tokens) / s.clock.Sub(time.Time{}).Seconds()
}

var devices = map[string]func(rows int) float64{
	"cheap rows": func(rows int) float64 { return 1 + float64(rows-1)/500 + float64(max(0, rows-64))/64 },
	"dear rows":  func(rows int) float64 { return max(1+0.05*float64(rows-1), 0.3*float64(rows)) },
	"tiles":      func(rows int) float64 { return 0.2 + 0.8*float64((rows+15)/16) + 0.015*float64(rows-1) },
}

func always(p float64) func(int) float64 { return func(int) float64 { return p } }

// varied has easy and hard stretches.
func varied(position int) float64 {
	return min(0.99, 0.3+0.45*uniformAt(position/12, 2)+0.45*uniformAt(position, 3))
}

func TestTheControllerKeepsPlainSpeedUnderAnAlwaysWrongDrafter(t *testing.T) {
	for name, pass := range devices {
		for _, cost := range []float64{0.02, 0.2, 1} {
			for _, claimed := range []float64{0, 0.3, 0.98} {
				s := &simulation{pass: pass, draft: cost, right: always(0), claimed: always(claimed)}
				share := s.speed(t, 1, Speculation{}) / s.speed(t, 1, Speculation{Block: 1})
				t.Logf("%s, draft %g, claiming %g: %.3f", name, cost, claimed, share)
				assert.Greater(t, share, 0.95)
			}
		}
	}
}

func TestTheControllerForgetsABadSpellOfTiming(t *testing.T) {
	s := &simulation{pass: devices["tiles"], draft: 0.2, right: varied, claimed: varied}
	calm, passes := s.speed(t, 1, Speculation{}), 0
	s.pass = func(rows int) float64 {
		if passes++; passes <= 8 && rows > 1 { // another program takes a core while the first sizes are measured
			return 6 * devices["tiles"](rows)
		}
		return devices["tiles"](rows)
	}
	share := s.speed(t, 1, Speculation{}) / calm
	t.Logf("%.3f", share)
	require.Greater(t, share, 0.91, "the slow passes themselves take about 7%")
}

func TestTheControllerComesNearTheBestFixedSetting(t *testing.T) {
	drafters := map[string]simulation{
		"honest":        {right: varied, claimed: varied},
		"overconfident": {right: func(p int) float64 { return 0.7 * varied(p) }, claimed: varied},
		"late":          {right: func(p int) float64 { return float64(min(1, p/300)) * varied(p) }, claimed: varied},
	}
	for device, pass := range devices {
		for drafter, s := range drafters {
			for _, clients := range []int{1, 6} {
				t.Run(fmt.Sprint(device, "/", drafter, "/", clients), func(t *testing.T) {
					s.pass, s.draft = pass, 0.2
					best := 0.0
					for _, fixed := range []Speculation{
						{Block: 1}, {Block: 4}, {Block: 16}, {Tree: 2}, {Tree: 4}, {Tree: 5}, {Tree: 8}, {Tree: 16}, {Tree: 32}, {Tree: 64},
					} {
						best = max(best, s.speed(t, clients, fixed))
					}
					share := s.speed(t, clients, Speculation{}) / best
					t.Logf("%s: %.3f", t.Name(), share)
					require.Greater(t, share, 0.95)
				})
			}
		}
	}
}

// In prose most drafts lose a little, and a few phrases win it back.
func TestTheControllerKeepsADrafterThroughHardPassages(t *testing.T) {
	for text := range uint64(12) {
		prose := func(position int) float64 {
			if uniformAt(position/12, 10+text) < 0.3 {
				return 0.95
			}
			return 0.1 + 0.45*uniformAt(position, 3)
		}
		for cost, least := range map[float64]float64{0.45: 1, 1.2: 0.96} { // The dearer drafter loses on the whole.
			s := &simulation{pass: func(rows int) float64 { return 0.84 + 0.16*float64(rows) }, draft: cost, right: prose, claimed: prose}
			share := s.speed(t, 1, Speculation{}) / max(s.speed(t, 1, Speculation{Block: 1}), s.speed(t, 1, Speculation{Tree: 4}))
			t.Logf("text %d, draft %g: %.3f", text, cost, share)
			assert.Greater(t, share, least)
		}
	}
}

func TestTheControllerSoonRetriesADrafterThatBeganBadly(t *testing.T) {
	const hard = 12
	late := func(position int) float64 { return 0.95 * float64(min(1, position/hard)) }
	s, resumed := &simulation{pass: devices["dear rows"], draft: 0.45, right: late, claimed: late}, 0
	s.drafting = func(requests []draft.Request, _ int) float64 {
		if position := requests[0].Position; position >= hard {
			resumed = cmp.Or(resumed, position)
		}
		return 0
	}
	s.speed(t, 1, Speculation{})
	assert.Greater(t, resumed, hard, "it was rested")
	assert.Less(t, resumed, 2*hard)
}
