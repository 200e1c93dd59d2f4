package gemma4

import (
	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/nn"
)

// Model is Gemma 4 with its output head. It is a [target.Target], a [target.Head] and a [target.Capturer].
// Close frees its weights.
type Model struct {
	// Deprecated: Call its methods on the Model itself.
	*nn.Model
	// Inner is the model without its head.
	Inner ModelInner
}

// CallCapturing is [ModelInner.CallCapturing].
func (m *Model) CallCapturing(inputs []int32, c *cache.Cache, layerIDs []int) ([]float32, capture.States, error) {
	return m.Inner.CallCapturing(inputs, c, layerIDs)
}

// NewCache is [ModelInner.NewCache].
func (m *Model) NewCache() *cache.Cache { return m.Inner.NewCache() }

// ModelInner is Gemma 4 without its output head: the embedding, the layers and the final norm.
type ModelInner struct {
	// Deprecated: Call its methods on the ModelInner itself.
	*nn.Inner
}

// CallCapturing runs tokens after the history in c and adds them to it. A nil cache means no history.
//
// It returns the final normed hidden states, laid out as [token, hidden], and for each id in layerIDs the
// residual stream after that 0-based layer, before the final norm. It computes no logits.
// The results belong to the caller.
func (m ModelInner) CallCapturing(inputs []int32, c *cache.Cache, layerIDs []int) ([]float32, capture.States, error) {
	return m.Inner.CallCapturing(inputs, c, layerIDs)
}

// NewCache returns an empty history for CallCapturing. Close it after use.
func (m ModelInner) NewCache() *cache.Cache { return m.Inner.NewCache() }
