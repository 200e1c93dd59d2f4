package conformance

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/weight"
)

const blockValues = 32

// grid returns weights that 4 bits in blocks of 32 hold exactly, so that rounding hides no fault of a kernel.
// Each block has its own scale, and levels that reach from −8 to 7. Products with noise are of order 1.
func (r *rig) grid(rows, cols int) table {
	t, unit := filled(rows, cols, 0), math.Exp2(-math.Round(math.Log2(float64(cols))/2)-5)
	for _, row := range t {
		for block := range slices.Chunk(row, blockValues) {
			scale := float32(unit * float64(4+r.random.IntN(12)) * float64(1-2*r.random.IntN(2)))
			for i := range block {
				block[i] = scale * float32(r.random.IntN(15)-7)
			}
			extreme := r.random.IntN(len(block))
			block[(extreme+1)%len(block)] = 7 * scale
			block[extreme] = -8 * scale
		}
	}
	return t
}

// Invent returns a tensor for a random model, fixed by its name. Four bits hold its matrices exactly.
func Invent(name string, shape []int) weight.Tensor {
	r, size := newRig(nil, name), weight.Tensor{Shape: shape}
	values := r.grid(size.Rows(), size.Cols())
	if len(shape) == 1 {
		values = r.uniform(1, size.Cols(), 0.25, 1)
	}
	t := encode(values, weight.F32)
	t.Name, t.Shape = name, shape
	return t
}

// encode stores values as a checkpoint would. Q8_0 and Q4_0 take only whole blocks from grid.
func encode(t table, encoding weight.Encoding) weight.Tensor {
	var data []byte
	for block := range slices.Chunk(slices.Concat(t...), encoding.BlockSize()) {
		switch encoding {
		case weight.F32:
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(block[0]))
		case weight.F16:
			data = binary.LittleEndian.AppendUint16(data, weight.ToF16(block[0]))
		case weight.BF16:
			data = binary.LittleEndian.AppendUint16(data, weight.ToBF16(block[0]))
		default:
			data = appendBlock(data, block, encoding)
		}
	}
	return stored(data, encoding, len(t), len(t[0]))
}

func appendBlock(data []byte, block []float32, encoding weight.Encoding) []byte {
	scale := -slices.Min(block) / 8
	if slices.Max(block) > -slices.Min(block) {
		scale = -slices.Max(block) / 8
	}
	data = binary.LittleEndian.AppendUint16(data, weight.ToF16(scale))
	for i, value := range block {
		if encoding == weight.Q8Zero {
			data = append(data, byte(int8(value/scale)))
		} else if i < blockValues/2 {
			data = append(data, byte(value/scale+8)|byte(block[i+blockValues/2]/scale+8)<<4)
		}
	}
	return data
}

// randomBlocks returns any block encoding with random contents, but small finite scales.
func (r *rig) randomBlocks(encoding weight.Encoding, rows, cols int) (weight.Tensor, table) {
	data := make([]byte, rows*encoding.Bytes(cols))
	for block := range slices.Chunk(data, encoding.Bytes(encoding.BlockSize())) {
		for i := range block {
			block[i] = byte(r.random.Uint32())
		}
		block[1], block[3], block[len(block)-1] = 0x1c, 0x1c, 0x1c
	}
	t := stored(data, encoding, rows, cols)
	values, err := t.Floats()
	r.must(err)
	return t, slices.Collect(slices.Chunk(values, cols))
}

func stored(data []byte, encoding weight.Encoding, rows, cols int) weight.Tensor {
	return weight.Tensor{Name: "random", Encoding: encoding, Shape: []int{rows, cols}, Data: bytes.NewReader(data)}
}

func (r *rig) pack(w backend.Weights, out, in int) backend.Matrix {
	m, err := r.Pack(w)
	r.must(err)
	r.owned = append(r.owned, m)
	if rows, cols := m.Shape(); rows != out || cols != in || m.Bytes() <= 0 {
		r.failf("a matrix of %d×%d says that it is %d×%d in %d bytes", out, in, rows, cols, m.Bytes())
	}
	return m
}

// product is weights·x + bias, where bias may be nil. If gated, it is silu(first half) ⊙ second half of that.
func product(weights [][]float64, bias, x []float64, activation activation) []float64 {
	y := make([]float64, len(weights))
	for i, row := range weights {
		y[i] = dot(row, x)
	}
	addScaled(y, 1, bias)
	if activation == nil {
		return y
	}
	gate, up := y[:len(y)/2], y[len(y)/2:]
	for i := range gate {
		gate[i] = activation(gate[i], up[i])
	}
	return gate
}
