package ridge

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/weight"
)

// Tensor views rows of cols values as a checkpoint's float32 matrix.
func Tensor(values []float32, cols int) weight.Tensor {
	encoded := make([]byte, 4*len(values))
	for i, value := range values {
		binary.LittleEndian.PutUint32(encoded[4*i:], math.Float32bits(value))
	}
	return weight.Tensor{Encoding: weight.F32, Shape: []int{len(values) / cols, cols}, Data: bytes.NewReader(encoded)}
}

// A Map is a matrix on a device, in float32.
type Map struct {
	matrix backend.Matrix
	pass   layers.Pass
}

// NewMap packs a matrix that has a row for each output.
func NewMap(device backend.Backend, weights weight.Tensor) (*Map, error) {
	matrix, err := device.Pack(backend.Weights{Parts: []weight.Tensor{weights}, Format: backend.F32})
	if err != nil {
		return nil, err
	}
	return &Map{matrix, layers.Pass{Backend: device}}, nil
}

// Apply returns a row of outputs for each row of x. They last until the next call.
func (m *Map) Apply(x []float32) ([]float32, error) {
	p := &m.pass
	_, inputs := m.matrix.Shape()
	var out backend.Tensor
	err := p.Run(func() { out = layers.Linear{Weights: m.matrix}.Apply(p, p.Floats(x, inputs), backend.Norm{}) })
	if err != nil {
		return nil, err
	}
	return p.Read(out)
}

// Free releases the Map's memory.
func (m *Map) Free() {
	m.matrix.Free()
	m.pass.Free()
}

// addProduct computes out += a·bᵀ, where b is on the host and has a's columns.
func addProduct(device backend.Backend, out, a backend.Tensor, b []float32) error {
	m, err := NewMap(device, Tensor(b, a.Cols))
	if err != nil {
		return err
	}
	defer m.Free()
	device.Linear(backend.Linear{Out: out, In: a, Weights: m.matrix, Add: true})
	return device.Sync()
}

// transpose writes rows of cols values to dst, column by column. Tiles keep both sides in the cache.
func transpose(dst, values []float32, cols int) {
	const tile = 16
	rows := len(values) / cols
	for first := 0; first < cols; first += tile {
		for row := range rows {
			for col := first; col < min(first+tile, cols); col++ {
				dst[col*rows+row] = values[row*cols+col]
			}
		}
	}
}
