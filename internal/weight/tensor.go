// Package weight describes tensors as checkpoints store them, and decodes their numbers.
package weight

import (
	"fmt"
	"io"
)

// A Tensor is a row-major array that is read on demand, so that loading holds no second copy of a model.
type Tensor struct {
	Name     string
	Encoding Encoding
	Shape    []int       // outermost first, as PyTorch lists it
	Data     io.ReaderAt // safe for concurrent use
	// Sorted is nil unless the columns of a group are scattered, as GPTQ's desc_act leaves them. Encoding is then Expanded.
	Sorted *Sorted
}

// Sorted is a matrix with its columns in an order that brings each group together, and so keeps their levels.
type Sorted struct {
	Tensor
	Order []int32 // Column i here is column Order[i] of the matrix.
}

// Cols is the length of the innermost axis.
func (t Tensor) Cols() int {
	if len(t.Shape) == 0 {
		return 1
	}
	return t.Shape[len(t.Shape)-1]
}

// Rows is the product of all other axes.
func (t Tensor) Rows() int {
	rows := 1
	for _, n := range t.Shape[:max(len(t.Shape)-1, 0)] {
		rows *= n
	}
	return rows
}

// RowBytes is the stored size of one row.
func (t Tensor) RowBytes() int { return t.Encoding.Bytes(t.Cols()) }

// ReadRows fills dst with stored rows, starting at row first.
func (t Tensor) ReadRows(dst []byte, first int) error {
	if n, err := t.Data.ReadAt(dst, int64(first)*int64(t.RowBytes())); n < len(dst) {
		return fmt.Errorf("reading tensor %s: %w", t.Name, err)
	}
	return nil
}

// Slice returns n rows as a matrix, starting at row first.
func (t Tensor) Slice(first, n int) Tensor {
	size := int64(t.RowBytes())
	t.Data = io.NewSectionReader(t.Data, int64(first)*size, int64(n)*size)
	t.Shape = []int{n, t.Cols()}
	if t.Sorted != nil {
		t.Sorted = &Sorted{t.Sorted.Slice(first, n), t.Sorted.Order}
	}
	return t
}

// Floats decodes the whole tensor.
func (t Tensor) Floats() ([]float32, error) {
	stored := make([]byte, t.Rows()*t.RowBytes())
	if err := t.ReadRows(stored, 0); err != nil {
		return nil, err
	}
	values := make([]float32, t.Rows()*t.Cols())
	for r := range t.Rows() {
		t.Encoding.Decode(values[r*t.Cols():][:t.Cols()], stored[r*t.RowBytes():][:t.RowBytes()])
	}
	return values, nil
}
