package backendtest

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/nn/layers"
	"github.com/specdec/specdec/internal/nn/load"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/internal/weight/weighttest"
)

// A promise is what a device with float16 terms makes of an encoding.
type promise struct {
	bits float64 // for each weight, at most
	loss float64 // relative to the weights' length
}

const (
	termsRounded = 5e-4
	toBytes      = 7e-3
)

var promises = map[weight.Encoding]promise{
	weight.Q8Zero: {8.5, 0}, weight.Q4Zero: {4.5, 0}, weight.Q4One: {5, termsRounded},
	weight.Q5Zero: {6, 0}, weight.Q5One: {6, termsRounded},
	weight.Q2K: {5, 0.04}, weight.Q3K: {5, termsRounded}, weight.Q4K: {5, termsRounded},
	weight.Q5K: {6, termsRounded}, weight.Q6K: {7, termsRounded},
	weight.IQ1S: {5, termsRounded}, weight.IQ1M: {5, termsRounded},
	weight.IQ2XXS: {5, termsRounded}, weight.IQ2XS: {5, termsRounded}, weight.IQ2S: {5, termsRounded},
	weight.IQ3XXS: {5, termsRounded}, weight.IQ3S: {5, termsRounded},
	weight.IQ4NL: {5, 0}, weight.IQ4XS: {5, termsRounded}, weight.MXFP4: {5, 0},
	weight.FP8: {8.5, 0.01}, weight.FP4: {5, 0}, weight.Int4: {4.5, 0}, weight.Int4Min: {5, termsRounded},
	weight.Int5Min: {6, termsRounded}, weight.Int6Min: {7, termsRounded}, weight.Int8: {8.5, 0}, weight.Int8Min: {9, toBytes},
}

// CheckEncodings packs every quantised encoding as it is stored. The matrix must be as small and as close as promised,
// and its products row invariant and within the tolerance.
func CheckEncodings(t *testing.T, d backend.Backend, tolerance float64) {
	const rows, cols = 128, 256
	for _, e := range weight.Quantised() {
		t.Run(e.String(), func(t *testing.T) {
			r, part := rig{t, d}, weighttest.Random(e, rows, cols, 1)
			m := r.pack(backend.Weights{Parts: []weight.Tensor{part}})
			twice := r.pack(backend.Weights{Parts: []weight.Tensor{part, part}}) // The difference leaves out any padding.
			assert.LessOrEqual(t, float64(8*(twice.Bytes()-m.Bytes()))/(rows*cols), promises[e].bits)
			held := r.rows(m)
			assert.LessOrEqual(t, distance(held, r.floats(part)), promises[e].loss)
			r.checkProduct(m, held, tolerance)
		})
	}
}

// CheckScattered packs matrices whose groups are scattered. They must keep their 4 bits, and not take 8.
func CheckScattered(t *testing.T, d backend.Backend, tolerance float64) {
	CheckScatteredWithin(t, d, 0, tolerance)
}

// CheckScatteredWithin is for a device that rounds each weight as it unpacks it, and so loses that much.
func CheckScatteredWithin(t *testing.T, d backend.Backend, loss, tolerance float64) {
	const size, experts = 256, 3
	r := rig{t, d}
	part := func(rows int, values, order uint64) weight.Tensor {
		return weighttest.Scattered(weighttest.Random(weight.Int4, rows, size, values), order)
	}
	parts := []weight.Tensor{part(size/2, 1, 1), part(size/2, 2, 1), part(size, 3, 2)}
	stack, values := r.pack(backend.Weights{Parts: parts}), slices.Concat(r.floats(parts[0]), r.floats(parts[1]), r.floats(parts[2]))
	assert.Less(t, stack.Bytes(), 2*size*size*6/8)
	assert.LessOrEqual(t, distance(r.rows(stack), values), loss)
	r.checkProduct(stack, values, tolerance)

	gateUp, down := backend.Weights{Gated: true, Experts: experts}, backend.Weights{Experts: experts}
	for e := range uint64(experts) {
		gateUp.Parts = append(gateUp.Parts, part(size, 10+e, e), part(size, 20+e, e))
		down.Parts = append(down.Parts, part(size, 30+e, 10+e))
	}
	mix := func(format backend.Format) (_ []float32, bytes int) {
		const rows = 4
		gateUp.Format, down.Format = format, format
		op := backend.Experts{
			GateUp: r.pack(gateUp), Down: r.pack(down), Chosen: 2,
			In: r.upload(noise(rows*size), size), Router: r.upload(noise(rows*experts), experts), Out: r.upload(make([]float32, rows*size), size),
		}
		d.Experts(op)
		return r.read(op.Out), op.GateUp.Bytes() + op.Down.Bytes()
	}
	want, _ := mix(backend.F32)
	got, bytes := mix(backend.Stored)
	assert.Less(t, distance(got, want), tolerance)
	assert.Less(t, bytes, 3*experts*size*size*5/8)
}

