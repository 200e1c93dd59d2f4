package load

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
)

// Blocks loads the blocks under "layers", stopping at the first error.
func (s Scope) Blocks(c *Config, load func(w Scope, layer int) layers.Block) []layers.Block {
	var blocks []layers.Block
	for i := 0; i < c.Layers && !s.Failed(); i++ {
		blocks = append(blocks, load(s.In("layers", i), i))
	}
	return blocks
}

// Norm loads an RMS norm.
func (s Scope) Norm(name string, size int, epsilon float32) backend.Norm {
	return backend.Norm{Weight: s.Vector(name+".weight", size), Epsilon: epsilon}
}

// CentredNorm loads an RMS norm that scales by 1 + w.
func (s Scope) CentredNorm(name string, size int, epsilon float32) backend.Norm {
	scale := s.Floats(name+".weight", size)
	for i := range scale {
		scale[i]++
	}
	return backend.Norm{Weight: s.Upload(scale, size), Epsilon: epsilon}
}

// BareNorm is an RMS norm without weights.
func (l *Loader) BareNorm(size int, epsilon float32) backend.Norm {
	return backend.Norm{Weight: l.Upload(slices.Repeat([]float32{1}, size), size), Epsilon: epsilon}
}

// ScaledNorm is an RMS norm whose weights are a tensor's times a factor.
func (s Scope) ScaledNorm(tensor string, size int, epsilon, factor float32) backend.Norm {
	scale := s.Floats(tensor, size)
	for i := range scale {
		scale[i] *= factor
	}
	return backend.Norm{Weight: s.Upload(scale, size), Epsilon: epsilon}
}

// Vector loads a tensor of one axis as a row.
func (s Scope) Vector(name string, size int) backend.Tensor {
	return s.Upload(s.Floats(name, size), size)
}

// A Part is one projection of a fused Linear: its name and its output channels.
type Part struct {
	Name string
	Out  int
}

// Linear loads projections of the same input as one matrix, so that they are one operation.
func (s Scope) Linear(in int, bias bool, parts ...Part) layers.Linear {
	return s.linear(backend.Weights{}, in, bias, parts...)
}

func (s Scope) linear(w backend.Weights, in int, bias bool, parts ...Part) layers.Linear {
	var biases []float32
	for _, part := range parts {
		w.Parts = append(w.Parts, s.Tensor(part.Name+".weight", part.Out, in))
		if bias {
			biases = append(biases, s.Floats(part.Name+".bias", part.Out)...)
		}
	}
	var linear layers.Linear
	w.Format = cmp.Or(w.Format, s.Format)
	if device, ok := s.Device.(backend.Packer); ok && device.Policy().SmallerApart(w) {
		linear.Apart, w.Gated = true, false
	}
	linear.Weights = s.Pack(w)
	if bias {
		linear.Bias = s.Upload(biases, len(biases))
	}
	return linear
}

// MLP loads gate_proj, up_proj and down_proj.
func (s Scope) MLP(hidden, intermediate int, bias bool) *layers.MLP {
	s.FailConfig(CheckSizes(Size{"intermediate_size", intermediate, 1 << 20}))
	gated := backend.Weights{Gated: true}
	return &layers.MLP{
		GateUp: s.linear(gated, hidden, bias, Part{"gate_proj", intermediate}, Part{"up_proj", intermediate}),
		Down:   s.Linear(intermediate, bias, Part{"down_proj", hidden}),
	}
}

// NewAttention declares a layer's keys and values. The caller loads the weights.
func (l *Loader) NewAttention(c *Config, window int) *layers.Attention {
	state, layer := l.Declare(backend.StateSpec{Name: kvName(window), KV: backend.KVLayout{Heads: c.KVHeads, Dim: c.HeadDim}, Window: window})
	return &layers.Attention{Heads: c.Heads, Window: window, Layout: &l.states[state].KV, State: state, Layer: layer}
}

// ShareAttention is NewAttention for a layer that reads the keys and values of the last one of its kind.
func (l *Loader) ShareAttention(c *Config, window int) *layers.Attention {
	state := l.findState(kvName(window))
	if state < 0 {
		l.FailConfig(fmt.Errorf("a layer shares the state %s, which no earlier layer has", kvName(window)))
		return &layers.Attention{}
	}
	layout := &l.states[state].KV
	if layout.Dim != c.HeadDim || c.Heads%layout.Heads != 0 {
		l.FailConfig(fmt.Errorf("%d heads of size %d cannot read %d key heads of size %d", c.Heads, c.HeadDim, layout.Heads, layout.Dim))
	}
	return &layers.Attention{
		Projects: layers.QueriesAlone, Heads: c.Heads, Window: l.states[state].Window, Layout: layout, State: state, Layer: layout.Layers - 1,
	}
}

func kvName(window int) string {
	if window > 0 {
		return "sliding_kv"
	}
	return "kv"
}

// AttentionOptions are the ways in which families differ.
type AttentionOptions struct {
	Window              int
	QKVBias, OutputBias bool
	QKNorm              bool
	// Inputs is the width of what it reads, if that is not the hidden size.
	Inputs int
}

// Attention loads q_proj, k_proj, v_proj and o_proj, and q_norm and k_norm if asked.
func (s Scope) Attention(c *Config, o AttentionOptions) *layers.Attention {
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	a := s.NewAttention(c, o.Window)
	a.QKV = s.Linear(cmp.Or(o.Inputs, c.Hidden), o.QKVBias, Part{"q_proj", queries}, Part{"k_proj", keys}, Part{"v_proj", keys})
	a.Output = s.Linear(queries, o.OutputBias, Part{"o_proj", c.Hidden})
	if o.QKNorm {
		a.QNorm, a.KNorm = s.Norm("q_norm", c.HeadDim, c.Epsilon), s.Norm("k_norm", c.HeadDim, c.Epsilon)
	}
	return a
}

// GatedAttention loads Qwen3.5's, which multiplies attention's result by the sigmoid of a gate. In each head of q_proj
// the gate follows the query; here all gates move behind the values.
func (s Scope) GatedAttention(c *Config) *layers.Attention {
	queries, keys := c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	var qkv, gates backend.Weights
	both := s.Tensor("q_proj.weight", 2*queries, c.Hidden)
	for head := range c.Heads {
		qkv.Parts = append(qkv.Parts, both.Slice(2*head*c.HeadDim, c.HeadDim))
		gates.Parts = append(gates.Parts, both.Slice((2*head+1)*c.HeadDim, c.HeadDim))
	}
	qkv.Parts = append(qkv.Parts, s.Tensor("k_proj.weight", keys, c.Hidden), s.Tensor("v_proj.weight", keys, c.Hidden))
	qkv.Parts = append(qkv.Parts, gates.Parts...)

	a := s.NewAttention(c, 0)
	a.QKV = layers.Linear{Weights: s.Pack(qkv)}
	a.Output = s.Linear(queries, false, Part{"o_proj", c.Hidden})
	a.QNorm, a.KNorm = s.CentredNorm("q_norm", c.HeadDim, c.Epsilon), s.CentredNorm("k_norm", c.HeadDim, c.Epsilon)
	return a
}
