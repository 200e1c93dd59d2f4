package load

import (
	"cmp"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/weight"
)

// ExpertsConfig is the part of config.json that describes a mixture of experts.
type ExpertsConfig struct {
	Experts            int  `json:"num_experts"`
	LocalExperts       int  `json:"num_local_experts"` // another spelling
	Chosen             int  `json:"num_experts_per_tok"`
	ExpertIntermediate int  `json:"moe_intermediate_size"`
	Renormalize        bool `json:"norm_topk_prob"`
	SharedIntermediate int  `json:"shared_expert_intermediate_size"`
}

// Count is the number of experts in a layer.
func (c ExpertsConfig) Count() int { return cmp.Or(c.Experts, c.LocalExperts) }

// CheckSizes refuses senseless sizes.
func (c ExpertsConfig) CheckSizes() error {
	return CheckSizes(Size{"num_experts", c.Count(), 1 << 12}, Size{"num_experts_per_tok", c.Chosen, c.Count()},
		Size{"moe_intermediate_size", c.ExpertIntermediate, 1 << 20})
}

// Experts loads a router named gate, and its experts.
func (s Scope) Experts(hidden int, c ExpertsConfig) *layers.Experts {
	s.FailConfig(c.CheckSizes())
	return s.PackExperts(c, s.Router("gate", hidden, c.Count(), false), s.In("experts").ExpertTensors(hidden, c))
}

// Router loads a router. It is tiny and a flipped choice is a large error, so it is never quantised.
func (s Scope) Router(name string, hidden, experts int, bias bool) layers.Linear {
	return s.linear(backend.Weights{Format: backend.F32}, hidden, bias, Part{name, experts})
}

// An Expert is the matrices of one MLP.
type Expert struct{ Gate, Up, Down weight.Tensor }

// ExpertTensors finds the experts in a tensor for each projection, in three stacks, or in two with the gates fused.
func (s Scope) ExpertTensors(hidden int, c ExpertsConfig) (experts []Expert) {
	count, size := c.Count(), c.ExpertIntermediate
	for i := 0; i < count && !s.Failed(); i++ {
		stacked := func(name string, rows, cols int) weight.Tensor {
			return s.Tensor(name, count, rows, cols).Slice(i*rows, rows)
		}
		switch w := s.In(i); {
		case s.Has("gate_up_proj"):
			both := stacked("gate_up_proj", 2*size, hidden)
			experts = append(experts, Expert{both.Slice(0, size), both.Slice(size, size), stacked("down_proj", hidden, size)})
		case s.Has("gate_proj.weight"):
			experts = append(experts, Expert{
				stacked("gate_proj.weight", size, hidden), stacked("up_proj.weight", size, hidden), stacked("down_proj.weight", hidden, size),
			})
		default:
			experts = append(experts, Expert{
				w.Tensor("gate_proj.weight", size, hidden), w.Tensor("up_proj.weight", size, hidden), w.Tensor("down_proj.weight", hidden, size),
			})
		}
	}
	return experts
}

// PackExperts puts experts on the device.
func (l *Loader) PackExperts(c ExpertsConfig, router layers.Linear, experts []Expert) *layers.Experts {
	gateUp, down := backend.Weights{Gated: true, Experts: len(experts)}, backend.Weights{Experts: len(experts)}
	for _, expert := range experts {
		gateUp.Parts, down.Parts = append(gateUp.Parts, expert.Gate, expert.Up), append(down.Parts, expert.Down)
	}
	e := &layers.Experts{Router: router, Chosen: c.Chosen, Renormalize: c.Renormalize}
	if e.GateUp.Weights, e.Down.Weights = l.Pack(gateUp), l.Pack(down); !l.Failed() {
		l.idle += (e.GateUp.Weights.Bytes() + e.Down.Weights.Bytes()) / len(experts) * (len(experts) - c.Chosen)
	}
	return e
}

// SharedExperts loads experts with a shared one beside them.
func (s Scope) SharedExperts(hidden int, c ExpertsConfig) *layers.SharedExperts {
	return &layers.SharedExperts{
		Experts: s.Experts(hidden, c),
		Shared:  s.In("shared_expert").MLP(hidden, c.SharedIntermediate, false),
		Gate:    s.Linear(hidden, false, Part{"shared_expert_gate", 1}),
	}
}
