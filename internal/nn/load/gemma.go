package load

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/target"
)

// GemmaConfig describes the layers of Gemma 4, which its drafters have too. Its two kinds of attention differ in
// their heads and their rotary tables.
type GemmaConfig struct {
	Config
	HiddenActivation string  `json:"hidden_activation"`
	LogitCap         float32 `json:"final_logit_softcapping"`
	Bidirectional    string  `json:"use_bidirectional_attention"`

	GlobalHeadDim int  `json:"global_head_dim"`
	GlobalKVHeads int  `json:"num_global_key_value_heads"`
	KeysAsValues  bool `json:"attention_k_eq_v"`
	SharedLayers  int  `json:"num_kv_shared_layers"`
	DoubleWide    bool `json:"use_double_wide_mlp"`

	Ropes map[string]json.RawMessage `json:"rope_parameters"`
	// OldRopes is an older name for Ropes, and wins, as in transformers.
	OldRopes map[string]json.RawMessage `json:"rope_scaling"`
	// PerLayer is how newer versions of transformers save the global heads.
	PerLayer map[string]map[string]int `json:"per_layer_config"`

	// After Check, these are the Config as each kind of layer has it.
	Sliding, Full Config `json:"-"`
}

// GemmaDefaults are transformers'.
func GemmaDefaults() GemmaConfig {
	return GemmaConfig{
		Config:        Config{KVHeads: 4, HeadDim: 256, Context: 131072, SlidingWindow: new(512), Tied: true},
		GlobalHeadDim: 512,
	}
}

// Check fills in transformers' defaults and refuses what is senseless or unsupported.
func (c *GemmaConfig) Check() error {
	c.Activation = "" // Gemma does not read hidden_act.
	switch err := c.Config.Check(); {
	case err != nil:
		return err
	case c.HiddenActivation != "" && c.HiddenActivation != "gelu_pytorch_tanh":
		return fmt.Errorf("hidden_activation %q is not supported, only gelu_pytorch_tanh", c.HiddenActivation)
	case c.Bidirectional == "all":
		return errors.New("use_bidirectional_attention is \"all\", so this model embeds texts and cannot continue them")
	case c.LogitCap < 0:
		return errors.New("final_logit_softcapping must not be negative")
	case c.SharedLayers < 0 || c.SharedLayers > c.Layers:
		return fmt.Errorf("num_kv_shared_layers is %d, of %d layers", c.SharedLayers, c.Layers)
	}
	for len(c.LayerTypes) < c.Layers {
		c.LayerTypes = append(c.LayerTypes, SlidingAttention)
		if len(c.LayerTypes)%6 == 0 {
			c.LayerTypes[len(c.LayerTypes)-1] = FullAttention
		}
	}
	c.LayerTypes[c.Layers-1] = FullAttention // transformers overrules the config here.

	c.Sliding, c.Full = c.Config, c.Config
	if c.PerLayer == nil {
		c.Full.HeadDim = c.GlobalHeadDim
	}
	if c.PerLayer == nil && c.KeysAsValues {
		c.Full.KVHeads = cmp.Or(c.GlobalKVHeads, c.KVHeads)
	}
	return cmp.Or(c.readPerLayer(),
		c.checkKind(&c.Sliding, SlidingAttention, ropeParameters{Theta: 1e4}),
		c.checkKind(&c.Full, FullAttention, ropeParameters{Type: "proportional", Theta: 1e6, RotaryFraction: 0.25}))
}

// readPerLayer needs all layers of a kind to agree, since they share a state.
func (c *GemmaConfig) readPerLayer() error {
	if c.PerLayer == nil {
		return nil
	}
	byLayer := map[int]map[string]int{}
	for key, settings := range c.PerLayer {
		layer, err := strconv.Atoi(key)
		if err != nil {
			return fmt.Errorf("per_layer_config has the key %.40q, which is no layer's number", key)
		}
		for name := range settings {
			if name != "head_dim" && name != "num_key_value_heads" {
				return fmt.Errorf("per_layer_config sets %.40q, but only head_dim and num_key_value_heads are supported", name)
			}
		}
		byLayer[layer] = settings
	}
	seen := map[*Config]bool{}
	for layer := range c.Layers {
		kind := c.Kind(layer)
		dim, heads := cmp.Or(byLayer[layer]["head_dim"], c.HeadDim), cmp.Or(byLayer[layer]["num_key_value_heads"], c.KVHeads)
		if seen[kind] && (dim != kind.HeadDim || heads != kind.KVHeads) {
			return fmt.Errorf("per_layer_config gives layer %d other heads than the earlier layers of its type, which is not supported", layer)
		}
		kind.HeadDim, kind.KVHeads, seen[kind] = dim, heads, true
	}
	return nil
}

func (c *GemmaConfig) checkKind(kind *Config, name string, usual ropeParameters) error {
	kind.RopeConfig = RopeConfig{RopeParameters: &usual}
	key, ropes := "rope_parameters", c.Ropes
	if len(c.OldRopes) > 0 {
		key, ropes = "rope_scaling", c.OldRopes
	}
	if ropes != nil {
		kind.RopeParameters = nil
		if err := Decode(key, ropes[name], &kind.RopeParameters); err != nil {
			return err
		}
	}
	if kind.RopeParameters == nil && slices.Contains(c.LayerTypes, name) {
		return fmt.Errorf("%s lacks %s", key, name)
	}
	if err := kind.Check(); err != nil {
		return fmt.Errorf("for %s: %w", name, err)
	}
	return nil
}

