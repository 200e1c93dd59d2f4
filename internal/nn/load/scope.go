package load

import (
	"fmt"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

// A Scope loads the tensors under one prefix, such as "model.layers.3.".
type Scope struct {
	*Loader
	prefix string
}

// Root is the scope of all tensors.
func (l *Loader) Root() Scope { return Scope{Loader: l} }

// In narrows the scope by names and indices.
func (s Scope) In(path ...any) Scope {
	for _, part := range path {
		s.prefix += fmt.Sprint(part, ".")
	}
	return s
}

// Has reports whether the checkpoint has a tensor.
func (s Scope) Has(name string) bool {
	_, ok := s.Tensors.Tensor(s.prefix + name)
	return ok
}

// Quantised reports whether a tensor is stored as levels.
func (s Scope) Quantised(name string) bool {
	t, _ := s.Tensors.Tensor(s.prefix + name)
	return t.Encoding.Scheme().Bits > 0
}

// Tensor finds a tensor of the given shape.
func (s Scope) Tensor(name string, shape ...int) weight.Tensor {
	name = s.prefix + name
	t, ok := s.Tensors.Tensor(name)
	switch {
	case !ok && s.Invent != nil:
		return s.Invent(name, shape)
	case !ok:
		s.Fail(fmt.Errorf("tensor %s is missing: the checkpoint is incomplete, or config.json is another model's", name))
	case !slices.Equal(t.Shape, shape):
		s.Fail(fmt.Errorf("tensor %s has shape %v, but config.json implies %v", name, t.Shape, shape))
	}
	s.used[name] = true
	return t
}

// Floats reads a small tensor, or returns nil after an error.
func (s Scope) Floats(name string, shape ...int) []float32 {
	t := s.Tensor(name, shape...)
	if s.Failed() {
		return nil
	}
	values, err := t.Floats()
	s.Fail(err)
	return values
}

// Upload puts values on the device, in rows of cols.
func (l *Loader) Upload(values []float32, cols int) backend.Tensor {
	if l.Failed() {
		return backend.Tensor{}
	}
	t, err := backend.Upload(l.Device, values, cols)
	if err != nil {
		l.Fail(err)
		return backend.Tensor{}
	}
	l.owned = append(l.owned, t.Buffer)
	return t
}

// Pack puts a matrix on the device, in the source's format unless w names one.
func (l *Loader) Pack(w backend.Weights) backend.Matrix {
	if l.Interrupted != nil {
		l.Fail(l.Interrupted())
	}
	if l.Failed() {
		return nil
	}
	if w.Format == backend.Stored {
		w.Format = l.Format
	}
	w.Inexact = l.Inexact
	m, err := l.Device.Pack(w)
	if err != nil {
		l.Fail(err)
		return nil
	}
	storedF32 := w.Format == backend.Stored && w.Parts[0].Encoding == weight.F32
	l.rounded = l.rounded || w.Format != backend.F32 && !storedF32
	l.owned, l.bytes = append(l.owned, m), l.bytes+m.Bytes()
	return m
}
