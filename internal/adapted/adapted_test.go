package adapted

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/checkpoint"
)

func TestConfigKeepsTheScaleThatTheDrafterTookFromItsDonor(t *testing.T) {
	for config, want := range map[string]float64{`{}`: 8, `{"input_embedding_scale": 2}`: 2, `{"speculators_model_type": "dflash"}`: 0} {
		text, err := Map{EmbeddingScale: 8}.Config(&checkpoint.Checkpoint{Config: []byte(config)})
		require.NoError(t, err)
		var got struct {
			Scale float64 `json:"input_embedding_scale"`
		}
		require.NoError(t, json.Unmarshal(text, &got))
		assert.InDelta(t, want, got.Scale, 0, config)
	}
}
