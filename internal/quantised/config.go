package quantised

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const useAnother = "use the model's BF16 release with --quant, or its FP8, AWQ, GPTQ or GGUF release"

// A Config is what config.json says of quantised tensors. It holds only what their names and shapes leave open,
// since tools let each layer have settings of its own.
type Config struct {
	Method string `json:"quant_method"`
	mlxSettings
	Symmetric *bool `json:"sym"`
	Block     []int `json:"weight_block_size"`

	// Each tool has its own key for a variant of its layout.
	Version          any    `json:"version"`
	CheckpointFormat string `json:"checkpoint_format"`
	Format           string `json:"format"`
	Algorithm        string `json:"quant_algo"`
	PackingFormat    string `json:"packing_format"`
	DataType         string `json:"data_type"`

	Groups map[string]struct {
		Format  string `json:"format"`
		Weights struct {
			Bits      int   `json:"num_bits"`
			Symmetric *bool `json:"symmetric"`
			GroupSize int   `json:"group_size"`
			Block     []int `json:"block_structure"`
		} `json:"weights"`
	} `json:"config_groups"`
	Sparsity struct {
		Format string `json:"format"`
	} `json:"sparsity_config"`
	Transforms struct {
		Groups map[string]struct {
			Apply []struct {
				Location string `json:"location"`
			} `json:"apply"`
		} `json:"config_groups"`
	} `json:"transform_config"`

	// The keys are GPTQModel's and AutoRound's. No tensor shows that such a model needs more than its weights.
	Rotation       any `json:"rotation"`
	RotationConfig any `json:"rotation_config"`
	SpinQuant      any `json:"spinquant_config"`
	Adapter        any `json:"adapter"`

	modules map[string]json.RawMessage // MLX lists a module's own settings under its name.
}

type mlxSettings struct {
	Bits      float64 `json:"bits"` // Some methods that we refuse have fractions.
	GroupSize int     `json:"group_size"`
}

// ParseConfig reads config.json, and refuses a quantisation that Join cannot decode.
func ParseConfig(text []byte) (*Config, error) {
	type keys struct {
		Usual *json.RawMessage `json:"quantization_config"`
		Old   *json.RawMessage `json:"compression_config"`
		MLX   *json.RawMessage `json:"quantization"`
	}
	var outer struct {
		keys
		Text keys `json:"text_config"`
	}
	if err := json.Unmarshal(text, &outer); err != nil {
		return nil, err
	}
	c := &Config{}
	if outer.MLX != nil && !bytes.HasPrefix(*outer.MLX, []byte("{")) { // Others use that key for a remark.
		outer.MLX = nil
	}
	own := cmp.Or(outer.MLX, outer.Usual, outer.Old, outer.Text.Usual)
	if own == nil {
		return c, nil
	}
	if json.Unmarshal(*own, &c.modules) != nil {
		return nil, errors.New("quantization_config is not a JSON object")
	}
	err := json.Unmarshal(*own, c)
	if as, ok := autoRoundLayouts[c.PackingFormat]; ok && c.Method == "auto-round" && cmp.Or(c.DataType, "int") == "int" {
		c.Method, c.CheckpointFormat = as[0], as[1]
	}
	return c, cmp.Or(c.checkLayout(), c.checkComplete(), err) // A method that we refuse may give the keys other types.
}

// autoRoundLayouts has the method and layout in which AutoRound packs its integers.
var autoRoundLayouts = map[string][2]string{
	"auto_round:auto_gptq": {"gptq", "gptq"}, "auto_round:auto_awq": {"awq", "gemm"},
	"auto_round:gptqmodel": {"gptq", "gptq_v2"}, "auto_round": {"gptq", "gptq_v2"},
}

func (c *Config) checkLayout() error {
	variants, supported := []string{cmp.Or(c.CheckpointFormat, c.Format)}, ""
	switch c.Method {
	case "", "fp8", "fbgemm_fp8", "mxfp4", "modelopt": // MLX names no method.
		return nil
	case "auto-round":
		variants = []string{c.PackingFormat + " " + c.DataType}
	case "awq":
		version, _ := c.Version.(string)
		variants, supported = append(variants, strings.ToLower(version)), "gemm"
	case "gptq":
		supported = "gptq gptq_v2"
	case "compressed-tensors":
		supported = "dense mixed-precision float-quantized int-quantized naive-quantized pack-quantized " +
			"nvfp4-pack-quantized mxfp4-pack-quantized mxfp8-quantized"
		variants = append(variants, c.Sparsity.Format)
		for _, name := range slices.Sorted(maps.Keys(c.Groups)) {
			variants = append(variants, c.Groups[name].Format)
		}
	default:
		return fmt.Errorf("quantization_config has quant_method %.40q, which is not supported; %s", c.Method, useAnother)
	}
	for _, variant := range variants {
		if variant != "" && !slices.Contains(strings.Fields(supported), variant) {
			return fmt.Errorf("quantization_config has the layout %.40q of %s, which is not supported; %s", variant, c.Method, useAnother)
		}
	}
	return nil
}

// changesInputs matches ModelOpt's algorithms that scale a layer's input, or add a product to its output.
var changesInputs = regexp.MustCompile(`_(AWQ|SQ|SVD)`)

// checkComplete refuses a model whose matrices alone would compute something else.
func (c *Config) checkComplete() error {
	rotates := c.Rotation != nil || c.RotationConfig != nil || c.SpinQuant != nil
	for _, group := range c.Transforms.Groups {
		for _, transform := range group.Apply {
			rotates = rotates || !strings.HasPrefix(transform.Location, "weight_") // Those are already part of the weights.
		}
	}
	var what string
	switch {
	case rotates:
		what = "rotates activations"
	case c.Adapter != nil:
		what = "adds an adapter"
	case changesInputs.MatchString(c.Algorithm):
		what = fmt.Sprintf("has quant_algo %.40q", c.Algorithm)
	default:
		return nil
	}
	return fmt.Errorf("quantization_config %s, which is not supported; %s", what, useAnother)
}

// describes reports whether one of compressed-tensors' groups has such integers, or the config lists none.
func (c *Config) describes(bits int, hasZeros bool) bool {
	for _, group := range c.Groups {
		if w := group.Weights; w.Bits == bits && (hasZeros || w.Symmetric == nil || *w.Symmetric) {
			return true
		}
	}
	return len(c.Groups) == 0
}

// extents lists the heights and widths that the config gives to weights which share a scale.
func (c *Config) extents() (heights, widths []int) {
	add := func(group int, block []int) {
		widths = append(widths, group)
		if len(block) == 2 {
			heights, widths = append(heights, block[0]), append(widths, block[1])
		}
	}
	add(c.GroupSize, c.Block)
	for _, name := range slices.Sorted(maps.Keys(c.Groups)) {
		add(c.Groups[name].Weights.GroupSize, c.Groups[name].Weights.Block)
	}
	return heights, widths
}

// mlx gives a module's settings.
func (c *Config) mlx(module string) mlxSettings {
	settings := c.mlxSettings
	_ = json.Unmarshal(c.modules[module], &settings) // A module that has the usual settings is absent, or true.
	return settings
}
