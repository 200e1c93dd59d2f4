package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/models"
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
