// Package quantised joins the tensors in which a safetensors file keeps a quantised matrix: its levels, its scales,
// and perhaps its zeros. The result has the name and shape of the original weight, and is made as it is read.
package quantised

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/specdec/specdec/internal/weight"
)

// Tensors are found by their names.
type Tensors = map[string]weight.Tensor

// Join returns the tensors with each quantised matrix as one. It leaves out the scales of activations, keys and
// values, since devices keep those finer than the file asks.
func (c *Config) Join(stored Tensors) (Tensors, error) {
	j := &joiner{Config: c, left: maps.Clone(stored), transposer: &weight.Transposer{}}
	j.heights, j.widths = c.extents()
	joined := Tensors{}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		m := j.find(name)
		j.check(m)
		if _, twice := joined[m.name]; twice || j.has(m.name) {
			j.fail("stands beside another tensor for %s", m.name)
		}
		if j.err != nil {
			return nil, fmt.Errorf("tensor %q %w", name, j.err)
		}
		if m.name != "" {
			joined[m.name] = m.tensor()
		}
	}
	quantised := len(joined) > 0 || c.Method != ""
	for _, name := range slices.Sorted(maps.Keys(j.left)) {
		t := j.left[name]
		if len(t.Shape) > 1 && slices.Contains(levelEncodings, t.Encoding) {
			return nil, fmt.Errorf("tensor %q is %v, but has no scales in a layout that is supported; %s", name, t.Encoding, useAnother)
		}
		if !quantised || !scalesActivations.MatchString(name) {
			joined[name] = t
		}
	}
	return joined, nil
}

var levelEncodings = []weight.Encoding{weight.I32, weight.U32, weight.I8, weight.U8, weight.E4M3, weight.E5M2}

var scalesActivations = regexp.MustCompile(
	`(activation_scale|(\.|_proj_)(input|output|q|k|v|kv)_(scale|global_scale|scale_ub|zero_point)|_proj\.[kv]_bias)$`)

// A joiner takes the parts of matrices from a file's tensors. It keeps the first error, so that a run of steps needs
// one check. The error continues a sentence that names the levels' tensor.
type joiner struct {
	*Config
	heights, widths []int
	left            Tensors
	transposer      *weight.Transposer
	err             error
}

// find returns the matrix whose levels a tensor holds, or one without a name.
func (j *joiner) find(name string) matrix {
	t, ok := j.left[name]
	if !ok || len(t.Shape) < 2 || !slices.Contains(levelEncodings, t.Encoding) {
		return matrix{}
	}
	if module, ok := strings.CutSuffix(name, ".qweight"); ok {
		return j.inputsFirst(module)
	}
	if original, ok := strings.CutSuffix(name, "_packed"); ok {
		return j.compressed(original)
	}
	if original, ok := strings.CutSuffix(name, "_blocks"); ok {
		return j.blocks(original)
	}
	if module, ok := strings.CutSuffix(name, ".weight"); ok && j.has(module+".scales") {
		return j.mlxModule(module)
	}
	if j.has(name+"_scale") || j.has(name+"_scale_inv") {
		return j.scaled(name)
	}
	return matrix{}
}

func (j *joiner) fail(format string, args ...any) {
	if j.err == nil {
		j.err = fmt.Errorf(format, args...)
	}
}

func (j *joiner) has(name string) bool {
	_, ok := j.left[name]
	return ok
}

// take removes a tensor that must be there, in one of the encodings if any are given. After an error, it is a scalar.
func (j *joiner) take(name string, encodings ...weight.Encoding) weight.Tensor {
	t, ok := j.left[name]
	delete(j.left, name)
	switch {
	case !ok:
		j.fail("lacks %s; the checkpoint is incomplete", name)
	case len(encodings) > 0 && !slices.Contains(encodings, t.Encoding):
		j.fail("has %s in %v, which is not supported; %s", name, t.Encoding, useAnother)
	}
	return t
}

// floats reads a small tensor at once.
func (j *joiner) floats(t weight.Tensor) []float32 {
	if j.err != nil {
		return nil
	}
	values, err := t.Floats()
	if err != nil {
		j.fail("cannot be joined: %w", err)
	}
	return values
}

func (j *joiner) misfit(part weight.Tensor) {
	j.fail("has parts that do not fit together, such as %s; the file is damaged, or config.json is another model's", part.Name)
}
