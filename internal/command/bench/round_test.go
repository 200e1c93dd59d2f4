package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft/assistant"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func TestARoundWithAnMTPHeadIsTimedAtItsOwnSize(t *testing.T) {
	setup := onCPU(t, models.Q8)
	setup.Kind, setup.Draft.Block = MTP, 4
	for tree, rows := range map[int]int{0: 4, 20: 20} {
		report, err := smallHybrid().Run(t.Context(), setup, Options{Rows: []int{1}, Context: 70, Runs: 2, Tree: tree, Round: true})
		require.NoError(t, err)
		assert.Equal(t, rows, report.Round.Rows)
		assert.Positive(t, report.Round.MS)
		assert.Contains(t, report.String(), "round")
	}
}

func TestTheAssistantDraftsInEveryTimedRun(t *testing.T) {
	const assistantVocabulary = 319 // It tells the assistant's head from the target's.
	gemma := small("gemma4_unified_text", config{"global_head_dim": 64, "sliding_window": 16})
	setup := onCPU(t, models.BF16)
	heads := &headCounter{Backend: backend.Of(setup.Device), vocabulary: assistantVocabulary}
	setup.Device, setup.NoDraft = opaque.New[target.Device](backend.NewHandle(heads)), true
	model, _, err := gemma.Load(setup)
	require.NoError(t, err)
	defer model.Close()
	source, err := randomSource("assistant", with(gemma.target, config{
		"model_type": "gemma4_unified_assistant", "backbone_hidden_size": 64, "vocab_size": assistantVocabulary,
	}), setup.Options)
	require.NoError(t, err)
	drafter, err := assistant.New(source, model, assistant.Options{Block: 4})
	require.NoError(t, err)
	defer drafter.Close()

	options := Options{Rows: []int{1, 4}, Context: 70, Runs: 2, Drafter: drafter, Round: true}
	report, err := Run(t.Context(), "gemma", model, options)
	require.NoError(t, err)
	assert.Nil(t, report.Rollback, "a window has nothing to replay")
	assert.Equal(t, 3*2*3, heads.passes, "three turns of a draft and a round, with three levels each")

	options.Context = 0
	_, err = Run(t.Context(), "gemma", model, options)
	require.ErrorContains(t, err, "context must be at least 1")
}

type headCounter struct {
	backend.Backend
	vocabulary, passes int
}

func (h *headCounter) Linear(op backend.Linear) {
	if op.Out.Cols == h.vocabulary {
		h.passes++
	}
	h.Backend.Linear(op)
}
