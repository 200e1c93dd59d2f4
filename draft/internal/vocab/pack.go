package vocab

import (
	"bytes"
	"encoding/binary"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
)

// piece is how many rows of a matrix are read at once, which bounds the memory in passing.
const piece = 2048

// PackRows packs the first rows of a table that has one for each token.
func PackRows(w load.Scope, table weight.Tensor, rows int) backend.Matrix {
	return PackRowsAs(w, table, rows, backend.Stored)
}

// PackRowsAs is PackRows in a format other than the source's.
func PackRowsAs(w load.Scope, table weight.Tensor, rows int, format backend.Format) backend.Matrix {
	if w.Failed() {
		return nil
	}
	return w.Pack(backend.Weights{Parts: []weight.Tensor{table.Slice(0, rows)}, Format: format, Head: true})
}

// PackFloats packs a matrix that was computed while loading.
func PackFloats(w load.Scope, values []float32, cols int, format backend.Format) backend.Matrix {
	encoded, _ := binary.Append(nil, binary.LittleEndian, values) // Floats have a fixed size.
	rows := weight.Tensor{Name: "a derived matrix", Encoding: weight.F32, Shape: []int{len(values) / cols, cols}, Data: bytes.NewReader(encoded)}
	return PackRowsAs(w, rows, rows.Rows(), format)
}

// Unquantised is the format for a table that 8 bits would round too coarsely.
func Unquantised(w load.Scope) backend.Format {
	if w.Exact() {
		return backend.F32
	}
	return backend.BF16
}

// CopyInBytes packs a matrix's first rows anew in 8 bits. They wait in float16, to need less memory.
func CopyInBytes(w load.Scope, m backend.Matrix, rows int) backend.Matrix {
	_, cols := m.Shape()
	halves, tokens := make([]byte, 0, 2*rows*cols), make([]int32, rows)
	for i := range tokens {
		tokens[i] = int32(i)
	}
	var values []float32
	for first := 0; first < rows && !w.Failed(); first += piece {
		var err error
		values, err = readRows(w.Device, values[:0], m, tokens[first:min(first+piece, rows)])
		w.Fail(err)
		for _, value := range values {
			halves = binary.LittleEndian.AppendUint16(halves, weight.ToF16(value))
		}
	}
	return PackRowsAs(w, weight.Tensor{Encoding: weight.F16, Shape: []int{rows, cols}, Data: bytes.NewReader(halves)}, rows, backend.Q8)
}

// readRows appends some tokens' rows of a matrix to dst.
func readRows(device backend.Backend, dst []float32, m backend.Matrix, tokens []int32) ([]float32, error) {
	p := layers.Pass{Backend: device}
	defer p.Free()
	var rows backend.Tensor
	if err := p.Run(func() { rows = p.LookUp(m, p.Ints(tokens)) }); err != nil {
		return nil, err
	}
	values, err := p.Read(rows)
	return append(dst, values...), err
}
