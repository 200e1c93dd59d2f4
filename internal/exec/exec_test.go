package exec_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/backend/gputest"
	"github.com/specdec/specdec/internal/exec"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/target"
)

type rig struct {
	*testing.T
	target.Target
	exec.Executor
}

func newRig(t *testing.T, device *target.Device, wrapped bool) rig {
	model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen3"), specdec.Options{Device: device, Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	r := rig{T: t, Target: model.Target}
	if wrapped {
		r.Target = struct{ target.Target }{model.Target}
	}
	r.Executor = exec.New(r.Target)
	t.Cleanup(r.Close)
	return r
}

func onEachExecutor(t *testing.T, test func(r rig)) {
	t.Run("host", func(t *testing.T) { test(newRig(t, nil, true)) })
	t.Run("cpu", func(t *testing.T) { test(newRig(t, nil, false)) })
	t.Run("gpu", func(t *testing.T) { test(newRig(t, gputest.New(t).Device(), false)) })
}

func (r rig) sequence() target.Sequence {
	sequence, err := r.NewSequence()
	require.NoError(r, err)
	r.Cleanup(sequence.Close)
	return sequence
}

// chain asks for the logits of every row, and draws greedily.
func chain(sequence target.Sequence, position int, tokens ...int32) (b exec.Batch) {
	b.AddChain(sequence, position, tokens)
	for row := range tokens {
		b.Logits, b.Draws = append(b.Logits, row), append(b.Draws, exec.Draw{})
	}
	return b
}

func (r rig) run(b exec.Batch) exec.Result {
	result, err := r.Start(r.Context(), b)
	require.NoError(r, err)
	require.NoError(r, result.Wait())
	require.NoError(r, b.Rows[0].Sequence.Commit(b.Logits))
	return result
}

func (r rig) logits(result exec.Result, index int) []float32 {
	logits, err := result.Logits(index)
	require.NoError(r, err)
	return slices.Clone(logits)
}

type fixedMask exec.Mask

func (m fixedMask) Mask() (exec.Mask, error) { return exec.Mask(m), nil }

func (m fixedMask) Allows(token int32) (bool, error) {
	return int(token/64) < len(m) && m[token/64]>>(token%64)&1 != 0, nil
}

func TestAFilterGivesTheSampleOfTheMaskedLogits(t *testing.T) {
	onEachExecutor(t, func(r rig) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, settings := range []sample.Settings{{}, {Temperature: 1}, {Temperature: 2, TopK: 5}, {Temperature: 2, TopP: 0.5}, {Temperature: 1, MinP: 0.3}} {
			b := chain(r.sequence(), 0, 5, 6, 7, 8, 9, 10, 11, 12)
			for row := range b.Draws {
				settings.Seed = random.Uint64()
				mask := fixedMask{random.Uint64(), random.Uint64() | random.Uint64(), 0, math.MaxUint64, random.Uint64()}
				b.Draws[row], b.Rows[row].Guess = exec.Draw{Settings: settings, Filter: mask}, row > 2
			}
			result := r.run(b)
			for row, draw := range b.Draws {
				logits := r.logits(result, row)
				for token := range logits {
					if allowed, _ := draw.Filter.Allows(int32(token)); !allowed {
						logits[token] = float32(math.Inf(-1))
					}
				}
				want, _ := new(sample.Sampler).Choose(logits, draw.Settings, row+1)
				got, err := result.Token(row)
				require.NoError(r, err)
				require.Equal(r, want, got)
			}
		}
	})
}

func TestAMaskLeavesItsRowTheBestAllowedToken(t *testing.T) {
	onEachExecutor(t, func(r rig) {
		b := chain(r.sequence(), 0, 5, 6, 7)
		b.Draws[1].Filter, b.Draws[2].Filter = fixedMask{0, 0b1010}, fixedMask{}
		result := r.run(b)
		free, _ := sample.Argmax(r.logits(result, 0))
		allowed := int32(65)
		if logits := r.logits(result, 1); logits[67] > logits[65] {
			allowed = 67
		}
		for index, want := range []int32{free, allowed} {
			got, err := result.Token(index)
			require.NoError(r, err)
			require.Equal(r, want, got)
		}
		_, err := result.Token(2)
		require.ErrorContains(r, err, "position 3")
	})
}

func TestTopKRanksEachRowAmongTheFirstTokens(t *testing.T) {
	const k, among = 5, 200
	onEachExecutor(t, func(r rig) {
		result := r.run(chain(r.sequence(), 0, 5, 6))
		best, err := result.TopK(k, among)
		require.NoError(r, err)
		for row := range 2 {
			logits, total := r.logits(result, row)[:among], 0.0
			for _, logit := range logits {
				total += math.Exp(float64(logit))
			}
			tokens, logProbs := best.Row(row, k)
			for i, want := range sample.Top(nil, logits, k) {
				require.Equal(r, want.ID, tokens[i])
				require.InDelta(r, float64(want.Logit)-math.Log(total), logProbs[i], 1e-3)
			}
		}
	})
}

func TestTentativeRowsSpanPassesAndLeaveNoTrace(t *testing.T) {
	onEachExecutor(t, func(r rig) {
		whole := r.run(chain(r.sequence(), 0, 5, 6, 7, 8))
		third, fourth := r.logits(whole, 2), r.logits(whole, 3)

		history := r.sequence()
		r.run(chain(history, 0, 5, 6))
		tentative, err := exec.Tentative(history, 2)
		require.NoError(r, err)
		r.run(chain(tentative, 2, 7))
		require.Equal(r, fourth, r.logits(r.run(chain(tentative, 3, 8)), 0))
		tentative.Close()
		require.Equal(r, third, r.logits(r.run(chain(history, 2, 7)), 0))
	})
}

func TestHiddenStatesStandInForTokens(t *testing.T) {
	card := gputest.New(t)
	r, donor, tokens := newRig(t, card.Device(), false), newRig(t, card.Device(), false), []int32{5, 6, 7}
	fed := func(states capture.States) []float32 {
		b := chain(r.sequence(), 0, 0, 0, 0)
		b.Hidden = states
		return r.logits(r.run(b), 2)
	}
	embedded := make([]float32, len(tokens)*r.Info().Hidden)
	require.NoError(t, r.Target.(target.Head).Embed(embedded, tokens))
	states, err := capture.New([]int{0}, r.Info().Hidden, embedded)
	require.NoError(t, err)
	require.Equal(t, r.logits(r.run(chain(r.sequence(), 0, tokens...)), 2), fed(states))

	b := chain(donor.sequence(), 0, tokens...)
	b.Layers = []int{0, 1}
	states, err = donor.run(b).Captures().Select([]int{2, 0, 1}, []int{1})
	require.NoError(t, err)
	card.FloatsRead = 0
	withinDevice := fed(states)
	require.Equal(t, r.Info().Vocabulary, card.FloatsRead, "only the logits came to the host")
	require.Equal(t, fed(states.Clone()), withinDevice)

	b = chain(r.sequence(), 0, 0)
	b.Hidden = states
	_, err = r.Start(t.Context(), b)
	require.ErrorContains(t, err, "1 rows need one state each")
}
