package nn

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/target"
)

// New puts the embedding and the output head around blocks, and finishes loading.
func New(s load.Scope, c *load.Config, blocks []layers.Block, finalNorm backend.Norm) (*Model, error) {
	embedding, head := s.EmbeddingAndHead(c)
	info := target.Info{
		Layers: c.Layers, Hidden: c.Hidden, Vocabulary: c.Vocabulary, Context: c.Context,
		EndTokens: s.EndTokens, Trees: true,
	}
	var rope target.InputHandler = c.Rope
	if device, ok := s.Device.(backend.Static); ok {
		rope = &layers.RememberedRope{RoPEInput: c.Rope}
		if len(s.Buckets) == 0 {
			s.Buckets = device.Buckets()
		}
	}
	if len(s.Buckets) > 0 {
		info.MaxRows = slices.Max(s.Buckets)
	}
	inputs, err := target.NewInputs(graphs(s.Buckets, c.Rope), target.TokenInput{}, rope)
	s.Fail(err)
	inner := &Inner{
		embedding: embedding, blocks: blocks, norm: finalNorm,
		info: info, caches: s.Caches(c.States), inputs: inputs, pass: layers.Pass{Backend: s.Device},
	}
	s.Ignore("rotary_emb.inv_freq") // a buffer that old exports saved
	if err := s.Finish(); err != nil {
		return nil, err
	}
	inner.info.Footprints = inner.caches.Footprints()
	return &Model{Inner: inner, head: layers.Linear{Weights: head}, loader: s.Loader, side: layers.Pass{Backend: s.Device}}, nil
}

func graphs(buckets []int, rope target.RoPEInput) []target.Graph {
	var all []target.Graph
	for _, rows := range buckets {
		all = append(all, target.Graph{
			Name: fmt.Sprintf("%d rows", rows), Rows: rows,
			Inputs: map[string]target.Descriptor{
				target.TokenInput{}.Name(): {Shape: []int{rows}},
				rope.Name():                {Shape: []int{rows, 2 * len(rope.Frequencies)}},
			},
		})
	}
	return all
}
