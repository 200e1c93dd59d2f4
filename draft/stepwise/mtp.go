package stepwise

import (
	"errors"
	"fmt"
	"strings"

	"github.com/specdec/specdec/draft/internal/check"
	"github.com/specdec/specdec/draft/internal/vocab"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// ErrNoMTP is in the error from NewMTP for a checkpoint without the head.
var ErrNoMTP = errors.New("it has no MTP head")

// mtp is the multi-token prediction head of Qwen3.5, after DeepSeek-V3's (arXiv 2412.19437). With h the target's state
// after its final norm, or the head's own last one:
//
//	h ← norm(block(fc · [norm(embedding); norm(h)]))
//
// The block is one of the target's kind with full attention, and the target's head turns h into logits.
type mtp struct {
	targetNorm    backend.Norm
	join          join
	fc            layers.Linear
	attentionNorm backend.Norm
}

func (m *mtp) fuse(p *layers.Pass, taps backend.Tensor) backend.Tensor {
	p.Norm(taps, taps, m.targetNorm)
	return taps
}

func (m *mtp) step(p *layers.Pass, l *level, h, embedded backend.Tensor) backend.Tensor {
	x := m.fc.Apply(p, m.join.apply(p, h, embedded), backend.Norm{})
	return l.run(p, 0, x, x, m.attentionNorm)
}

type mtpConfig struct {
	load.Config
	load.ExpertsConfig
	HeadLayers int `json:"mtp_num_hidden_layers"`
}

func (c *mtpConfig) Check() error {
	c.Renormalize = true // Qwen3.5 has no norm_topk_prob, and ignores one
	if c.HeadLayers > 1 {
		return fmt.Errorf("mtp_num_hidden_layers is %d, but only 1 is supported", c.HeadLayers)
	}
	return c.Config.Check()
}

func (c *mtpConfig) fits(t target.Info) error {
	if c.Hidden != t.Hidden || c.Layers != t.Layers {
		return fmt.Errorf("it follows %d layers of size %d, and the target has %d of size %d", c.Layers, c.Hidden, t.Layers, t.Hidden)
	}
	return check.Vocabulary(c.Vocabulary, t.Vocabulary)
}

// NewMTP loads the MTP head in a checkpoint of Qwen3.5 or its successors: the target's own, or a GGUF file with the
// head alone. The source may be closed afterwards. Devices are as for NewEagle3, and t must be a target.Head.
func NewMTP(source *models.Source, t target.Target, options Options) (*Drafter, error) {
	d, err := newDrafter(source, t, options)
	if err != nil {
		return nil, err
	}
	w, c := d.loader.Root(), &mtpConfig{Config: load.Qwen35Defaults()}
	switch {
	case options.Layers != nil:
		return nil, errors.New("an MTP head reads the target's last layer, so its layers cannot be set")
	case !strings.HasPrefix(load.ModelType(w.Config), "qwen3_5"):
		return nil, fmt.Errorf("%s: %w that can be run: only Qwen3.5 and its successors have one", d.name, ErrNoMTP)
	case !family.HasMTP(w.Tensors) && w.Invent == nil:
		return nil, fmt.Errorf("%s: %w: fine-tunes and quantised copies often leave it out; if it was published as mtp-*.gguf, name that file as the draft", d.name, ErrNoMTP)
	}
	if err := w.ReadConfig(c); err != nil {
		return nil, err
	}
	if err := c.fits(d.target); err != nil {
		return nil, fmt.Errorf("the MTP head of %s was made for another target: %w", d.name, err)
	}
	w.IgnoreIf(func(name string) bool { return !strings.HasPrefix(name, "mtp.") })
	d.network = c.load(w.In("mtp"), c.targetNorm(w, t))
	d.tables = vocab.Load(w.In("mtp"), vocab.Config{Vocabulary: c.Vocabulary, DraftVocabulary: c.Vocabulary, Hidden: c.Hidden}, t)
	if err := d.finishLoading(&c.Config); err != nil {
		return nil, err
	}
	return d, nil
}

// targetNorm is a built-in target's own, which an adapter may have changed, and otherwise the checkpoint's.
func (c *mtpConfig) targetNorm(w load.Scope, t target.Target) backend.Norm {
	if parts, ok := nn.PartsOf(t); ok {
		return parts.Norm
	}
	if w = w.In("model"); w.Has("language_model.norm.weight") {
		w = w.In("language_model")
	}
	return w.CentredNorm("norm", c.Hidden, c.Epsilon)
}

func (c *mtpConfig) load(w load.Scope, targetNorm backend.Norm) network {
	norm := func(name string) backend.Norm { return w.CentredNorm(name, c.Hidden, c.Epsilon) }
	b := block{attention: w.In("layers.0.self_attn").GatedAttention(&c.Config), feedForwardNorm: norm("layers.0.post_attention_layernorm")}
	if mlp := w.In("layers.0.mlp"); c.Count() > 0 {
		b.feedForward = mlp.SharedExperts(c.Hidden, c.ExpertsConfig)
	} else {
		b.feedForward = mlp.MLP(c.Hidden, c.Intermediate, false)
	}
	body := &mtp{
		targetNorm:    targetNorm,
		join:          join{norm("pre_fc_norm_embedding"), norm("pre_fc_norm_hidden")},
		fc:            w.Linear(2*c.Hidden, false, load.Part{Name: "fc", Out: c.Hidden}),
		attentionNorm: norm("layers.0.input_layernorm"),
	}
	return network{body: body, taps: []int{c.Layers - 1}, blocks: []block{b}, norm: norm("norm"), feedsNormed: true}
}
