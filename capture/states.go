// Package capture holds the hidden states of chosen layers.
//
// Layer i means the residual stream after 0-based layer i, before the model's final norm. That is
// transformers' hidden_states[i+1], except that transformers norms the last entry.
package capture

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/captured"
	"github.com/specdec/specdec/internal/opaque"
)

// States is a read-only view of hidden states by token and layer. The zero value has no layers.
//
// The states that a drafter is given may still be on a GPU. They come to the host when they are first read.
type States struct{ box }

type box = opaque.Box[captured.View]

func (s *States) view() *captured.View { return opaque.OpenValue(s) }

// New views values, laid out as [token, layer, hidden], without copying them.
func New(layers []int, hidden int, values []float32) (States, error) {
	if len(layers) == 0 && len(values) == 0 {
		return States{}, nil
	}
	if hidden < 1 || len(layers) == 0 || len(values)%(len(layers)*hidden) != 0 {
		return States{}, fmt.Errorf("%d values are no whole number of tokens with %d layers of size %d",
			len(values), len(layers), hidden)
	}
	var s States
	*s.view() = captured.View{Host: values, Stored: layers, Layers: layers, Hidden: hidden}
	return s, nil
}

// Len is the number of tokens.
func (s States) Len() int { return s.view().Len() }

// Layers lists the captured layers in order. The caller must not change it.
func (s States) Layers() []int { return s.view().Layers }

// Hidden is the length of one state.
func (s States) Hidden() int { return s.view().Hidden }

// At returns a token's state after the layer with that id, or nil if there is no such token or layer.
func (s States) At(token, layer int) []float32 {
	v := s.view()
	if token < 0 || token >= v.Len() || !slices.Contains(v.Layers, layer) {
		return nil
	}
	return v.At(token, layer)
}

// AppendTo appends all values to dst, laid out as [token, layer, hidden].
func (s States) AppendTo(dst []float32) []float32 {
	v := s.view()
	dst = slices.Grow(dst, v.Len()*len(v.Layers)*v.Hidden)
	for token := range v.Len() {
		for _, layer := range v.Layers {
			dst = append(dst, v.At(token, layer)...)
		}
	}
	return dst
}

// Select views some tokens and layers, in the order given. It keeps both slices.
func (s States) Select(tokens, layers []int) (States, error) {
	if len(layers) == 0 {
		return States{}, nil
	}
	v := s.view()
	for _, layer := range layers {
		if !slices.Contains(v.Layers, layer) {
			return States{}, fmt.Errorf("layer %d was not captured, only %v", layer, v.Layers)
		}
	}
	for _, token := range tokens {
		if token < 0 || token >= v.Len() {
			return States{}, fmt.Errorf("token %d was not captured, only %d tokens", token, v.Len())
		}
	}
	switch {
	case len(tokens) == 0:
		tokens = []int{}
	case v.Rows != nil:
		tokens = slices.Clone(tokens)
		for i, token := range tokens {
			tokens[i] = v.Rows[token]
		}
	}
	v.Rows, v.Layers = tokens, layers
	return s, nil
}

// Clone returns a copy that shares nothing with s, for keeping borrowed states.
func (s States) Clone() States {
	clone, _ := New(slices.Clone(s.Layers()), s.Hidden(), s.AppendTo(nil)) // The sizes are those of s, so they fit.
	return clone
}
