package doctor

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/conformance"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

const vocabulary, textTokens = 96, 17

// A randomModel is tiny, and has invented weights.
type randomModel struct{ name, config string }

// randomModels use every kind of layer. So that rounding stays small, all experts are chosen, and the norms'
// epsilon is large.
func randomModels() []randomModel {
	shared := fmt.Sprintf(`"vocab_size": %d, "hidden_size": 64, "intermediate_size": 96, "max_position_embeddings": 64,
		"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32`, vocabulary)
	return []randomModel{
		{"sliding", `{"model_type": "mistral", "num_hidden_layers": 1, "sliding_window": 6, "rms_norm_eps": 0.01, ` + shared + `}`},
		{"hybrid", `{"model_type": "qwen3_5_moe_text", "num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"],
			"linear_conv_kernel_dim": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
			"linear_num_key_heads": 1, "linear_num_value_heads": 2, "num_experts": 2, "num_experts_per_tok": 2,
			"moe_intermediate_size": 32, "shared_expert_intermediate_size": 32, "rms_norm_eps": 0.25, ` + shared + `}`},
	}
}

// compare checks that a text's logits are near the CPU's in float32, and keep their bits when it is decoded speculatively.
func (m randomModel) compare(ctx context.Context, device backend.Backend, f format) (worst float64, err error) {
	reference, err := cpu.New(cpu.Options{Threads: 1, ISA: "portable"})
	if err != nil {
		return 0, err
	}
	defer reference.Close()
	want, err := m.logits(ctx, backend.Of(reference), backend.F32, wholeText)
	if err != nil {
		return 0, err
	}
	got, err := m.logits(ctx, device, f.Format, wholeText, speculativeText)
	if err != nil {
		return 0, err
	}
	if worst = relativeError(got[0], want[0]); worst > f.tolerance || math.IsNaN(worst) {
		return worst, fmt.Errorf("logits differ from the CPU's by %.2g (limit %.2g)", worst, f.tolerance)
	}
	if !slices.Equal(got[1], got[0]) {
		return worst, fmt.Errorf("logits change by %.2g with the other rows of their pass", relativeError(got[1], got[0]))
	}
	return worst, nil
}

// A step is a pass: the parents of its rows, how many of those are certain, and the rows that hold the text.
type step struct {
	parents []int
	certain int
	path    []int
}

func certainly(rows int) step {
	s := step{certain: rows}
	for i := range rows {
		s.parents, s.path = append(s.parents, i-1), append(s.path, i)
	}
	return s
}

func wholeText() []step { return []step{certainly(textTokens)} }

// speculativeText has passes of each size that a device may treat apart, with a chain and a tree.
func speculativeText() []step {
	return []step{
		certainly(9), certainly(1),
		{[]int{-1, 0, 1, 2}, 1, []int{0, 1}},
		{[]int{-1, 0, 0, 1, 2, 2, 5}, 1, []int{0, 2, 5, 6}},
		certainly(1),
	}
}

// logits loads the model and returns the text's logits by each way.
func (m randomModel) logits(ctx context.Context, device backend.Backend, format backend.Format, ways ...func() []step) ([][]float32, error) {
	model, err := family.Load(opaque.New[models.Source](load.Source{
		Name: m.name, Config: []byte(m.config), Tensors: noTensors{}, Invent: conformance.Invent, Device: device, Format: format,
	}))
	if err != nil {
		return nil, err
	}
	defer model.Close()
	all := make([][]float32, len(ways))
	for i, way := range ways {
		if all[i], err = run(ctx, model, way()); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func run(ctx context.Context, model target.Target, steps []step) (logits []float32, err error) {
	sequence, err := model.NewSequence()
	if err != nil {
		return nil, err
	}
	defer sequence.Close()
	for _, s := range steps {
		out, err := model.Forward(ctx, target.Pass{Rows: s.rows(sequence, len(logits)/vocabulary), Logits: s.path})
		if err != nil {
			return nil, err
		}
		logits = append(logits, out.Logits...)
		if err := sequence.Commit(s.path); err != nil {
			return nil, err
		}
	}
	return logits, nil
}

func (s step) rows(sequence target.Sequence, length int) (rows []target.Row) {
	for i, parent := range s.parents {
		row := target.Row{Sequence: sequence, Position: length, Parent: parent, Guess: i >= s.certain}
		if parent != target.NoParent {
			row.Position = rows[parent].Position + 1
		}
		if slices.Contains(s.path, i) {
			row.Token = int32(1 + row.Position*37%(vocabulary-1))
		}
		rows = append(rows, row)
	}
	return rows
}

func relativeError(got, want []float32) float64 {
	var difference, magnitude float64
	for i, w := range want {
		difference, magnitude = max(difference, math.Abs(float64(got[i]-w))), max(magnitude, math.Abs(float64(w)))
	}
	return difference / magnitude
}

type noTensors struct{}

func (noTensors) Tensor(string) (weight.Tensor, bool) { return weight.Tensor{}, false }
func (noTensors) Names() []string                     { return nil }
func (noTensors) Close() error                        { return nil }
