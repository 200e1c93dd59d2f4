package backend

// A Tensor is a view of float32 or int32 elements in a buffer, by rows. The zero Tensor stands for none.
type Tensor struct {
	Buffer     Buffer
	Offset     int // in elements
	Rows, Cols int
	Stride     int // elements from one row to the next
}

// ElementBytes is the size of a tensor's element.
const ElementBytes = 4

// Dense views the start of a buffer as rows with no gap between them.
func Dense(b Buffer, rows, cols int) Tensor {
	return Tensor{Buffer: b, Rows: rows, Cols: cols, Stride: cols}
}

// Upload puts values in a new dense tensor of cols columns.
func Upload(m Memory, values []float32, cols int) (Tensor, error) {
	b, err := m.Alloc(len(values) * ElementBytes)
	if err != nil {
		return Tensor{}, err
	}
	t := Dense(b, len(values)/cols, cols)
	m.Write(t, values)
	return t, nil
}

// Exists reports whether t is more than the zero Tensor.
func (t Tensor) Exists() bool { return t.Buffer != nil }

// Slice views n rows, starting at first.
func (t Tensor) Slice(first, n int) Tensor {
	t.Offset += first * t.Stride
	t.Rows = n
	return t
}

// Columns views n columns, starting at first.
func (t Tensor) Columns(first, n int) Tensor {
	t.Offset += first
	t.Cols = n
	return t
}

// Reshape views a dense tensor as rows of cols.
func (t Tensor) Reshape(cols int) Tensor {
	t.Rows, t.Cols, t.Stride = t.Rows*t.Cols/cols, cols, cols
	return t
}
