package eval

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/ngram"
	"github.com/specdec/specdec/draft/recycle"
)

func warmUpSuite() []Suite {
	return []Suite{{Name: "other", Prompts: []Prompt{{ID: "1", Turns: []string{"Go on.", "And on."}}, {ID: "2", Turns: []string{"Begin."}}}}}
}

func TestADrafterThatRemembersGivesTheSameCountsHoweverTheWorkIsSplit(t *testing.T) {
	model, _ := newParrot(t)
	// The same drafters serve every run, so what one run leaves in them must not show in the next.
	drafters := []draft.Drafter{recycle.New(recycle.Options{}), lookup(), ngram.BesideWith(lookup(), ngram.Options{Remember: true})}
	var accepted []int
	for start, warmUp := range [][]Suite{nil, warmUpSuite()} {
		options := func(replay bool) Options {
			return Options{Job: smallJob(t, 5), Drafters: drafters, Settings: []Setting{{Block: 4}, {Tree: 8}}, WarmUp: warmUp, Replay: replay}
		}
		live := options(false)
		report := evaluate(t, model, live)
		want := readAnswers(t, live.Out)
		accepted = append(accepted, report.Runs[0].Accepted, report.Runs[2].Accepted)
		notes := strings.Join(report.Notes, "\n")
		assert.Contains(t, notes, "recycle began each prompt "+[]string{"cold", "warm, with its memory of 2 prompts of other"}[start])
		assert.NotContains(t, notes, "\nngram began")

		resumed := options(true)
		ctx, cancel := context.WithCancel(t.Context())
		resumed.Progress = func(done, _ int) {
			if done == 2 {
				cancel()
			}
		}
		_, err := Evaluate(ctx, model, resumed)
		require.ErrorIs(t, err, context.Canceled)
		var messages string
		resumed.Batch, resumed.Note = 1, func(message string) { messages += message }
		evaluate(t, model, resumed)
		assert.Equal(t, want, readAnswers(t, resumed.Out))
		assert.Contains(t, messages, "runs on the model")

		var shards []string
		for i := range 2 {
			shard := options(false)
			shard.Shard = Shard{i + 1, 2}
			evaluate(t, model, shard)
			shards = append(shards, shard.Out)
		}
		merged := filepath.Join(t.TempDir(), "merged")
		whole, err := Merge(merged, shards...)
		require.NoError(t, err)
		assert.Equal(t, want, readAnswers(t, merged))
		assert.Equal(t, report.Notes, whole.Notes)
	}
	assert.Greater(t, accepted[2], accepted[0], "a warm-up helps recycling")
	assert.Equal(t, accepted[1], accepted[3], "and not plain lookup")
}

func TestAWarmUpIsPartOfTheSetup(t *testing.T) {
	model, _ := newParrot(t)
	options := Options{Job: smallJob(t, 2), Drafters: []draft.Drafter{lookup()}, WarmUp: []Suite{smallSuite(1)}}
	_, err := Evaluate(t.Context(), model, options)
	require.ErrorIs(t, err, ErrOptions)

	options.Drafters = []draft.Drafter{recycle.New(recycle.Options{})}
	assert.Contains(t, evaluate(t, model, options).Notes, "The warm-up has 1 of the evaluated prompts too, which inflates acceptance.")
	for change, warmUp := range map[string][]Suite{"the start of recycle (warm, then cold)": nil, "the suite (small, then other)": warmUpSuite()} {
		options.WarmUp = warmUp
		_, err = Evaluate(t.Context(), model, options)
		assert.ErrorContains(t, err, change)
	}
}
