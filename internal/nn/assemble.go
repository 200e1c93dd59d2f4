package nn

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/target"
)

// A Stack is what a family has between the embedding and the output head. Only Blocks and Norm are required.
type Stack struct {
	EmbeddingScale float32
	// Start sees each pass's tokens and scaled embeddings. Its scratch tensors last through all blocks.
	Start  func(p *layers.Pass, tokens, x backend.Tensor)
	Blocks []layers.Block
	Norm   backend.Norm
	// LogitCap turns logits into LogitCap · tanh(logit / LogitCap).
	LogitCap float32
	// Ropes replaces the config's one rotary table by several.
	Ropes []target.RoPEInput
}

// New puts the embedding and the output head around a stack, and finishes loading.
func New(s load.Scope, c *load.Config, stack Stack) (*Model, error) {
	embedding, head := s.EmbeddingAndHead(c)
	info := target.Info{
		Layers: c.Layers, Hidden: c.Hidden, Vocabulary: c.Vocabulary, Context: c.Context,
		EndTokens: s.EndTokens, Trees: true, EmbeddingScale: stack.EmbeddingScale,
	}
	remembered := &layers.RememberedRope{RoPEInput: c.Rope}
	if stack.Ropes != nil {
		remembered.RoPEInput, remembered.Others = stack.Ropes[0], stack.Ropes[1:]
	}
	var rope target.InputHandler = remembered
	if device, static := s.Device.(backend.Static); static && len(s.Buckets) == 0 {
		s.Buckets = device.Buckets()
	} else if !static && stack.Ropes == nil {
		rope = c.Rope
	}
	if len(s.Buckets) > 0 {
		info.MaxRows = slices.Max(s.Buckets)
	}
	inputs, err := target.NewInputs(graphs(s.Buckets, remembered), target.TokenInput{}, rope)
	s.Fail(err)
	inner := &Inner{
		embedding: embedding, stack: stack,
		info: info, caches: s.Caches(c.States), inputs: inputs, pass: layers.Pass{Backend: s.Device},
	}
	s.Ignore("rotary_emb.inv_freq") // a buffer that old exports saved
	if err := s.Finish(); err != nil {
		return nil, err
	}
	inner.info.Footprints = inner.caches.Footprints()
	return &Model{Inner: inner, head: layers.Linear{Weights: head}, loader: s.Loader, side: layers.Pass{Backend: s.Device}}, nil
}

func graphs(buckets []int, rope *layers.RememberedRope) []target.Graph {
	var all []target.Graph
	for _, rows := range buckets {
		all = append(all, target.Graph{
			Name: fmt.Sprintf("%d rows", rows), Rows: rows,
			Inputs: map[string]target.Descriptor{
				target.TokenInput{}.Name(): {Shape: []int{rows}},
				rope.Name():                {Shape: []int{rows, rope.Width()}},
			},
		})
	}
	return all
}
