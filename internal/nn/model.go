// Package nn runs a stack of layers as a target. Its subpackages have the layers, and load them.
package nn

import (
	"context"
	"errors"
	"fmt"

	"github.com/specdec/specdec/capture"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/target"
)

// Model is an Inner with its output head. It is a target.Target and a target.Head.
type Model struct {
	*Inner
	head   layers.Linear
	loader *load.Loader
	// side serves target.Head, which must leave the last pass's output alone.
	side      layers.Pass
	logitRows []int32
	// family is the public type around this Model, by which PartsOf tells it from a caller's wrapper.
	family target.Target
}

// Info describes the model.
func (m *Model) Info() target.Info { return m.info }

// NewSequence starts an empty history.
func (m *Model) NewSequence() (target.Sequence, error) {
	if m.closed {
		return nil, errClosed
	}
	return &sequence{model: m.Inner, cache: m.NewCache()}, nil
}

// Forward runs one pass.
func (m *Model) Forward(ctx context.Context, pass target.Pass) (target.Output, error) {
	logits, taps, err := m.queue(ctx, pass, Feed{})
	var out target.Output
	if err == nil && logits.Exists() {
		out.Logits, err = m.pass.Read(logits)
	}
	if err == nil {
		out.Captures, err = m.readCaptures(taps, pass.Layers)
	}
	return out, err
}

// queue starts a pass.
func (m *Model) queue(ctx context.Context, pass target.Pass, feed Feed) (logits, taps backend.Tensor, err error) {
	if err := m.admit(ctx, pass); err != nil {
		return logits, taps, err
	}
	err = m.pass.Run(func() {
		var x backend.Tensor
		x, taps = m.forward(len(pass.Rows), pass.Layers, feed)
		if len(pass.Logits) > 0 {
			wanted := m.pass.New(len(pass.Logits), x.Cols)
			m.pass.Gather(wanted, x, m.pass.Ints(m.logitRows))
			logits = m.head.Apply(&m.pass, wanted, m.stack.Norm)
			m.pass.SoftCap(logits, m.stack.LogitCap)
		}
	})
	return logits, taps, err
}

// admit checks a pass and readies its sequences.
func (m *Model) admit(ctx context.Context, pass target.Pass) error {
	if len(pass.Rows) == 0 {
		return errors.New("the pass has no rows")
	}
	m.logitRows = m.logitRows[:0]
	for _, row := range pass.Logits {
		if row < 0 || row >= len(pass.Rows) {
			return fmt.Errorf("logits are wanted for row %d of %d", row, len(pass.Rows))
		}
		m.logitRows = append(m.logitRows, int32(row))
	}
	if err := errors.Join(ctx.Err(), capture.CheckLayers(pass.Layers, m.info.Layers), m.checkRows(pass.Rows)); err != nil {
		return err
	}
	if err := m.catchUp(pass.Rows); err != nil {
		return err
	}
	return m.begin(pass.Rows)
}

// Embed fills dst, laid out as [token, hidden]. It does not apply Info.EmbeddingScale.
func (m *Model) Embed(dst []float32, tokens []int32) error {
	for _, token := range tokens {
		if err := m.checkToken(token, 0); err != nil {
			return err
		}
	}
	return m.runAside(dst, len(tokens)*m.info.Hidden, func(p *layers.Pass) backend.Tensor {
		return p.LookUp(m.embedding, p.Ints(tokens))
	})
}

// Logits fills dst, laid out as [row, vocabulary], from rows of hidden. It applies no norm and no cap.
func (m *Model) Logits(dst, hidden []float32) error {
	if len(hidden)%m.info.Hidden != 0 {
		return fmt.Errorf("%d values are no whole number of hidden states of size %d", len(hidden), m.info.Hidden)
	}
	return m.runAside(dst, len(hidden)/m.info.Hidden*m.info.Vocabulary, func(p *layers.Pass) backend.Tensor {
		return m.head.Apply(p, p.Floats(hidden, m.info.Hidden), backend.Norm{})
	})
}

func (m *Model) runAside(dst []float32, size int, compute func(*layers.Pass) backend.Tensor) error {
	switch {
	case m.closed:
		return errClosed
	case len(dst) != size:
		return fmt.Errorf("dst has %d values, but the result has %d", len(dst), size)
	case size == 0:
		return nil
	}
	var result backend.Tensor
	if err := m.side.Run(func() { result = compute(&m.side) }); err != nil {
		return err
	}
	values, err := m.side.Read(result)
	copy(dst, values)
	return err
}

// Close frees the weights. Close the model's sequences, caches and drafters first.
func (m *Model) Close() error {
	m.closed = true
	m.loader.Free()
	m.pass.Free()
	m.side.Free()
	return nil
}
