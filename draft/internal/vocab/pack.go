package vocab

import (
	"bytes"
	"encoding/binary"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
)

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
