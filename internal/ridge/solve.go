package ridge

import (
	"context"
	"errors"
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/lapack/lapack64"

	"github.com/specdec/specdec/internal/backend"
)

// ErrSingular means that the rows do not determine a map in float32 under so small a penalty.
var ErrSingular = errors.New("the least-squares problem is singular")

// Solve returns the map M, with a row for each output, that minimises |Y − XMᵀ|² plus each input's penalty times the
// squares of its weights.
//
// It is Cholesky's method by blocks: XᵀX + penalties = LLᵀ, W = YᵀX·L⁻ᵀ, and M = W·L⁻¹.
func (s *Sums) Solve(ctx context.Context, penalties []float64) (weights []float32, err error) {
	p := &s.pass
	buffer, err := p.Alloc(s.table.Buffer.Bytes())
	if err != nil {
		return nil, err
	}
	defer buffer.Free()
	work := backend.Dense(buffer, s.table.Rows, s.table.Cols)
	for j := 0; j < s.inputs; j += block {
		p.Copy(below(work, j), below(s.table, j))
	}
	err = p.Try(func() error {
		var inverses [][]float32
		for j := 0; j < s.inputs; j += block {
			inverse, err := s.eliminate(work, j, penalties[j:])
			if err = errors.Join(err, ctx.Err()); err != nil {
				return err
			}
			inverses = append(inverses, inverse)
		}
		for i, inverse := range slices.Backward(inverses) {
			if err := s.substitute(work, i*block, inverse); err != nil {
				return err
			}
		}
		weights, err = s.read(work.Slice(s.inputs, s.outputs))
		return err
	})
	return weights, err
}

// eliminate turns a block of columns into L's, and takes its share out of the later ones. The rows of YᵀX under it
// become W's on the way. It returns the inverse of L's block on the diagonal.
func (s *Sums) eliminate(work backend.Tensor, j int, penalties []float64) ([]float32, error) {
	columns := below(work, j)
	n := columns.Cols
	remaining, err := s.read(columns.Slice(0, n))
	if err != nil {
		return nil, err
	}
	inverse, err := invertFactor(remaining, n, penalties)
	if err != nil {
		return nil, err
	}
	panel := columns.Slice(n, columns.Rows-n)
	if err := s.multiply(panel, inverse); err != nil {
		return nil, err
	}
	negated, err := s.read(panel)
	negate(negated)
	for k := j + n; k < s.inputs && err == nil; k += block {
		out, first := below(work, k), k-j-n
		err = addProduct(s.pass.Backend, out, panel.Slice(first, out.Rows), negated[first*n:][:out.Cols*n])
	}
	return inverse, err
}

// invertFactor returns the inverse of the Cholesky factor of a block with the penalties on its diagonal.
func invertFactor(remaining []float32, n int, penalties []float64) ([]float32, error) {
	const unusedInput = 1e-20 // An input that was always 0 gets a weight of 0.
	a := blas64.Symmetric{Uplo: blas.Lower, N: n, Stride: n, Data: make([]float64, n*n)}
	for i := range n {
		for k := range i + 1 {
			a.Data[i*n+k] = float64(remaining[i*n+k])
		}
		a.Data[i*n+i] += penalties[i] + unusedInput
	}
	factor, definite := lapack64.Potrf(a)
	if !definite || !lapack64.Trtri(factor) {
		return nil, ErrSingular
	}
	inverse := make([]float32, n*n)
	for i, value := range factor.Data {
		inverse[i] = float32(value)
	}
	return inverse, nil
}

// substitute turns a block of W's columns into M's, and takes its share out of the earlier ones.
func (s *Sums) substitute(work backend.Tensor, j int, inverse []float32) error {
	n, w := below(work, j).Cols, work.Slice(s.inputs, s.outputs)
	transposed := make([]float32, n*max(n, j))
	transpose(transposed, inverse, n)
	if err := s.multiply(w.Columns(j, n), transposed[:n*n]); err != nil || j == 0 {
		return err
	}
	rows, err := s.read(work.Slice(j, n).Columns(0, j))
	if err != nil {
		return err
	}
	negate(rows)
	transpose(transposed, rows, j)
	return addProduct(s.pass.Backend, w.Columns(0, j), w.Columns(j, n), transposed[:j*n])
}

// multiply computes a ← a·bᵀ for a square b.
func (s *Sums) multiply(a backend.Tensor, b []float32) error {
	p := &s.pass
	defer p.Release(p.Mark())
	product := p.Floats(make([]float32, a.Rows*a.Cols), a.Cols)
	err := addProduct(p.Backend, product, a, b)
	p.Copy(a, product)
	return err
}

func negate(values []float32) {
	for i := range values {
		values[i] = -values[i]
	}
}
