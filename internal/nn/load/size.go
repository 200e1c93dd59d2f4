package load

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// WeightBytes is what the checkpoint's matrices would take on the device in a format. It reads no tensor. It leaves
// out padding, norms and the tensors that a target ignores, so it is a little low rather than high.
func (s Source) WeightBytes(format backend.Format) (bytes int) {
	var policy backend.Policy
	if packer, ok := s.Device.(backend.Packer); ok {
		policy = packer.Policy()
	}
	tied, counted := isTied(s.Config), false
	for _, name := range s.Tensors.Names() {
		t, _ := s.Tensors.Tensor(name)
		head := strings.HasSuffix(name, "embed_tokens.weight") || name == "lm_head.weight"
		if len(t.Shape) < 2 || IsOtherSense(name) || strings.Contains(name, "mtp.") || head && tied && counted {
			continue
		}
		counted = counted || head
		w, _ := backend.Weights{Parts: []weight.Tensor{t}, Format: format, Head: head || strings.Contains(name, "embed_tokens")}.Sorted()
		bytes += policy.Choose(w).Bytes(t.Rows() * t.Cols())
	}
	return bytes
}

// FormatWithin finds the finest format whose weights take at most limit bytes. Its name is the value for --quant.
// If there is none, it gives the smallest.
func (s Source) FormatWithin(limit int) (name string, bytes int, fits bool) {
	for _, f := range []struct {
		name   string
		format backend.Format
	}{{"bf16", backend.BF16}, {"q8", backend.Q8}, {"q4", backend.Q4}} {
		if name, bytes = f.name, s.WeightBytes(f.format); bytes <= limit {
			return name, bytes, true
		}
	}
	return name, bytes, false
}

// IsOtherSense reports whether a tensor belongs to a multimodal checkpoint's vision or hearing.
func IsOtherSense(name string) bool {
	part, _, _ := strings.Cut(strings.TrimPrefix(name, "model."), ".")
	return slices.Contains([]string{"visual", "vision_tower", "audio_tower", "vision_embedder", "embed_vision", "embed_audio"}, part)
}

func isTied(config []byte) bool {
	var c struct {
		Tied bool `json:"tie_word_embeddings"`
		Text struct {
			Tied bool `json:"tie_word_embeddings"`
		} `json:"text_config"`
	}
	_ = json.Unmarshal(config, &c) // A broken config is reported when it is loaded.
	return c.Tied || c.Text.Tied
}
