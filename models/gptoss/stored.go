package gptoss

import (
	"fmt"

	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
)

// storedExperts are a layer's experts. Each row of gateUpBias has an expert's gates and then its up projection.
type storedExperts struct {
	matrices             []load.Expert
	gateUpBias, downBias []float32
}

// readExperts takes transformers' layout, or a stack for each projection as GGUF and MLX have.
func (c *config) readExperts(w load.Scope) storedExperts {
	if w.Has("gate_up_proj") {
		return c.readInterleaved(w)
	}
	count, size := c.Count(), c.Intermediate
	e := storedExperts{matrices: w.ExpertTensors(c.Hidden, c.ExpertsConfig), downBias: w.Floats("down_proj.bias", count, c.Hidden)}
	gates, ups := w.Floats("gate_proj.bias", count, size), w.Floats("up_proj.bias", count, size)
	for i := 0; i < count && !w.Failed(); i++ {
		e.gateUpBias = append(append(e.gateUpBias, gates[i*size:][:size]...), ups[i*size:][:size]...)
	}
	return e
}

// readInterleaved parts gates from up projections, whose channels alternate.
func (c *config) readInterleaved(w load.Scope) storedExperts {
	count, size := c.Count(), c.Intermediate
	e := storedExperts{downBias: w.Floats("down_proj_bias", count, c.Hidden)}
	both := w.Floats("gate_up_proj_bias", count, 2*size)
	e.gateUpBias = make([]float32, len(both))
	for i, bias := range both {
		channel := i % (2 * size)
		e.gateUpBias[i-channel+channel%2*size+channel/2] = bias
	}
	for i := 0; i < count && !w.Failed(); i++ {
		gateUp := c.matrix(w, "gate_up_proj", i, 2*size, c.Hidden)
		e.matrices = append(e.matrices, load.Expert{
			Gate: gateUp.EveryOther(0), Up: gateUp.EveryOther(1), Down: c.matrix(w, "down_proj", i, c.Hidden, size),
		})
	}
	return e
}

// matrix is one expert's share of a stack. Stacks are [expert, out, in] if quantised, and otherwise [expert, in, out].
func (c *config) matrix(w load.Scope, name string, expert, out, in int) weight.Tensor {
	if w.Quantised(name) {
		return w.Tensor(name, c.Count(), out, in).Slice(expert*out, out)
	}
	stored := w.Tensor(name, c.Count(), in, out).Slice(expert*in, in)
	stored.Name = fmt.Sprintf("%s[%d]", stored.Name, expert)
	return c.transposer.Transpose(stored)
}
