package dflash_test

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/sample"
	"github.com/specdec/specdec/models"
)

func scores(t *testing.T, session draft.Session, text []int32) (rows [][]float32, best []int32) {
	require.NoError(t, session.(draft.Scorer).Score(t.Context(), text, func(logits []float32) {
		token, _ := sample.Argmax(logits)
		rows, best = append(rows, slices.Clone(logits)), append(best, token)
	}))
	return rows, best
}

func TestScoresAlongAReferencesGuessesAreItsLogits(t *testing.T) {
	for _, name := range dialects(t) {
		r, want := newRig(t, models.F32), readReference(t, name)
		d, block := r.drafter(name, want.Options), want.Blocks[0]
		_, states, err := r.model.CallCapturing(want.Tokens, nil, d.Info().Layers)
		require.NoError(t, err)
		session := contract.Text{Tokens: want.Tokens, States: states}.Session(t, d, block.Anchor)

		rows, best := scores(t, session, slices.Concat(want.Tokens[block.Anchor:][:1], block.Guesses, []int32{1, 1}))
		assert.Equal(t, block.Guesses, best, name)
		if got := slices.Concat(rows...); !slices.Contains(got, float32(math.Inf(-1))) {
			logits := make([]float32, len(block.Logits)/4)
			_, err = binary.Decode(block.Logits, binary.LittleEndian, logits)
			require.NoError(t, err)
			assert.Less(t, fixture.RelativeError(got, logits), 1e-4, name)
		}
	}
}

func TestScoresKeepToTheShortlistAndChangeNoProposal(t *testing.T) {
	r := newRig(t, models.BF16)
	d := r.drafter("zlab", dflash.Options{})
	text := r.randomText(d, 20)
	session := text.Session(t, d, 3)
	rows, best := scores(t, session, text.Tokens[3:])
	require.NotEmpty(t, rows)
	for token, logit := range rows[0] {
		assert.Equal(t, token < 96 || slices.Contains(text.Tokens[:4], int32(token)), !math.IsInf(float64(logit), -1), token)
	}
	for i, node := range contract.Propose(t, d, text.Request(session, 3)) {
		assert.Equal(t, best[i], node.Token)
	}
}
