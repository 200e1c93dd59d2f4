package qwen35

import (
	"math"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
)

// deltaNet is the gated delta net:
//
//	m, z, a, b = projections of norm(x)
//	q, k, v    = silu(causal convolution of m)
//	x         += output(delta rule(q, k, v; decay from a, step from b), normed and gated by z)
type deltaNet struct {
	input, output layers.Linear
	conv          backend.Conv      // but for its rows
	rule          backend.DeltaRule // likewise
}

func (c *config) deltaNet(w load.Scope) *deltaNet {
	values := c.ValueHeads * c.ValueDim
	channels := 2*c.KeyHeads*c.KeyDim + values
	d := &deltaNet{
		input: w.Linear(c.Hidden, false,
			load.Part{Name: "in_proj_qkv", Out: channels}, load.Part{Name: "in_proj_z", Out: values},
			load.Part{Name: "in_proj_a", Out: c.ValueHeads}, load.Part{Name: "in_proj_b", Out: c.ValueHeads}),
		output: w.Linear(values, false, load.Part{Name: "out_proj", Out: c.Hidden}),
		conv: backend.Conv{
			Kernel: w.Upload(transpose(w.Floats("conv1d.weight", channels, 1, c.Taps), c.Taps), channels),
			Layout: backend.ConvLayout{Layers: c.deltaLayers, Channels: channels, Taps: c.Taps},
		},
		rule: backend.DeltaRule{
			Rate: w.Upload(decayRates(w.Floats("A_log", c.ValueHeads)), c.ValueHeads),
			Bias: w.Upload(w.Floats("dt_bias", c.ValueHeads), c.ValueHeads),
			Norm: w.Norm("norm", c.ValueDim, c.Epsilon), // the one norm that is not zero-centred
			Layout: backend.DeltaLayout{
				Layers: c.deltaLayers, KeyHeads: c.KeyHeads, ValueHeads: c.ValueHeads, KeyDim: c.KeyDim, ValueDim: c.ValueDim,
			},
		},
	}
	d.conv.State, d.conv.Layer = w.Declare(backend.StateSpec{Name: "conv_cache", Recurrence: d.conv.Layout})
	d.rule.State, d.rule.Layer = w.Declare(backend.StateSpec{Name: "recurrent", Recurrence: d.rule.Layout})
	return d
}

func (d *deltaNet) Forward(p *layers.Pass, x backend.Tensor, norm backend.Norm) {
	conv, rule := d.conv, d.rule
	channels, heads := conv.Layout.Channels, rule.Layout.ValueHeads
	keys, values := rule.Layout.KeyHeads*rule.Layout.KeyDim, heads*rule.Layout.ValueDim
	projected := d.input.Apply(p, x, norm)

	conv.In, conv.Out = projected.Columns(0, channels), p.New(x.Rows, channels)
	p.Conv(conv)

	rule.Q, rule.K, rule.V = conv.Out.Columns(0, keys), conv.Out.Columns(keys, keys), conv.Out.Columns(2*keys, values)
	rule.Z = projected.Columns(channels, values)
	rule.A, rule.B = projected.Columns(channels+values, heads), projected.Columns(channels+values+heads, heads)
	rule.Out = p.New(x.Rows, values)
	p.DeltaRule(rule)

	d.output.AddTo(p, x, rule.Out)
}

func decayRates(logs []float32) []float32 {
	for i, log := range logs {
		logs[i] = -float32(math.Exp(float64(log)))
	}
	return logs
}

func transpose(values []float32, cols int) []float32 {
	out, rows := make([]float32, len(values)), len(values)/cols
	for i, value := range values {
		out[i%cols*rows+i/cols] = value
	}
	return out
}
