package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/draft/dflash"
	"github.com/specdec/specdec/draft/stepwise"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

type config = map[string]any

// A Shape is the dimensions of a published model, and of the block drafter published for it.
type Shape struct {
	name    string
	target  config
	drafter config // where it differs from the target; nil if there is none
}

const qwenVocabulary = 151936

func shapes() []Shape {
	return []Shape{
		{"smollm2-135m", tied(dense("llama", 30, 576, 1536, 9, 3, 64, 49152)), drafter(3, 16, 1, 8, 15, 22, 28)},
		{"qwen3-0.6b", tied(dense("qwen3", 28, 1024, 3072, 16, 8, 128, qwenVocabulary)), drafter(3, 8, 1, 13, 24)},
		{"qwen3-4b", tied(dense("qwen3", 36, 2560, 9728, 32, 8, 128, qwenVocabulary)), drafter(5, 16, 1, 9, 17, 25, 33)},
		{"qwen3-8b", dense("qwen3", 36, 4096, 12288, 32, 8, 128, qwenVocabulary), drafter(5, 16, 1, 9, 17, 25, 33)},
		{
			"llama-3.1-8b", dense("llama", 32, 4096, 14336, 32, 8, 128, 128256),
			with(drafter(5, 10, 1, 8, 15, 22, 29), config{"intermediate_size": 12288}),
		},
		{
			"qwen3.5-0.8b",
			with(tied(dense("qwen3_5_text", 24, 1024, 3584, 8, 2, 256, 248320)), config{"linear_num_value_heads": 16}),
			nil,
		},
		{
			"qwen3.5-27b",
			with(dense("qwen3_5_text", 64, 5120, 17408, 24, 4, 256, 248320), config{"linear_num_value_heads": 48}),
			with(drafter(5, 16, 1, 16, 31, 46, 61), config{
				"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "use_sliding_window": true, "sliding_window": 2048,
				"layer_types": append(slices.Repeat([]string{"sliding_attention"}, 4), "full_attention"),
			}),
		},
		{"qwen3-30b-a3b", qwenMixture(48), nil},
		{"qwen3-moe", qwenMixture(6), nil}, // An eighth of the layers fits in a small machine's memory.
		{
			"gemma-4-12b",
			with(tied(dense("gemma4_unified_text", 48, 3840, 15360, 16, 8, 256, 262144)), config{
				"global_head_dim": 512, "num_global_key_value_heads": 1, "attention_k_eq_v": true, "final_logit_softcapping": 30,
			}),
			nil,
		},
		{"gpt-oss-20b", with(dense("gpt_oss", 24, 2880, 2880, 64, 8, 64, 201088), config{"num_local_experts": 32}), nil},
	}
}

func dense(modelType string, layers, hidden, intermediate, heads, kvHeads, headDim, vocabulary int) config {
	return config{
		"model_type": modelType, "num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": intermediate,
		"num_attention_heads": heads, "num_key_value_heads": kvHeads, "head_dim": headDim, "vocab_size": vocabulary,
		"max_position_embeddings": 1 << 17, "rope_theta": 1e6,
	}
}

func qwenMixture(layers int) config {
	return with(dense("qwen3_moe", layers, 2048, 6144, 32, 4, 128, qwenVocabulary),
		config{"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": true})
}

func drafter(layers, block int, taps ...int) config {
	return config{
		"model_type": "qwen3", "architectures": []string{"DFlashDraftModel"}, "num_hidden_layers": layers, "block_size": block,
		"dflash_config": config{"target_layer_ids": taps, "mask_token_id": 0},
	}
}

func tied(c config) config { return with(c, config{"tie_word_embeddings": true}) }

func with(base, changes config) config {
	merged := maps.Clone(base)
	maps.Copy(merged, changes)
	return merged
}

// ShapeNames lists the shapes.
func ShapeNames() []string {
	var names []string
	for _, s := range shapes() {
		names = append(names, s.name)
	}
	return names
}

// FindShape looks a shape up by its name, in any case.
func FindShape(name string) (Shape, error) {
	i := slices.Index(ShapeNames(), strings.ToLower(name))
	if i < 0 {
		return Shape{}, fmt.Errorf("unknown shape %q: use %s", name, strings.Join(ShapeNames(), ", "))
	}
	return shapes()[i], nil
}

// A Setup says how to load a shape.
type Setup struct {
	models.Options
	NoDraft bool
	// Kind is Eagle3 or MTP for such a drafter in place of the block drafter.
	Kind  string
	Draft dflash.Options
	// DraftQuant is the format of the drafter, if not the model's.
	DraftQuant models.Quant
}

// Run times random weights of the shape, and of its drafter.
func (s Shape) Run(ctx context.Context, setup Setup, options Options) (*Report, error) {
	setup.Rollback = options.Rollback
	model, drafter, err := s.Load(setup)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	if drafter != nil {
		defer drafter.Close()
		options.Drafter = drafter
	}
	return Run(ctx, s.name, model, options)
}

// The kinds of drafter that a shape can have besides its block drafter.
const (
	Eagle3 = "eagle3"
	MTP    = "mtp"
)

// A Drafter is one that has weights to free.
type Drafter interface {
	draft.Drafter
	io.Closer
}

// Load makes the model with random weights, and its drafter unless there is to be none.
func (s Shape) Load(setup Setup) (family.Model, Drafter, error) {
	source, err := randomSource(s.name, s.target, setup.Options)
	if err != nil {
		return nil, nil, err
	}
	model, err := family.Load(source)
	if err != nil || s.drafter == nil && setup.Kind == "" || setup.NoDraft {
		return model, nil, err
	}
	drafter, err := s.LoadDrafter(model, setup)
	if err != nil {
		_ = model.Close() // the first error says more
		return nil, nil, err
	}
	return model, drafter, nil
}

// LoadDrafter makes a drafter with random weights for the shape's model.
func (s Shape) LoadDrafter(model target.Target, setup Setup) (Drafter, error) {
	c := with(s.target, s.drafter)
	switch setup.Kind {
	case MTP:
		c = s.target
	case Eagle3: // As most are published: one layer of the target's sizes, and a head of 32,000 tokens.
		c = with(s.target, config{"model_type": "llama", "num_hidden_layers": 1, "draft_vocab_size": 32000})
	}
	setup.Quant = cmp.Or(setup.DraftQuant, setup.Quant)
	source, err := randomSource(s.name+" drafter", c, setup.Options)
	switch {
	case err != nil:
		return nil, err
	case setup.Kind == MTP:
		return stepwise.NewMTP(source, model, stepwise.Options{Block: setup.Draft.Block})
	case setup.Kind == Eagle3:
		return stepwise.NewEagle3(context.Background(), source, model, stepwise.Options{Block: setup.Draft.Block})
	}
	return dflash.New(source, model, setup.Draft)
}
