package nn

import (
	"errors"
	"fmt"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/captured"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/target"
)

// chunkRows bounds the scratch memory of a long prefill.
const chunkRows = 256

var errClosed = errors.New("the model is closed")

// Inner is a decoder without its output head: an embedding, blocks and a final norm.
type Inner struct {
	embedding backend.Matrix
	stack     Stack

	info   target.Info
	caches *cache.Factory
	inputs *target.Inputs
	pass   layers.Pass
	spans  []backend.Span
	step   cache.Step
	copier captured.Copier
	checks int // calls of checkRows
	closed bool
}

// NewCache implements target.Capturer.
func (m *Inner) NewCache() *cache.Cache { return m.caches.New() }

// CallCapturing implements target.Capturer.
func (m *Inner) CallCapturing(inputs []int32, c *cache.Cache, layerIDs []int) ([]float32, capture.States, error) {
	if c == nil {
		c = m.NewCache()
		defer c.Close()
	}
	if err := m.checkCall(inputs, c, layerIDs); err != nil {
		return nil, capture.States{}, err
	}
	var hidden, captured []float32
	err := m.prefill(&sequence{model: m, cache: c}, inputs, layerIDs, func(x, taps backend.Tensor) error {
		m.pass.Norm(x, x, m.stack.Norm)
		normed, err := m.pass.Read(x)
		if err != nil {
			return err
		}
		states, err := m.readCaptures(taps, layerIDs)
		hidden, captured = append(hidden, normed...), states.AppendTo(captured)
		return err
	})
	if err != nil {
		return nil, capture.States{}, err
	}
	states, err := capture.New(append([]int(nil), layerIDs...), m.info.Hidden, captured)
	return hidden, states, err
}

// checkCall refuses before the first chunk, so that a refused call leaves the cache as it was.
func (m *Inner) checkCall(inputs []int32, c *cache.Cache, layerIDs []int) error {
	switch {
	case !m.caches.Owns(c):
		return errors.New("the cache is another model's: use this model's NewCache")
	case len(inputs) == 0:
		return errors.New("there are no input tokens")
	}
	for i, token := range inputs {
		if err := m.checkToken(token, c.Len()+i); err != nil {
			return err
		}
	}
	return capture.CheckLayers(layerIDs, m.info.Layers)
}

func (m *Inner) checkToken(token int32, position int) error {
	switch {
	case token < 0 || int(token) >= m.info.Vocabulary:
		return fmt.Errorf("token %d is outside the vocabulary of %d", token, m.info.Vocabulary)
	case position >= m.info.Context:
		return fmt.Errorf("position %d is past the model's context of %d tokens", position, m.info.Context)
	}
	return nil
}

// prefill runs and commits tokens in chunks, and shows each chunk's results to visit, if there is one.
func (m *Inner) prefill(s *sequence, tokens []int32, layerIDs []int, visit func(x, taps backend.Tensor) error) error {
	size := chunkRows
	if m.info.MaxRows > 0 {
		size = m.info.MaxRows
	}
	for ; len(tokens) > 0; tokens = tokens[min(size, len(tokens)):] {
		var rows []target.Row
		var path []int
		for i, token := range tokens[:min(size, len(tokens))] {
			rows = append(rows, target.Row{Sequence: s, Token: token, Position: s.cache.Len() + i, Parent: i - 1})
			path = append(path, i)
		}
		if err := m.begin(rows); err != nil {
			return err
		}
		var x, taps backend.Tensor
		err := m.pass.Run(func() { x, taps = m.forward(len(rows), layerIDs, Feed{}) })
		if err == nil && visit != nil {
			err = visit(x, taps)
		}
		if err == nil {
			_, err = s.cache.Commit(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// forward queues the begun pass. It returns the real rows' residual stream and their captures side by side.
func (m *Inner) forward(rows int, layerIDs []int, feed Feed) (x, taps backend.Tensor) {
	p, hidden := &m.pass, m.info.Hidden
	tokens, rope := m.inputs.Get(target.TokenInput{}.Name()), m.inputs.Get(target.RoPEInput{}.Name())
	p.Begin(m.spans)
	p.Rotary = p.Floats(rope.Floats, rope.Shape[1])
	x, taps = p.New(len(tokens.Ints), hidden), p.New(len(tokens.Ints), len(layerIDs)*hidden)
	ids := p.Ints(tokens.Ints)
	if feed.Tokens.Exists() {
		p.Copy(ids.Slice(0, rows), feed.Tokens)
	}
	p.Embed(x, m.embedding, ids)
	p.Scale(x, m.stack.EmbeddingScale)
	if feed.Hidden.Len() > 0 {
		m.copier.Copy(p.Backend, x.Slice(0, rows), opaque.OpenValue(&feed.Hidden), 0, feed.Hidden.Layers())
	}
	if m.stack.Start != nil {
		m.stack.Start(p, ids, x)
	}
	for i, block := range m.stack.Blocks {
		block.Forward(p, x)
		for tap, layer := range layerIDs {
			if layer == i {
				p.Copy(taps.Columns(tap*hidden, hidden), x)
			}
		}
	}
	return x.Slice(0, rows), taps.Slice(0, rows)
}

func (m *Inner) readCaptures(taps backend.Tensor, layerIDs []int) (capture.States, error) {
	if len(layerIDs) == 0 {
		return capture.States{}, m.pass.Sync()
	}
	values, err := m.pass.Read(taps)
	if err != nil {
		return capture.States{}, err
	}
	return capture.New(layerIDs, m.info.Hidden, values)
}
