package load

import (
	"cmp"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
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

// Experts loads the router and the experts, from a tensor for each or from fused ones.
func (s Scope) Experts(hidden int, c ExpertsConfig) *layers.Experts {
	count, size := c.Count(), c.ExpertIntermediate
	s.FailConfig(CheckSizes(Size{"num_experts", count, 1 << 12}, Size{"num_experts_per_tok", c.Chosen, count},
		Size{"moe_intermediate_size", size, 1 << 20}))
	gateUp, down := backend.Weights{Gated: true, Experts: count}, backend.Weights{Experts: count}
	for i := 0; i < count && !s.Failed(); i++ {
		if s.Has("experts.gate_up_proj") {
			both := s.Tensor("experts.gate_up_proj", count, 2*size, hidden)
			gateUp.Parts = append(gateUp.Parts, both.Slice(2*i*size, size), both.Slice((2*i+1)*size, size))
			down.Parts = append(down.Parts, s.Tensor("experts.down_proj", count, hidden, size).Slice(i*hidden, hidden))
			continue
		}
		w := s.In("experts", i)
		gateUp.Parts = append(gateUp.Parts, w.Tensor("gate_proj.weight", size, hidden), w.Tensor("up_proj.weight", size, hidden))
		down.Parts = append(down.Parts, w.Tensor("down_proj.weight", hidden, size))
	}
	// The router is tiny and a flipped choice is a large error, so it is never quantised.
	router := s.linear(backend.Weights{Format: backend.F32}, hidden, false, Part{"gate", count})
	e := &layers.Experts{Router: router, GateUp: s.Pack(gateUp), Down: s.Pack(down), Chosen: c.Chosen, Renormalize: c.Renormalize}
	if !s.Failed() {
		s.idle += (e.GateUp.Bytes() + e.Down.Bytes()) / count * (count - c.Chosen)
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
