package stepwise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// eagle3 is EAGLE-3 (arXiv 2503.01840). Its state starts as g = fc · [the target's states after a few layers], and
// each step runs a Llama layer whose attention also reads the next token:
//
//	g ← g + attention([norm(embedding); norm(g)])
//	g ← g + SwiGLU(norm(g))
//
// EAGLE-3.1 norms each of the target's states, and the state that it feeds back.
type eagle3 struct {
	tapNorms []backend.Norm // none, one over all taps, or one for each
	fc       layers.Linear
	// A layer without a stateNorm is an ordinary one, and its embeddingNorm is that of its input.
	inputs         []join
	normedResidual bool
}

func (m *eagle3) fuse(p *layers.Pass, taps backend.Tensor) backend.Tensor {
	for i, norm := range m.tapNorms {
		share := taps.Columns(i*norm.Weight.Cols, norm.Weight.Cols)
		p.Norm(share, share, norm)
	}
	return m.fc.Apply(p, taps, backend.Norm{})
}

func (m *eagle3) step(p *layers.Pass, l *level, g, embedded backend.Tensor) backend.Tensor {
	for i, input := range m.inputs {
		if !input.stateNorm.Weight.Exists() {
			g = l.run(p, i, g, g, input.embeddingNorm)
			continue
		}
		both := input.apply(p, g, embedded)
		if m.normedResidual {
			p.Copy(g, both.Columns(g.Cols, g.Cols))
		}
		g = l.run(p, i, g, both, backend.Norm{})
	}
	return g
}

// NewEagle3 loads an EAGLE-3 or 3.1 drafter for t, or says why it does not fit. It reads the checkpoints of SafeAILab,
// SpecForge, speculators and DeepSpec, and GGUF files. The source may be closed afterwards.
//
// For a built-in model the drafter runs on that model's device and shares its embedding. For any other, and for one
// that you have wrapped, it runs on the source's device, and t must be a target.Head unless the drafter has its own tables.
// It may run t on Options.Sample, so nothing else may use t meanwhile.
func NewEagle3(ctx context.Context, source *models.Source, t target.Target, options Options) (*Drafter, error) {
	d, err := newDrafter(source, t, options)
	if err != nil {
		return nil, err
	}
	w, c := d.loader.Root(), &eagleConfig{}
	if err := w.ReadConfig(c); err != nil {
		return nil, err
	}
	var scaling vocab.Scaling
	if c.gemma = w.ReadGemmaDrafter(&c.Config); c.gemma != nil {
		scaling = vocab.Scaling{Embedding: c.gemma.EmbeddingScale(), Cap: c.gemma.LogitCap}
	}
	if w.Has("mask_hidden") || w.Has("model.mask_hidden") {
		w.Fail(errors.New("its tensor mask_hidden is that of P-EAGLE, a parallel variant that is not supported"))
	}
	readings, err := c.readTaps(d.target, options.Layers)
	if err != nil {
		return nil, fmt.Errorf("%s does not fit the target: %w", d.name, err)
	}
	d.network = c.load(w, readings[0])
	d.tables = vocab.Load(w, vocab.Config{
		Vocabulary: c.Vocabulary, DraftVocabulary: c.DraftVocabulary, Hidden: c.Hidden, NeedsHead: c.DraftVocabulary < c.Vocabulary,
		TapsEmbedding: slices.Contains(slices.Concat(readings...), embeddingTap), Scaling: scaling,
	}, t)
	if err := d.finishLoading(&c.Config); err != nil {
		return nil, err
	}
	if err := d.settle(ctx, t, options.Sample, slices.Concat(readings...), c.doubts(d, readings)); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: trying its config's readings: %w", d.name, err), d.Close())
	}
	return d, nil
}

func (c *eagleConfig) load(w load.Scope, taps []int) network {
	if w.Has("model.fc.weight") { // as NeMo Automodel saves it
		w = w.In("model")
	}
	norm := func(w load.Scope, name string) backend.Norm { return w.Norm(name, c.Hidden, c.Epsilon) }
	m := &eagle3{
		fc:             w.Linear(len(taps)*c.TargetHidden, false, load.Part{Name: "fc", Out: c.Hidden}),
		normedResidual: c.NormedResidual != nil && *c.NormedResidual,
	}
	if c.NormsAllTaps {
		m.tapNorms = append(m.tapNorms, w.Norm("input_norm", len(taps)*c.TargetHidden, c.Epsilon))
	}
	for i := 0; i < len(taps) && c.NormsEachTap; i++ {
		m.tapNorms = append(m.tapNorms, w.Norm(fmt.Sprint("fc_norm.", i), c.TargetHidden, c.Epsilon))
	}
	n := network{body: m, taps: taps, norm: norm(w, "norm")}
	n.feedsNormed, n.rawHead = c.outputNorm()
	midlayer := w.Has("midlayer.hidden_norm.weight")
	if midlayer && !w.Has("layers.1.input_layernorm.weight") {
		c.Layers = 1 // SafeAILab's code builds one layer whatever the config says, and some have the target's count.
	}
	for i := 0; i < c.Layers && !w.Failed(); i++ {
		layer := w.In("layers", i)
		if i == 0 && midlayer {
			layer = w.In("midlayer")
		}
		input := join{embeddingNorm: norm(layer, "input_layernorm")}
		o := load.AttentionOptions{QKVBias: c.AttentionBias, OutputBias: c.AttentionBias, QKNorm: layer.Has("self_attn.q_norm.weight")}
		if i == 0 || layer.Has("hidden_norm.weight") {
			input.stateNorm, o.Inputs = norm(layer, "hidden_norm"), 2*c.Hidden
		}
		b := c.loadBlock(layer, i, o)
		b.attention.Window = c.window(w, i) // Layers of both kinds keep all their keys, in one state.
		m.inputs, n.blocks = append(m.inputs, input), append(n.blocks, b)
	}
	return n
}

func (c *eagleConfig) loadBlock(w load.Scope, layer int, o load.AttentionOptions) block {
	norm := w.Norm("post_attention_layernorm", c.Hidden, c.Epsilon)
	if c.gemma != nil {
		attention := w.In("self_attn").GemmaAttention(c.gemma, layer, cmp.Or(o.Inputs, c.Hidden))
		return block{attention: attention, afterAttention: norm, feedForward: &sandwiched{w.GemmaMLP(c.gemma, layer)}}
	}
	return block{attention: w.In("self_attn").Attention(&c.Config, o), feedForwardNorm: norm, feedForward: w.In("mlp").MLP(c.Hidden, c.Intermediate, c.MLPBias)}
}
