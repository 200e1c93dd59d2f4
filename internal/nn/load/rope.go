package load

import (
	"cmp"
	"fmt"
	"math"

	"github.com/specdec/specdec/target"
)

// RopeConfig has both spellings of the rotary settings: rope_parameters, and the older keys beside it.
type RopeConfig struct {
	RopeParameters *ropeParameters `json:"rope_parameters"`
	RopeScaling    *ropeParameters `json:"rope_scaling"`
	RopeTheta      float64         `json:"rope_theta"`
	RotaryFraction float64         `json:"partial_rotary_factor"`

	// Rope is what they come to, after Check.
	Rope target.RoPEInput `json:"-"`
}

type ropeParameters struct {
	Type            string  `json:"rope_type"`
	OldType         string  `json:"type"`
	Theta           float64 `json:"rope_theta"`
	RotaryFraction  float64 `json:"partial_rotary_factor"`
	Factor          float64 `json:"factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`

	LowFrequency  float64 `json:"low_freq_factor"` // Llama 3
	HighFrequency float64 `json:"high_freq_factor"`

	BetaFast        float64 `json:"beta_fast"` // YaRN
	BetaSlow        float64 `json:"beta_slow"`
	AttentionFactor float64 `json:"attention_factor"`
	MScale          float64 `json:"mscale"`
	MScaleAllDim    float64 `json:"mscale_all_dim"`
	Truncate        *bool   `json:"truncate"`

	Factors []float64 `json:"factors"` // GGUF stores a divisor for each frequency
}

func (c *Config) resolveRope() error {
	p := *cmp.Or(c.RopeScaling, c.RopeParameters, &ropeParameters{})
	if c.RopeParameters != nil {
		p.Theta = cmp.Or(p.Theta, c.RopeParameters.Theta)
	}
	p.Theta = cmp.Or(p.Theta, c.RopeTheta, 10000)
	p.OriginalContext = cmp.Or(p.OriginalContext, float64(c.Context))
	kind := cmp.Or(p.Type, p.OldType, "default")
	dim := int(float64(c.HeadDim) * cmp.Or(p.RotaryFraction, c.RotaryFraction, 1))
	turning := dim / 2
	if kind == "proportional" && dim <= c.HeadDim { // Pairs span the whole head, and the slowest stand still.
		dim = c.HeadDim
	}
	if turning < 1 || dim > c.HeadDim || dim%2 != 0 {
		return fmt.Errorf("head_dim and partial_rotary_factor give %d rotary channels, not an even number up to %d", dim, c.HeadDim)
	}

	// Each kind of scaling divides frequency i by something.
	var divisor func(i int, frequency float64) float64
	switch kind {
	case "default":
		divisor = func(int, float64) float64 { return 1 }
	case "linear":
		divisor = func(int, float64) float64 { return p.Factor }
	case "proportional":
		divisor = func(int, float64) float64 { return cmp.Or(p.Factor, 1) }
	case "llama3":
		divisor = p.llama3
	case "yarn":
		p.Factor = cmp.Or(p.Factor, float64(c.Context)/p.OriginalContext)
		divisor, c.Rope.Scale = p.yarn(dim), float32(p.yarnAttentionFactor())
		c.Context = max(c.Context, int(min(p.Factor*p.OriginalContext, 1<<30)))
	case "factors":
		if len(p.Factors) != dim/2 {
			return fmt.Errorf("rope_scaling has %d factors for %d frequencies", len(p.Factors), dim/2)
		}
		divisor = func(i int, _ float64) float64 { return p.Factors[i] }
	default:
		return fmt.Errorf("rope_type %q is not supported, only default, linear, llama3, yarn and proportional", kind)
	}

	c.Rope.Frequencies = make([]float32, dim/2)
	for i := range turning {
		// Rounded step by step as transformers does: a last bit shows at long positions.
		plain := float64(1 / float32(math.Pow(p.Theta, float64(float32(2*i)/float32(dim)))))
		scaled := plain / divisor(i, plain)
		if !(scaled > 0 && scaled <= math.MaxFloat32) {
			return fmt.Errorf("rope_theta %g with scaling factor %g gives no usable frequencies", p.Theta, p.Factor)
		}
		c.Rope.Frequencies[i] = float32(scaled)
	}
	return nil
}

// llama3 slows the frequencies that turn few times in the original context.
func (p ropeParameters) llama3(_ int, frequency float64) float64 {
	turns := p.OriginalContext * frequency / (2 * math.Pi)
	return p.blend((p.HighFrequency - turns) / (p.HighFrequency - p.LowFrequency))
}

// yarn does the same along a ramp over the channels.
func (p ropeParameters) yarn(dim int) func(int, float64) float64 {
	channel := func(turns float64) float64 {
		return float64(dim) * math.Log(p.OriginalContext/(turns*2*math.Pi)) / (2 * math.Log(p.Theta))
	}
	low, high := channel(cmp.Or(p.BetaFast, 32)), channel(cmp.Or(p.BetaSlow, 1))
	if p.Truncate == nil || *p.Truncate {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low, high = max(low, 0), min(high, float64(dim-1))
	return func(i int, _ float64) float64 { return p.blend((float64(i) - low) / cmp.Or(high-low, 0.001)) }
}

// blend is the divisor of a frequency of which the given share is slowed by Factor.
func (p ropeParameters) blend(slowed float64) float64 {
	slowed = min(max(slowed, 0), 1)
	return 1 / (1 - slowed + slowed/p.Factor)
}

func (p ropeParameters) yarnAttentionFactor() float64 {
	scale := func(m float64) float64 { return 0.1*m*math.Log(max(p.Factor, 1)) + 1 }
	if p.MScale != 0 && p.MScaleAllDim != 0 {
		return cmp.Or(p.AttentionFactor, scale(p.MScale)/scale(p.MScaleAllDim))
	}
	return cmp.Or(p.AttentionFactor, scale(1))
}
