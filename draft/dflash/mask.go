package dflash

import (
	"cmp"
	"errors"
	"slices"

	"github.com/specdec/specdec/internal/nn/load"
)

// A mask is what a layer's rows see.
type mask struct {
	window     int  // 0 for all context
	fromAnchor bool // the window is counted from the anchor, not from each row
	causal     bool // within the block
}

// anchorWindow is the window that the spans must apply, since attention counts from each row.
func (m mask) anchorWindow() int {
	if m.fromAnchor {
		return m.window
	}
	return 0
}

// maskSettings are the keys that shape the masks, beside Qwen's own. Trainers have five names for causality.
type maskSettings struct {
	IsCausal    *bool `json:"is_causal"`
	Causal      *bool `json:"causal"`
	CausalHead  *bool `json:"causal_head"`
	QueryCausal *bool `json:"dflash_query_causal"`
	BlockCausal *bool `json:"draft_block_causal"`
	AllSliding  bool  `json:"use_swa"`
	Span        *int  `json:"swa_window_size"`
}

// mask follows vLLM. A layer that layer_types calls sliding is causal unless a key says otherwise. use_swa makes
// every layer slide if layer_types names none that does, and leaves them bidirectional.
func (c *config) mask(layer int) (mask, error) {
	layers := c.Config
	layers.SlidingWindow = cmp.Or(c.Span, c.SlidingWindow)
	window, err := layers.Window(layer)
	m := mask{window: window, fromAnchor: c.Algorithm != "", causal: window > 0 && !c.SlidingNonCausal}
	if c.AllSliding && !slices.Contains(c.LayerTypes, load.SlidingAttention) {
		m.window, m.causal = layers.WindowSize(), false
		if m.window == 0 {
			err = errors.New("use_swa is set, but neither swa_window_size nor sliding_window is")
		}
	}
	m.causal = *cmp.Or(c.IsCausal, c.Causal, c.CausalHead, c.QueryCausal, c.BlockCausal, &m.causal)
	return m, err
}