// Kind is the Config of a layer's kind.
func (c *GemmaConfig) Kind(layer int) *Config {
	if c.LayerTypes[layer] == FullAttention {
		return &c.Full
	}
	return &c.Sliding
}

// RotaryTables lists a pass's tables, in the order in which GemmaAttention expects them.
func (c *GemmaConfig) RotaryTables() []target.RoPEInput {
	return []target.RoPEInput{c.Full.Rope, c.Sliding.Rope}
}

// EmbeddingScale is √hidden.
func (c *GemmaConfig) EmbeddingScale() float32 { return float32(math.Sqrt(float64(c.Hidden))) }

func (c *GemmaConfig) shares(layer int) bool { return layer >= c.Layers-c.SharedLayers }

// GemmaBlock loads attention and then the MLP, each between two norms, and the scalar that multiplies the result.
func (s Scope) GemmaBlock(c *GemmaConfig, layer int) layers.Sandwiches {
	norm := func(name string) backend.Norm { return s.Norm(name, c.Hidden, c.Epsilon) }
	return layers.Sandwiches{
		{Before: norm("input_layernorm"), Branch: s.In("self_attn").GemmaAttention(c, layer, c.Hidden), After: norm("post_attention_layernorm")},
		s.GemmaMLP(c, layer),
	}
}

// GemmaMLP loads the second half of a block.
func (s Scope) GemmaMLP(c *GemmaConfig, layer int) layers.Sandwich {
	width := c.Intermediate
	if c.DoubleWide && c.shares(layer) {
		width *= 2
	}
	mlp := s.In("mlp").MLP(c.Hidden, width, false)
	mlp.GateUp.Activation = backend.GeGLU()
	half := layers.Sandwich{
		Before: s.Norm("pre_feedforward_layernorm", c.Hidden, c.Epsilon), Branch: mlp,
		After: s.Norm("post_feedforward_layernorm", c.Hidden, c.Epsilon),
	}
	if scalar := s.Floats("layer_scalar", 1); scalar != nil {
		half.Scale = cmp.Or(scalar[0], math.SmallestNonzeroFloat32)
	}
	return half
}

// GemmaAttention loads attention with unscaled scores, and with a norm on each head of queries, keys and values.
// It reads so many inputs.
func (s Scope) GemmaAttention(c *GemmaConfig, layer, inputs int) *layers.Attention {
	kind := c.Kind(layer)
	window, err := c.Window(layer)
	s.FailConfig(err)
	queries, keys := c.Heads*kind.HeadDim, kind.KVHeads*kind.HeadDim
	parts := []Part{{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}

	var a *layers.Attention
	if c.shares(layer) {
		a, parts = s.ShareAttention(kind, window), parts[:1]
		s.Ignore(s.prefix+"k_", s.prefix+"v_") // Released checkpoints still have them.
	} else {
		a = s.NewAttention(kind, window)
		a.KNorm, a.VNorm = s.Norm("k_norm", kind.HeadDim, c.Epsilon), s.BareNorm(kind.HeadDim, c.Epsilon)
		if c.KeysAsValues && kind == &c.Full {
			a.Projects, parts = layers.KeysAsValues, parts[:2]
		}
	}
	a.QKV, a.QNorm = s.Linear(inputs, c.AttentionBias, parts...), s.Norm("q_norm", kind.HeadDim, c.Epsilon)
	a.Output, a.Scale = s.Linear(queries, c.AttentionBias, Part{"o_proj", c.Hidden}), 1
	a.Rotary.Cols = 2 * len(kind.Rope.Frequencies)
	if kind == &c.Sliding {
		a.Rotary.First = 2 * len(c.Full.Rope.Frequencies)
	}
	return a
}

// ReadGemmaDrafter reads the config of a drafter whose layers are all of Gemma's full kind, as DeepSpec's for Gemma 4
// are. It gives c their heads and rotary table. For any other drafter it returns nil.
func (l *Loader) ReadGemmaDrafter(c *Config) *GemmaConfig {
	if !strings.HasPrefix(ModelType(l.Config), "gemma4") || l.Failed() {
		return nil
	}
	g := gemmaDrafter{GemmaDefaults()}
	if l.ReadConfig(&g) != nil {
		return nil
	}
	c.HeadDim, c.KVHeads, c.RopeConfig = g.Full.HeadDim, g.Full.KVHeads, g.Full.RopeConfig
	return &g.GemmaConfig
}

type gemmaDrafter struct{ GemmaConfig }

// Check drops what the trainer copied from the target's config and never read.
func (g *gemmaDrafter) Check() error {
	g.PerLayer, g.SharedLayers, g.LayerTypes = nil, 0, slices.Repeat([]string{FullAttention}, min(max(g.Layers, 0), maxLayers))
	return g.GemmaConfig.Check()
}
