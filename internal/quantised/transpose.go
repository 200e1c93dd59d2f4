package quantised

import "github.com/specdec/specdec/internal/weight"

// A transpose is a matrix with its axes swapped.
type transpose struct {
	weight.Tensor
	source weight.Tensor
}

// transposed takes a matrix whose numbers have two or four bytes.
func (j *joiner) transposed(name string, encodings ...weight.Encoding) transpose {
	source := j.take(name, encodings...)
	if len(source.Shape) != 2 {
		j.misfit(source)
	}
	return transpose{j.transposer.Transpose(source), source}
}
