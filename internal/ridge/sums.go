// Package ridge fits a linear map by regularised least squares, in memory that does not depend on the number of rows.
//
// Nearly all of the work is matrix products, which go to a device's kernels because those are far faster than gonum's.
package ridge

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
)

// block is the columns that are worked on together.
const block = 256

// Sums are XᵀX and YᵀX over the rows so far.
type Sums struct {
	inputs, outputs int
	// The table has XᵀX, of which only the blocks on and below the diagonal are kept, and then YᵀX.
	table   backend.Tensor
	pass    layers.Pass
	columns []float32
}

// NewSums starts with no rows.
func NewSums(device backend.Backend, inputs, outputs int) (*Sums, error) {
	buffer, err := device.Alloc((inputs + outputs) * inputs * backend.ElementBytes)
	if err != nil {
		return nil, err
	}
	return &Sums{inputs: inputs, outputs: outputs, table: backend.Dense(buffer, inputs+outputs, inputs), pass: layers.Pass{Backend: device}}, nil
}

// Add takes some rows of X and as many of Y. A few hundred at a time are fastest.
func (s *Sums) Add(x, y []float32) error {
	rows, p := len(x)/s.inputs, &s.pass
	s.columns = slices.Grow(s.columns[:0], len(x)+len(y))[:len(x)+len(y)]
	transpose(s.columns, x, s.inputs)
	transpose(s.columns[len(x):], y, s.outputs)
	return p.Try(func() error {
		columns := p.Floats(s.columns, rows)
		for j := 0; j < s.inputs; j += block {
			out := below(s.table, j)
			if err := addProduct(p.Backend, out, columns.Slice(j, out.Rows), s.columns[j*rows:][:out.Cols*rows]); err != nil {
				return err
			}
		}
		return nil
	})
}

// below views the block of columns that starts at j, from the diagonal down.
func below(table backend.Tensor, j int) backend.Tensor {
	return table.Slice(j, table.Rows-j).Columns(j, min(block, table.Cols-j))
}

// read returns a tensor's values, which need not be dense. Call it within the pass's Run.
func (s *Sums) read(t backend.Tensor) ([]float32, error) {
	p := &s.pass
	defer p.Release(p.Mark())
	dense := p.New(t.Rows, t.Cols)
	p.Copy(dense, t)
	values, err := p.Read(dense)
	return slices.Clone(values), err
}

// Squares returns each input's sum of squares.
func (s *Sums) Squares() (squares []float64, err error) {
	diagonal := s.table.Slice(0, s.inputs).Columns(0, 1)
	diagonal.Stride++
	err = s.pass.Try(func() error {
		values, err := s.read(diagonal)
		for _, value := range values {
			squares = append(squares, float64(value))
		}
		return err
	})
	return squares, err
}

// Save writes the sums as little-endian float32, a block of columns at a time.
func (s *Sums) Save(w io.Writer) error {
	return s.pass.Try(func() error {
		for j := 0; j < s.inputs; j += block {
			values, err := s.read(below(s.table, j))
			if err == nil {
				err = binary.Write(w, binary.LittleEndian, values)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// Load reads what Save wrote for the same sizes.
func (s *Sums) Load(r io.Reader) error {
	for j := 0; j < s.inputs; j += block {
		to := below(s.table, j)
		values := make([]float32, to.Rows*to.Cols)
		if err := binary.Read(r, binary.LittleEndian, values); err != nil {
			return err
		}
		s.pass.Write(to, values)
	}
	return s.pass.Sync()
}

// Free releases the Sums' memory.
func (s *Sums) Free() {
	s.table.Buffer.Free()
	s.pass.Free()
}
