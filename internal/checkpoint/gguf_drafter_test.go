package checkpoint

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAGGUFDrafterKeepsItsScalesAndItsUnknownKeys(t *testing.T) {
	file := minimalDrafter().set("dflash.embedding_scale", 2.0).set("dflash.logit_scale", 1.5).
		set("dflash.final_logit_softcapping", 8.0).set("dflash.attention.value_scale", 3.0)
	var config struct {
		Own map[string]any `json:"dflash_config"`
	}
	require.NoError(t, json.Unmarshal(open(t, write(t, t.TempDir(), "drafter.gguf", file.bytes())).Config, &config))
	require.Equal(t, map[string]any{
		"input_embedding_scale": 2.0, "output_multiplier": 1.5, "final_logit_softcapping": 8.0,
		"dflash.attention.value_scale": nil, "mask_token_id": 1.0, "target_layer_ids": []any{0.0, 4.0},
	}, config.Own)
}