// CheckMixedGate loads an MLP whose gate and up projection share no packing of under 8 bits. Each must keep its own.
func CheckMixedGate(t *testing.T, d backend.Backend, tolerance float64) {
	const size, rows = 256, 3
	encodings := map[string]weight.Encoding{"gate_proj.weight": weight.IQ4XS, "up_proj.weight": weight.Q4K, "down_proj.weight": weight.Q4K}
	run := func(format backend.Format) (_ []float32, bytes int) {
		r, loader := rig{t, d}, load.NewLoader(load.Source{Tensors: noTensors{}, Device: d, Format: format})
		defer loader.Free()
		loader.Invent = func(name string, _ []int) weight.Tensor {
			return weighttest.Random(encodings[name], size, size, uint64(len(name)))
		}
		mlp, pass := loader.Root().MLP(size, size, false), &layers.Pass{Backend: d}
		require.NoError(t, loader.Finish())
		defer pass.Free()
		x := r.upload(noise(rows*size), size)
		mlp.Forward(pass, x, backend.Norm{})
		return r.read(x), loader.Bytes()
	}
	want, _ := run(backend.F32)
	got, bytes := run(backend.Stored)
	assert.Less(t, distance(got, want), tolerance)
	assert.Less(t, bytes, 3*size*size*6/8)
}

type noTensors struct{ load.Tensors }

func (noTensors) Tensor(string) (weight.Tensor, bool) { return weight.Tensor{}, false }

func (noTensors) Names() []string { return nil }

// CheckSaturation stores a key and a value that are too large for float16. A row that sees only itself gets its value.
func CheckSaturation(t *testing.T, d backend.Backend) {
	r, layout := rig{t, d}, backend.KVLayout{Layers: 1, Heads: 1, Dim: 4}
	page, err := d.Alloc(layout.PageBytes())
	require.NoError(t, err)
	defer page.Free()
	row := func(values ...float32) backend.Tensor { return r.upload(values, len(values)) }
	op := backend.Attention{
		Out: row(0, 0, 0, 0), Q: row(1, 1, 0, 0), K: row(1e6, -1e6, 1, 1), V: row(1e6, -7e4, 65504, 2), Rotary: row(1, 1, 0, 0), Layout: layout,
	}
	d.Begin([]backend.Span{{Parents: []int{-1}, Certain: 1, States: [][]backend.Buffer{{page}}}})
	d.Attention(op)
	assert.Equal(t, []float32{65504, -65504, 65504, 2}, r.read(op.Out))
	d.Begin(nil)
}

type rig struct {
	t *testing.T
	backend.Backend
}

func (r rig) pack(w backend.Weights) backend.Matrix {
	m, err := r.Pack(w)
	require.NoError(r.t, err)
	r.t.Cleanup(m.Free)
	return m
}

func (r rig) floats(part weight.Tensor) []float32 {
	values, err := part.Floats()
	require.NoError(r.t, err)
	return values
}

func (r rig) upload(values []float32, cols int) backend.Tensor {
	tensor, err := backend.Upload(r.Backend, values, cols)
	require.NoError(r.t, err)
	r.t.Cleanup(tensor.Buffer.Free)
	return tensor
}

func (r rig) read(tensor backend.Tensor) []float32 {
	values, err := r.Read(tensor)
	require.NoError(r.t, err)
	return slices.Clone(values)
}

// rows returns the weights that the device holds.
func (r rig) rows(m backend.Matrix) []float32 {
	rows, cols := m.Shape()
	out, tokens, ids := r.upload(make([]float32, rows*cols), cols), r.upload(make([]float32, rows), 1), make([]int32, rows)
	for i := range ids {
		ids[i] = int32(i)
	}
	r.WriteInts(tokens, ids)
	r.Embed(out, m, tokens)
	return r.read(out)
}

func (r rig) checkProduct(m backend.Matrix, weights []float32, tolerance float64) {
	const rows = 5
	out, in := m.Shape()
	x := noise(rows * in)
	var want []float32
	for row := range slices.Chunk(x, in) {
		for channel := range slices.Chunk(weights, in) {
			var sum float64
			for i, w := range channel {
				sum += float64(w) * float64(row[i])
			}
			want = append(want, float32(sum))
		}
	}
	op := backend.Linear{Weights: m, In: r.upload(x, in), Out: r.upload(make([]float32, rows*out), out)}
	r.Linear(op)
	together := r.read(op.Out)
	assert.Less(r.t, distance(together, want), tolerance)
	op.In, op.Out = op.In.Slice(rows-1, 1), op.Out.Slice(0, 1)
	r.Linear(op)
	assert.Equal(r.t, together[(rows-1)*out:], r.read(op.Out), "a row alone")
}

func noise(n int) []float32 {
	random, values := rand.New(rand.NewPCG(uint64(n), 1)), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

// distance is the length of the difference over the length of want.
func distance(got, want []float32) float64 {
	var difference, length float64
	for i, w := range want {
		difference, length = math.Hypot(difference, float64(got[i]-w)), math.Hypot(length, float64(w))
	}
	return difference / length
}
