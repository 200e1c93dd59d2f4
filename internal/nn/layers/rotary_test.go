package layers

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/target"
)

func TestRememberedRopeTellsApartPositionsThatShareASlot(t *testing.T) {
	rope := target.RoPEInput{Frequencies: []float32{1, 0.01}, Scale: 1.5}
	remembered := &RememberedRope{RoPEInput: rope}
	var ctx target.InputContext
	for _, position := range []int{0, 7, rememberedPositions + 7, 7, rememberedPositions, 0} {
		ctx.Rows = append(ctx.Rows, target.Row{Position: position})
		var want, got target.Input
		require.NoError(t, rope.Prepare(ctx, &want))
		require.NoError(t, remembered.Prepare(ctx, &got))
		require.Equal(t, want, got)
	}
}
