//go:build linux && amd64

package metal

import (
	"bytes"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/conformance"
	"github.com/specdec/specdec/internal/command/doctor"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/metal/internal/emulator"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func public(b backend.Backend) *target.Device { return opaque.New[target.Device](backend.NewHandle(b)) }

func TestThereIsNoDeviceOnLinux(t *testing.T) {
	_, err := New(Options{})
	assert.ErrorIs(t, err, ErrNoDevice)
}

func TestOtherMacs(t *testing.T) {
	_, err := open(emulate(t, emulator.Mac{NoDevice: true}).Lookup, kernelSource())
	assert.ErrorIs(t, err, ErrNoDevice)
	_, err = open(emulate(t, emulator.Mac{Virtual: true}).Lookup, kernelSource())
	assert.ErrorContains(t, err, "M1 or later")

	older := openOn(t, emulate(t, emulator.Mac{NoDefaultDevice: true, NoMathMode: true, MaxThreads: 128}), kernelSource())
	assert.Equal(t, "metal (Emulated GPU)", older.Name())
	assert.NoError(t, runCheck(t, older, "copy"))
	assert.ErrorContains(t, runCheck(t, older, "linear/f32/1x[1]"), "needs threadgroups of 256")
}

func TestAutoChoosesTheEmulatedDevice(t *testing.T) {
	kind := doctor.Kind{Name: "metal", Unproven: true, Open: func() (*target.Device, error) { return public(openEmulated(t)), nil }}
	device, err := doctor.Choose(t.Context(), []doctor.Kind{kind}, models.Stored, func(_ string, reason error) { t.Error(reason) })
	require.NoError(t, err)
	assert.NotNil(t, device)
}

func TestAStepIsOneCommandBuffer(t *testing.T) {
	mac := emulate(t, emulator.Mac{})
	d := openOn(t, mac, kernelSource())
	model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen35moe"), specdec.Options{Device: public(d)})
	require.NoError(t, err)
	defer model.Close()
	s, err := model.Target.NewSequence()
	require.NoError(t, err)
	defer s.Close()
	for position := 0; position < 6; position += 2 {
		before := mac.CommandBuffers
		_, err := model.Target.Forward(t.Context(), target.Pass{Logits: []int{0, 1, 2}, Layers: []int{1}, Rows: []target.Row{
			{Sequence: s, Position: position, Parent: target.NoParent},
			{Sequence: s, Position: position + 1, Guess: true}, {Sequence: s, Position: position + 1, Guess: true},
		}})
		require.NoError(t, err)
		require.NoError(t, s.Commit([]int{0, 2}))
		assert.Equal(t, before+1, mac.CommandBuffers)
	}
}

func TestALongPassIsCutAndKeepsItsBits(t *testing.T) {
	mac := emulate(t, emulator.Mac{})
	d := openOn(t, mac, kernelSource())
	model, err := specdec.OpenModel(t.Context(), fixture.Dir("qwen35moe"), specdec.Options{Device: public(d)})
	require.NoError(t, err)
	defer model.Close()
	prefill := func() (scores []specdec.Logprob, commandBuffers int) {
		engine, err := specdec.NewEngine(model, nil, specdec.Options{})
		require.NoError(t, err)
		defer engine.Close()
		before := mac.CommandBuffers
		result, err := engine.Complete(t.Context(), specdec.Request{Tokens: []int32{3, 1, 4, 1, 5}, PromptOnly: true, PromptLogprobs: true})
		require.NoError(t, err)
		return result.PromptLogprobs, mac.CommandBuffers - before
	}
	want, few := prefill()
	d.maxWork = 1
	got, many := prefill()
	require.NotEmpty(t, want)
	assert.Equal(t, want, got)
	assert.Greater(t, many, few+10)
}

func TestRoundingKeepsANaN(t *testing.T) {
	for _, packing := range []backend.Packing{backend.Bits8, backend.Bits4} {
		for at := range blockValues {
			block := slices.Repeat([]float32{1}, blockValues)
			block[at] = float32(math.NaN())
			e := (&matrix{packing: packing, in: blockValues}).newEncoder()
			e.encode(weight.F32, bytesOf(block), blockValues)
			scale := weight.FromF16(e.terms[0])
			assert.True(t, math.IsNaN(float64(scale)), "%d bits, value %d", packing.Bits(), at)
		}
	}
}

func TestWarmOperationsAllocateNothing(t *testing.T) {
	d := openEmulated(t).(*device)
	weights, err := d.Pack(backend.Weights{Parts: []weight.Tensor{conformance.Invent("w", []int{8, 8})}})
	require.NoError(t, err)
	x, err := backend.Upload(d, make([]float32, 24), 8)
	require.NoError(t, err)
	values := make([]float32, 8)
	assert.Zero(t, testing.AllocsPerRun(5, func() {
		d.Write(x.Slice(0, 1), values)
		d.Linear(backend.Linear{Out: x.Slice(1, 1), In: x.Slice(0, 1), Norm: backend.Norm{Weight: x.Slice(2, 1)}, Weights: weights})
		d.queue = d.queue[:0] // the emulator's own allocations would count
		d.flush()
	}))
	require.NoError(t, d.Sync())
}

func TestRunningOutOfMemory(t *testing.T) {
	d := openOn(t, emulate(t, emulator.Mac{WorkingSet: 1 << 20}), kernelSource())
	_, err := d.Alloc(1 << 31)
	assert.ErrorContains(t, err, "past the limit of 1024 MiB")
	all, err := d.Alloc(1 << 20)
	require.NoError(t, err)
	_, err = d.Alloc(16)
	assert.ErrorContains(t, err, "out of memory: macOS lets the GPU use 1 MiB")

	x := backend.Dense(all, 4, 8)
	d.TopK(backend.TopK{IDs: x.Slice(0, 1), LogProbs: x.Slice(1, 1), Logits: x.Slice(2, 1), Scale: 1})
	assert.ErrorContains(t, d.Sync(), "out of memory")
	all.Free()
	assert.NoError(t, runCheck(t, d, "top-k/5-of-5"))
}

func TestMisuseIsAnErrorOnce(t *testing.T) {
	d := openEmulated(t)
	x, err := backend.Upload(d, make([]float32, 8), 4)
	require.NoError(t, err)
	freed, err := backend.Upload(d, make([]float32, 8), 4)
	require.NoError(t, err)
	freed.Buffer.Free()
	weights, err := d.Pack(backend.Weights{Parts: []weight.Tensor{conformance.Invent("w", []int{4, 5})}})
	require.NoError(t, err)
	for report, misuse := range map[string]func(){
		"needs 48 bytes of a buffer of 32": func() { d.Copy(x, x.Slice(1, 2)) },
		"freed":                            func() { d.Copy(x, freed) },
		"do not fill":                      func() { d.Write(x, []float32{1}) },
		"4×5 is used as one of 4×4":        func() { d.Linear(backend.Linear{Out: x, In: x, Weights: weights}) },
		"starts at row 1":                  func() { d.Begin([]backend.Span{{First: 1}}) },
		"its spans have 3": func() {
			d.Begin([]backend.Span{{Parents: []int{-1, 0, 1}}})
			d.BlockConv(backend.BlockConv{Out: x, In: x, Base: x, Dynamic: x})
			d.Begin(nil)
		},
		"heads of 640 channels": func() { d.Attention(backend.Attention{Layout: backend.KVLayout{Heads: 1, Dim: 640}}) },
	} {
		misuse()
		assert.ErrorContains(t, d.Sync(), report)
		assert.NoError(t, d.Sync())
	}

	d.Zero(x.Buffer)
	require.NoError(t, d.Close())
	d.Zero(x.Buffer)
	_, err = d.Read(x)
	assert.ErrorIs(t, err, errClosed)
	_, err = d.Alloc(4)
	assert.ErrorIs(t, err, errClosed)
}

func TestATruncatedTensorFreesItsMatrix(t *testing.T) {
	d := openEmulated(t).(*device)
	_, err := d.Pack(backend.Weights{Parts: []weight.Tensor{{Name: "cut", Shape: []int{4, 4}, Data: bytes.NewReader(make([]byte, 60))}}})
	assert.ErrorIs(t, err, io.EOF)
	assert.Zero(t, d.allocated)
}

func TestGGUFBlocksAreKeptExactly(t *testing.T) {
	d, random := openEmulated(t), rand.NewChaCha8([32]byte{})
	const rows, cols = 2001, 1024 // enough for several goroutines
	for _, encoding := range []weight.Encoding{weight.Q8Zero, weight.Q4Zero} {
		stored := make([]byte, encoding.Bytes(rows*cols))
		_, _ = random.Read(stored)
		for top := 1; top < len(stored); top += encoding.Bytes(blockValues) {
			stored[top] &^= 0x40 // a finite scale
		}
		tensor := weight.Tensor{Encoding: encoding, Shape: []int{rows, cols}, Data: bytes.NewReader(stored)}
		table, err := d.Pack(backend.Weights{Parts: []weight.Tensor{tensor}, Head: true, Format: backend.Q4})
		require.NoError(t, err)
		for _, token := range []int{0, 1001, rows - 1} {
			out, err := backend.Upload(d, make([]float32, cols+1), cols+1)
			require.NoError(t, err)
			d.WriteInts(out.Columns(cols, 1), []int32{int32(token)})
			d.Embed(out.Columns(0, cols), table, out.Columns(cols, 1))
			got, err := d.Read(out)
			require.NoError(t, err)
			want, err := tensor.Slice(token, 1).Floats()
			require.NoError(t, err)
			assert.Equal(t, want, got[:cols])
		}
	}
}

func TestStreamStaysInItsBuffer(t *testing.T) {
	d := openEmulated(t).(*device)
	b, err := d.Alloc(1000)
	require.NoError(t, err)
	d.Stream(b)
	require.Len(t, d.queue, 1)
	assert.NoError(t, d.Sync())
}
