package family

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/nn/load"
)

// marks are the keys by which a drafter's config.json is known, though its model_type may be a target's.
type marks struct {
	Architectures   []string        `json:"architectures"`
	DFlash          json.RawMessage `json:"dflash_config"`
	Speculators     string          `json:"speculators_model_type"`
	DraftVocabulary json.RawMessage `json:"draft_vocab_size"`
}

func readMarks(config []byte) (m marks) {
	_ = json.Unmarshal(config, &m) // a broken config is reported when it is loaded
	return m
}

func (m marks) named(parts ...string) bool {
	names := strings.ToLower(strings.Join(m.Architectures, " "))
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(names, part) })
}

// IsBlockDrafter reports whether a config.json is a block drafter's.
func IsBlockDrafter(config []byte) bool {
	m := readMarks(config)
	return m.DFlash != nil || m.Speculators != "" && m.Speculators != "eagle3" || m.named("dflash", "dspark", "dspine", "domino")
}

// IsEagle3 reports whether a config.json is an EAGLE-3 drafter's.
func IsEagle3(config []byte) bool {
	m := readMarks(config)
	return !IsBlockDrafter(config) && (m.Speculators == "eagle3" || m.DraftVocabulary != nil || m.named("eagle3"))
}

// IsAssistant reports whether a config.json is that of Gemma 4's assistant.
func IsAssistant(config []byte) bool {
	modelType := load.ModelType(config)
	return strings.HasPrefix(modelType, "gemma4") && strings.HasSuffix(modelType, "_assistant")
}

// IsDrafter reports whether a config.json is that of any drafter which cannot run alone.
func IsDrafter(config []byte) bool {
	return IsBlockDrafter(config) || IsEagle3(config) || IsAssistant(config)
}

// HasMTP reports whether a checkpoint has a head for multi-token prediction.
func HasMTP(tensors load.Tensors) bool {
	_, found := tensors.Tensor("mtp.fc.weight")
	return found
}

// IsMTPAlone reports whether a checkpoint has that head without the layers that it follows.
func IsMTPAlone(tensors load.Tensors) bool {
	return HasMTP(tensors) && !slices.ContainsFunc(tensors.Names(), func(name string) bool {
		return strings.HasPrefix(name, "model.") && strings.Contains(name, ".layers.")
	})
}
