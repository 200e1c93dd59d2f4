package lora

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"weak"

	"github.com/specdec/specdec/internal/weight"
)

// An edit changes whole rows of a tensor in place, the first of which is row first. It is safe for concurrent use.
type edit func(values []float32, first int) error

// changed returns a tensor that applies an edit as it is read.
func changed(base weight.Tensor, encoding weight.Encoding, e edit) weight.Tensor {
	return weight.Computed(base.Name, encoding, base.Shape, func(dst []byte, first int) error {
		values, err := e.read(base, first, len(dst)/encoding.Bytes(base.Cols()))
		copy(dst, encode(encoding, values))
		return err
	})
}

func (e edit) read(base weight.Tensor, first, rows int) ([]float32, error) {
	values, err := base.Slice(first, rows).Floats()
	if err != nil {
		return nil, err
	}
	return values, e(values, first)
}

func encode(encoding weight.Encoding, values []float32) []byte {
	stored := make([]byte, 0, encoding.Bytes(len(values)))
	switch encoding {
	case weight.BF16:
		return weight.AppendBF16(stored, values)
	case weight.F16:
		for _, value := range values {
			stored = binary.LittleEndian.AppendUint16(stored, weight.ToF16(value))
		}
	default:
		for _, value := range values {
			stored = binary.LittleEndian.AppendUint32(stored, math.Float32bits(value))
		}
	}
	return stored
}

// A factor is a matrix of the adapter. Its numbers are held weakly, so they are gone once its module has loaded.
type factor struct {
	weight.Tensor
	transposed bool

	mutex  sync.Mutex
	values weak.Pointer[[]float32]
}

func (f *factor) floats() ([]float32, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if values := f.values.Value(); values != nil {
		return *values, nil
	}
	values, err := finiteFloats(f.Tensor)
	if err != nil {
		return nil, err
	}
	if rows, cols := f.Rows(), f.Cols(); f.transposed {
		for i, value := range slices.Clone(values) {
			values[i%cols*rows+i/cols] = value
		}
	}
	f.values = weak.Make(&values)
	return values, nil
}

// finiteFloats refuses what a training run that diverged has left.
func finiteFloats(t weight.Tensor) ([]float32, error) {
	values, err := t.Floats()
	if slices.ContainsFunc(values, func(value float32) bool { return 0*value != 0 }) {
		err = fmt.Errorf("the adapter's tensor %s has values that are not finite; use an earlier checkpoint", t.Name)
	}
	return values, err
}

// A product is scale · left · right. In the left factor, a row's numbers lie step apart.
type product struct {
	left, right           *factor
	leftStart, rightStart int
	rank, step            int
	scale                 float32
}

func (p product) adder(cols int) edit {
	return func(values []float32, first int) error {
		left, err := p.left.floats()
		if err != nil {
			return err
		}
		right, err := p.right.floats()
		if err != nil {
			return err
		}
		// The terms are summed apart from the weights, beside which each is small.
		sum, terms := make([]float32, cols), make([]float32, p.rank)
		for row := range len(values) / cols {
			for k := range terms {
				terms[k] = left[p.leftStart+((first+row)*p.rank+k)*p.step]
			}
			combine(sum, right[p.rightStart:], terms)
			addScaled(values[row*cols:][:cols], sum, p.scale)
		}
		return nil
	}
}

// combine sets sum to the rows of a matrix, weighted by terms. Four rows at a time spare most of the stores.
func combine(sum, matrix, terms []float32) {
	clear(sum)
	n := len(sum)
	for ; len(terms) >= 4; terms, matrix = terms[4:], matrix[4*n:] {
		a, b, c, d := matrix[:n], matrix[n:][:n], matrix[2*n:][:n], matrix[3*n:][:n]
		ta, tb, tc, td := terms[0], terms[1], terms[2], terms[3]
		for i := range sum {
			sum[i] += ta*a[i] + tb*b[i] + (tc*c[i] + td*d[i])
		}
	}
	for k, term := range terms {
		addScaled(sum, matrix[k*n:][:n], term)
	}
}

func addScaled(dst, src []float32, scale float32) {
	for i, value := range src {
		dst[i] += scale * value
	}
}

// withRows replaces some rows by those of a matrix.
func withRows(rows []int, matrix weight.Tensor) edit {
	trained, cols := &factor{Tensor: matrix}, matrix.Cols()
	return func(values []float32, first int) error {
		replacements, err := trained.floats()
		for i, row := range rows {
			if at := (row - first) * cols; err == nil && at >= 0 && at < len(values) {
				copy(values[at:at+cols], replacements[i*cols:])
			}
		}
		return err
	}
}

// withRowLengths scales each row to its length, after an edit.
func withRowLengths(cols int, before edit, lengths []float32) edit {
	return func(values []float32, first int) error {
		err := before(values, first)
		for i := range len(values) / cols {
			row, squares := values[i*cols:][:cols], 0.0
			for _, value := range row {
				squares += float64(value) * float64(value)
			}
			scale := scaleTo(lengths[first+i], squares)
			for j := range row {
				row[j] *= scale
			}
		}
		return err
	}
}

// withColumnLengths scales each column to its length, after an edit. Measuring them takes one more pass over the tensor.
func withColumnLengths(base weight.Tensor, before edit, lengths []float32) edit {
	cols := base.Cols()
	measure := sync.OnceValues(func() ([]float32, error) {
		const step = 256
		squares, scales := make([]float64, cols), make([]float32, cols)
		for first := 0; first < base.Rows(); first += step {
			values, err := before.read(base, first, min(step, base.Rows()-first))
			if err != nil {
				return nil, err
			}
			for i, value := range values {
				squares[i%cols] += float64(value) * float64(value)
			}
		}
		for i := range scales {
			scales[i] = scaleTo(lengths[i], squares[i])
		}
		return scales, nil
	})
	return func(values []float32, first int) error {
		scales, err := measure()
		if err != nil {
			return err
		}
		err = before(values, first)
		for i := range values {
			values[i] *= scales[i%cols]
		}
		return err
	}
}

// scaleTo leaves a channel of zeros as it is.
func scaleTo(length float32, squares float64) float32 {
	if squares == 0 {
		return 0
	}
	return length / float32(math.Sqrt(squares))
}
