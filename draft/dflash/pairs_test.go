package dflash_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/internal/contract"
	"github.com/specdec/specdec/models"
)

// Package cuda tests the pairing itself, since only its device does it.

func withCandidates(t *testing.T, n int) string {
	return edited(t, "deepspec-dspark", func(c object) { c["specdec_candidates"], c["enable_confidence_head"] = n, false })
}

func TestOnACPUTheBiasIsNotKeptToCandidates(t *testing.T) {
	r := newRig(t, models.F32)
	d, err := r.load(withCandidates(t, 2), r.model, dflash.Options{})
	require.NoError(t, err)
	assert.Zero(t, d.Info().Shortlist)
	text := r.randomText(d, 20)
	request := text.Request(text.Session(t, d, 10), 10)
	request.Guesses, request.Depth, request.Branch, request.Noise = 5, 1, true, draft.Noise{}
	assert.Len(t, contract.Propose(t, d, request), 5)
}

func TestCandidatesAreRefusedWhereTheyWouldLoseAHead(t *testing.T) {
	r := newRig(t, models.F32)
	for _, name := range []string{"zlab", "deepspec-dspark", "specforge-dspark", "speculators-dspark"} {
		_, err := r.load(edited(t, name, func(c object) { c["specdec_candidates"] = 8 }), r.model, dflash.Options{})
		assert.ErrorContains(t, err, "specdec_candidates needs", name)
	}
	_, err := r.load(withCandidates(t, 33), r.model, dflash.Options{})
	assert.ErrorContains(t, err, "specdec_candidates")
}
