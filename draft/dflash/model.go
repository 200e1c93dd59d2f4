package dflash

import (
	"errors"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
)

// model is DFlash (arXiv 2602.06036): a few Qwen3 layers that fill in a block of masks in one pass.
// The target's hidden states enter every layer as extra keys and values.
type model struct {
	fuse        layers.Linear
	contextNorm backend.Norm
	layers      []layer
	norm        backend.Norm
	layout      backend.KVLayout
	spine       *spine // DSpine only
}

type layer struct {
	attentionNorm, mlpNorm  backend.Norm
	query, keyValue, output layers.Linear
	queryNorm, keyNorm      backend.Norm
	mlp                     *layers.MLP
	attentionConv, mlpConv  *convolution // DFlash2 only
	mask
	gemma
}

// gemma is what a layer has besides if it is one of Gemma 4's, as in DeepSpec's drafters for that model.
type gemma struct {
	valueNorm, afterAttention, afterMLP backend.Norm
	scoreScale, scale                   float32
}

func loadModel(w load.Scope, c *config) model {
	m := model{
		fuse:        w.Linear(len(c.Taps)*c.TargetHidden, false, load.Part{Name: "fc", Out: c.Hidden}),
		contextNorm: w.Norm("hidden_norm", c.Hidden, c.Epsilon),
		norm:        w.Norm("norm", c.Hidden, c.Epsilon),
	}
	for i := 0; i < c.Layers && !w.Failed(); i++ {
		m.layers = append(m.layers, loadLayer(w.In("layers", i), c, i))
	}
	m.spine = loadSpine(w, c)
	m.layout = backend.KVLayout{Layers: c.Layers, Heads: c.KVHeads, Dim: c.HeadDim, Exact: w.Exact()}
	return m
}

func loadLayer(w load.Scope, c *config, i int) layer {
	a, queries, keys := w.In("self_attn"), c.Heads*c.HeadDim, c.KVHeads*c.HeadDim
	mask, err := c.mask(i)
	w.FailConfig(err)
	keyValue := []load.Part{{Name: "k_proj", Out: keys}, {Name: "v_proj", Out: keys}}
	if c.gemma != nil && c.gemma.KeysAsValues {
		keyValue = keyValue[:1]
	}
	l := layer{
		attentionNorm: w.Norm("input_layernorm", c.Hidden, c.Epsilon),
		query:         a.Linear(c.Hidden, c.AttentionBias, load.Part{Name: "q_proj", Out: queries}),
		keyValue:      a.Linear(c.Hidden, c.AttentionBias, keyValue...),
		output:        a.Linear(queries, c.AttentionBias, load.Part{Name: "o_proj", Out: c.Hidden}),
		queryNorm:     a.Norm("q_norm", c.HeadDim, c.Epsilon),
		keyNorm:       a.Norm("k_norm", c.HeadDim, c.Epsilon),
		mlpNorm:       w.Norm("post_attention_layernorm", c.Hidden, c.Epsilon),
		attentionConv: loadConvolution(w.In("attention_conv"), c),
		mlpConv:       loadConvolution(w.In("mlp_conv"), c),
		mask:          mask,
	}
	if c.gemma == nil {
		l.mlp = w.In("mlp").MLP(c.Hidden, c.Intermediate, false)
		return l
	}
	half := w.GemmaMLP(c.gemma, i)
	l.gemma = gemma{valueNorm: w.BareNorm(c.HeadDim, c.Epsilon), afterAttention: l.mlpNorm, afterMLP: half.After, scoreScale: 1, scale: half.Scale}
	l.mlpNorm, l.mlp = half.Before, half.Branch.(*layers.MLP)
	if c.ConvTaps != 0 {
		w.FailConfig(errors.New("conv_kernel_size is not supported in layers of Gemma's kind"))
	}
	return l
}

// project turns the target's states at some positions into each layer's keys and values, side by side in out.
// All layers read the same context, without their input norms.
func (m *model) project(p *layers.Pass, out, taps backend.Tensor) {
	context := m.fuse.Apply(p, taps, backend.Norm{})
	p.Norm(context, context, m.contextNorm)
	for i, l := range m.layers {
		p.Linear(backend.Linear{Out: m.columnsOf(out, i), In: context, Weights: l.keyValue.Weights, Bias: l.keyValue.Bias})
	}
}

// store puts projected context in the pages of the pass's spans.
func (m *model) store(p *layers.Pass, projected backend.Tensor) {
	for i := range m.layers {
		p.Attention(m.keysAndValues(p, i, m.columnsOf(projected, i)))
	}
}

// projectedWidth is the columns of project's result.
func (m *model) projectedWidth() int {
	cols, _ := m.layers[0].keyValue.Weights.Shape()
	return len(m.layers) * cols
}

func (m *model) columnsOf(projected backend.Tensor, layer int) backend.Tensor {
	width := projected.Cols / len(m.layers)
	return projected.Columns(layer*width, width)
}

func (m *model) keysAndValues(p *layers.Pass, layer int, both backend.Tensor) backend.Attention {
	keys := m.layout.Heads * m.layout.Dim // If that is all, they are the values too.
	return backend.Attention{
		K: both.Columns(0, keys), V: both.Columns(both.Cols-keys, keys), KNorm: m.layers[layer].keyNorm, VNorm: m.layers[layer].valueNorm,
		Rotary: p.Rotary, Layout: m.layout, Layer: layer,
	}
}

// denoise runs blocks of embeddings through the layers, in place, up to the final norm.
func (m *model) denoise(p *layers.Pass, x backend.Tensor, blocks *rows) {
	mark := p.Mark()
	for i := range m.layers {
		l := &m.layers[i]
		p.Release(mark)
		if i == 0 || l.anchorWindow() != m.layers[i-1].anchorWindow() {
			p.Begin(blocks.within(l.anchorWindow()))
		}

		u, norm, kernel := l.attentionConv.before(p, x, l.attentionNorm)
		l.attentionConv.after(p, x, l.output, m.attend(p, i, u, norm), kernel, l.afterAttention, 0)

		u, norm, kernel = l.mlpConv.before(p, x, l.mlpNorm)
		l.mlpConv.after(p, x, l.mlp.Down, l.mlp.GateUp.Apply(p, u, norm), kernel, l.afterMLP, l.scale)
		p.Release(mark)
		m.spine.bridge(p, i, x)
	}
}

// attend lets each row see the context and its own block.
func (m *model) attend(p *layers.Pass, layer int, u backend.Tensor, norm backend.Norm) backend.Tensor {
	l := &m.layers[layer]
	a := m.keysAndValues(p, layer, l.keyValue.Apply(p, u, norm))
	a.Q, a.QNorm, a.Bidirectional = l.query.Apply(p, u, norm), l.queryNorm, !l.causal
	if !l.fromAnchor {
		a.Window = l.window
	}
	a.Out, a.Scale = p.New(u.Rows, a.Q.Cols), l.scoreScale
	p.Attention(a)
	return a.Out
}

// reach is how many positions of context any layer sees, or 0 for all.
func (m *model) reach() int {
	reach := 0
	for _, l := range m.layers {
		if l.window == 0 {
			return 0
		}
		reach = max(reach, l.window)
	}
	return reach
}
