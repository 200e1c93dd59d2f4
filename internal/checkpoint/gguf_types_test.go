package checkpoint

import (
	"crypto/sha3"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/weight/weighttest"
)

// tools/reference/gguf_types.py writes the sample.
func TestEveryBlockTypeDecodesToTheBitsOfTheGGUFPackage(t *testing.T) {
	const noiseBlocks = 1024
	var expected map[string]struct{ Layer, Stored, Noise uint32 }
	require.NoError(t, json.Unmarshal(read(t, "testdata", "types.json"), &expected))
	c := open(t, "testdata/types.gguf")
	for _, e := range ggufEncodings {
		if e.BlockSize() == 1 {
			continue
		}
		require.Contains(t, expected, e.String())
		want := expected[e.String()]
		name := fmt.Sprint("model.layers.", want.Layer, ".self_attn.v_proj.weight")
		require.Equal(t, e, c.tensors[name].Encoding)
		assert.Equal(t, want.Stored, weighttest.Checksum(floats(t, c, name)), "%v from ggml's quantiser", e)

		for _, run := range []int{256, 128, 32, 8} {
			values, err := c.tensors[name].Divisible(run).Floats()
			require.NoError(t, err)
			assert.Equal(t, want.Stored, weighttest.Checksum(values), "%v in runs of %d", e, run)
		}

		values := make([]float32, noiseBlocks*e.BlockSize())
		e.Decode(values, sha3.SumSHAKE128([]byte(e.String()), e.Bytes(len(values))))
		assert.Equal(t, want.Noise, weighttest.Checksum(values), "%v of random bytes", e)
	}
}
