package known

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/specdec/specdec/target"
)

func TestDonorsAndSiblingsFollowTheShape(t *testing.T) {
	for _, c := range []struct {
		shape          target.Info
		donor, sibling string
	}{
		{target.Info{Vocabulary: 151936, Hidden: 2048, Layers: 28}, "Qwen/Qwen3-4B", ""},
		{target.Info{Vocabulary: 151936, Hidden: 4096, Layers: 36}, "Qwen/Qwen3-8B", "Qwen/Qwen3-0.6B"},
		{target.Info{Vocabulary: 128256, Hidden: 8192, Layers: 80}, "meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Llama-3.2-1B-Instruct"},
		{target.Info{Vocabulary: 49152, Hidden: 2048, Layers: 24}, "", BundledTarget},
		{target.Info{Vocabulary: 49152, Hidden: 960, Layers: 32}, "", ""},
		{target.Info{Vocabulary: 32, Hidden: 8192, Layers: 80}, "", ""},
	} {
		donor, _ := Donor(c.shape)
		assert.Equal(t, c.donor, donor.Target)
		sibling, found := Sibling(c.shape)
		assert.Equal(t, c.sibling != "", found)
		assert.True(t, !found || sibling == c.sibling, sibling)
	}
}
