package conformance

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/specdec/specdec/internal/backend"
)

// Tolerances, relative to a result's largest magnitude.
const (
	exact   = 0
	full    = 5e-5 // float32 throughout
	rounded = 3e-2 // activations, keys or values in 16 or 8 bits
)

// A breach unwinds a check.
type breach struct{ error }

// A rig is a device under check.
type rig struct {
	backend.Backend
	random *rand.Rand
	ragged bool // views have odd offsets and strides
	worst  float64
	owned  []interface{ Free() }
}

// newRig's random numbers depend on the name alone.
func newRig(device backend.Backend, name string) *rig {
	return &rig{Backend: device, random: rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(name))), 1))}
}

// A table is values on the host, by rows.
type table [][]float32

func (r *rig) failf(format string, args ...any) { panic(breach{fmt.Errorf(format, args...)}) }

func (r *rig) must(err error) {
	if err != nil {
		panic(breach{err})
	}
}

func (r *rig) alloc(bytes int) backend.Buffer {
	buffer, err := r.Alloc(bytes)
	r.must(err)
	r.owned = append(r.owned, buffer)
	return buffer
}

// uniform returns values between low and high.
func (r *rig) uniform(rows, cols int, low, high float32) table {
	t := filled(rows, cols, 0)
	for _, row := range t {
		for c := range row {
			row[c] = low + (high-low)*r.random.Float32()
		}
	}
	return t
}

func (r *rig) noise(rows, cols int) table { return r.uniform(rows, cols, -1.5, 1.5) }

func filled(rows, cols int, value float32) table {
	t := make(table, rows)
	for i := range t {
		t[i] = slices.Repeat([]float32{value}, cols)
	}
	return t
}

func poison(rows, cols int) table { return filled(rows, cols, float32(math.NaN())) }

// upload makes a dense tensor, as weights are.
func (r *rig) upload(t table) backend.Tensor {
	dense := backend.Dense(r.alloc(len(t)*len(t[0])*backend.ElementBytes), len(t), len(t[0]))
	r.Write(dense, slices.Concat(t...))
	return dense
}

func (r *rig) ints(values ...int32) backend.Tensor {
	column := backend.Dense(r.alloc(len(values)*backend.ElementBytes), len(values), 1)
	r.WriteInts(column, values)
	return column
}

// guard is a NaN that surrounds views: reading it spoils a result, and writing over it is seen.
const guard = 0x7fc0dead

// view makes a tensor with guards before, between and after its rows.
func (r *rig) view(t table) backend.Tensor {
	v := backend.Tensor{Offset: 16, Rows: len(t), Cols: len(t[0]), Stride: len(t[0]) + 16}
	if r.ragged {
		v.Offset, v.Stride = 3, v.Cols+5
	}
	all := slices.Repeat([]float32{math.Float32frombits(guard)}, v.Offset+v.Rows*v.Stride)
	for i, row := range t {
		copy(all[v.Offset+i*v.Stride:], row)
	}
	v.Buffer = r.upload(table{all}).Buffer
	return v
}

// read returns a view's values and checks its guards.
func (r *rig) read(v backend.Tensor) table {
	all, err := r.Read(backend.Dense(v.Buffer, 1, v.Buffer.Bytes()/backend.ElementBytes))
	r.must(err)
	t := filled(v.Rows, v.Cols, 0)
	for i, value := range all {
		if row, col := (i-v.Offset)/v.Stride, (i-v.Offset)%v.Stride; i >= v.Offset && row < v.Rows && col < v.Cols {
			t[row][col] = value
		} else if math.Float32bits(value) != guard {
			r.failf("element %d was written, outside a view of %d×%d at %d with stride %d", i, v.Rows, v.Cols, v.Offset, v.Stride)
		}
	}
	return t
}

// near compares each row with its reference.
func (r *rig) near(what string, got table, want [][]float64, tolerance float64) {
	magnitude := math.SmallestNonzeroFloat64
	for _, value := range slices.Concat(want...) {
		magnitude = max(magnitude, math.Abs(value))
	}
	for i, row := range want {
		for c, value := range row {
			relative := math.Abs(float64(got[i][c])-value) / magnitude
			r.worst = max(r.worst, relative)
			if relative > tolerance || math.IsNaN(relative) {
				r.failf("%s: row %d, column %d is %g, but the reference gives %g (error %.2g, limit %.2g)",
					what, i, c, got[i][c], value, relative, tolerance)
			}
		}
	}
}

// same compares bits. The rows are numbered from first.
func (r *rig) same(what string, first int, got, want table) {
	for i, row := range want {
		for c, value := range row {
			if math.Float32bits(got[i][c]) != math.Float32bits(value) {
				r.failf("%s: row %d, column %d is %g, but must have the bits of %g", what, first+i, c, got[i][c], value)
			}
		}
	}
}

// A rowOperation treats each row alone.
type rowOperation struct {
	in, out   table // out is what the result overwrites or adds to
	run       func(out, in backend.Tensor)
	reference func(out, in []float64) []float64
	tolerance float64
}

// checkRows compares a pass of all rows with the reference, and passes of fewer rows with that pass. Those
// differ in alignment, and every other one ends in a row of NaNs.
func (r *rig) checkRows(op rowOperation) {
	pass := func(out, in table) table {
		result := r.view(out)
		op.run(result, r.view(in))
		return r.read(result)
	}
	whole := pass(op.out, op.in)
	want := make([][]float64, len(op.in))
	for i := range want {
		want[i] = op.reference(widen(op.out[i]), widen(op.in[i]))
	}
	r.near("all rows", whole, want, op.tolerance)

	for i, rows := range []int{1, 1, 3, 3, 5, 7, 16, 16, 33, 64, 129} {
		if rows >= len(op.in) {
			break
		}
		first, padding := r.random.IntN(len(op.in)-rows+1), i%2
		r.ragged = i%3 != 2
		out := slices.Concat(op.out[first:][:rows], poison(padding, len(op.out[0])))
		in := slices.Concat(op.in[first:][:rows], poison(padding, len(op.in[0])))
		r.same(fmt.Sprintf("a pass of %d rows against one of %d", len(in), len(op.in)), first, pass(out, in), whole[first:][:rows])
	}
	r.ragged = false
}
