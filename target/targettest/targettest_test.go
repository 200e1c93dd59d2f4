package targettest_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/toy"
	"github.com/specdec/specdec/target"
	"github.com/specdec/specdec/target/targettest"
)

// faulty spoils a pass before a sound target runs it, or the output afterwards.
type faulty struct {
	*toy.Target
	before func(target.Pass)
	after  func(target.Pass, *target.Output)
}

func (f faulty) Forward(ctx context.Context, pass target.Pass) (target.Output, error) {
	if pass.Rows = slices.Clone(pass.Rows); f.before != nil {
		f.before(pass)
	}
	out, err := f.Target.Forward(ctx, pass)
	if f.after != nil {
		f.after(pass, &out)
	}
	return out, err
}

func roundsByWidth(pass target.Pass, out *target.Output) {
	if len(pass.Rows) > 1 {
		out.Logits[0] += 1e-6
	}
}

func TestSoundTargetPassesAndIsLeftClean(t *testing.T) {
	for _, maxRows := range []int{0, 1, 5} {
		sound := toy.NewTarget(20)
		sound.Shape.MaxRows, sound.Shape.Trees = maxRows, maxRows != 5
		sound.OnPass = func(pass target.Pass) error {
			require.True(t, maxRows == 0 || len(pass.Rows) <= maxRows)
			return nil
		}
		require.NoError(t, targettest.Check(t.Context(), sound, targettest.Options{}))
		require.Zero(t, sound.Open.Load())
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for want, f := range map[string]faulty{
		"prefill: position 0, as row 0 of 160: its 20 logits differ": {after: roundsByWidth},
		"plain decoding: position 0, as row 0 of 1: the capture of layer 2 has 0 values": {
			after: func(_ target.Pass, out *target.Output) { *out = target.Output{Logits: out.Logits} },
		},
		"chains:": {after: func(pass target.Pass, _ *target.Output) { // the last row leaks into the history
			last := pass.Rows[len(pass.Rows)-1]
			if last.Guess {
				last.Sequence.(*toy.Sequence).Tried[0] = last.Token
			}
		}},
		"trees:": {before: func(pass target.Pass) { // every tree is taken for a chain
			for i := range pass.Rows {
				if pass.Rows[i].Guess {
					pass.Rows[i].Parent = i - 1
				}
			}
		}},
		"batches:": {after: func(pass target.Pass, out *target.Output) {
			if pass.Rows[0].Sequence != pass.Rows[len(pass.Rows)-1].Sequence {
				out.Logits[0]++
			}
		}},
	} {
		f.Target = toy.NewTarget(20)
		require.ErrorContains(t, targettest.Check(t.Context(), f, targettest.Options{}), want)
	}
}

func TestToleranceAdmitsRounding(t *testing.T) {
	rounding := faulty{Target: toy.NewTarget(20), after: roundsByWidth}
	require.NoError(t, targettest.Check(t.Context(), rounding, targettest.Options{Tolerance: 1e-5}))
	require.Error(t, targettest.Check(t.Context(), rounding, targettest.Options{Tolerance: 1e-9}))
}

func TestATargetWithoutCapturesIsCheckedByItsLogits(t *testing.T) {
	plain := faulty{Target: toy.NewTarget(20)}
	plain.Shape.Layers, plain.Shape.Hidden = 0, 0
	require.NoError(t, targettest.Check(t.Context(), plain, targettest.Options{}))
	plain.after = roundsByWidth
	require.ErrorContains(t, targettest.Check(t.Context(), plain, targettest.Options{}), "logits differ")
}
