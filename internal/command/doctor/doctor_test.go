package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/conformance"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// A flawed device is the CPU with one fault, or with none.
type flawed struct {
	backend.Backend
	fault  string
	closed bool
}

func (f *flawed) change(t backend.Tensor, change func(float32) float32) {
	values, _ := f.Read(t.Slice(0, 1))
	values = slices.Clone(values)
	values[0] = change(values[0])
	f.Write(t.Slice(0, 1), values)
}

func (f *flawed) Linear(op backend.Linear) {
	switch f.Backend.Linear(op); {
	case f.fault == "NaN":
		f.change(op.Out, func(float32) float32 { return float32(math.NaN()) })
	case f.fault == "one bit with one row" && op.In.Rows == 1:
		f.change(op.Out, func(x float32) float32 { return math.Nextafter32(x, 9) })
	}
}

func (f *flawed) Attention(op backend.Attention) {
	if f.fault == "no window" {
		op.Window *= 2
	}
	op.Bidirectional = op.Bidirectional && f.fault != "always causal"
	f.Backend.Attention(op)
}

func (f *flawed) MoveKV(layout backend.KVLayout, pages []backend.Buffer, to, from int) {
	if f.fault != "no move" {
		f.Backend.MoveKV(layout, pages, to, from)
	}
}

func (f *flawed) Replay(layout backend.Recurrence, state, tape backend.Buffer, guesses []int) {
	if f.fault == "replays a chain" {
		guesses = []int{0, 1, 2}[:min(len(guesses), 3)]
	}
	f.Backend.Replay(layout, state, tape, guesses)
}

func (f *flawed) Pack(w backend.Weights) (backend.Matrix, error) {
	if f.fault == "no quantised weights" && w.Format >= backend.Q8 {
		return nil, fmt.Errorf("%w: quantised weights", errors.ErrUnsupported)
	}
	return f.Backend.Pack(w)
}

func (f *flawed) Close() error {
	f.closed = true
	return f.Backend.Close()
}

func (f *flawed) kind(unproven bool) Kind {
	return Kind{Name: "gpu", Unproven: unproven, Open: func() (*target.Device, error) {
		device, err := cpu.New(cpu.Options{Threads: 1})
		f.Backend = backend.Of(device)
		return opaque.New[target.Device](backend.NewHandle(f)), err
	}}
}

func failing(name string, err error) Kind {
	return Kind{Name: name, Absent: os.ErrNotExist, Open: func() (*target.Device, error) { return nil, err }}
}

func choose(t *testing.T, quant models.Quant, kinds ...Kind) (chosen bool, reasons string) {
	device, err := Choose(t.Context(), kinds, quant, func(kind string, reason error) { reasons += kind + ": " + reason.Error() })
	require.NoError(t, err)
	if device != nil {
		require.NoError(t, device.Close())
	}
	return device != nil, reasons
}

func TestChooseExplainsOnlyWhatIsPresent(t *testing.T) {
	chosen, reasons := choose(t, models.Stored, failing("absent", os.ErrNotExist), failing("old", errors.New("old driver")), new(flawed).kind(true))
	assert.True(t, chosen)
	assert.Equal(t, "old: old driver", reasons)
}

func TestChooseRefusesAMissingFormat(t *testing.T) {
	for quant, want := range map[models.Quant]bool{models.Stored: true, models.BF16: true, models.Q4: false} {
		chosen, reasons := choose(t, quant, (&flawed{fault: "no quantised weights"}).kind(false))
		assert.Equal(t, want, chosen, quant)
		assert.Equal(t, want, reasons == "", reasons)
	}
}

func TestTheQuickComparisonFindsFaults(t *testing.T) {
	for fault, reason := range map[string]string{
		"NaN":                  "differ from the CPU's by NaN",
		"no window":            "model/q4/sliding: logits differ from the CPU's",
		"one bit with one row": "with the other rows of their pass",
		"no move":              "with the other rows of their pass",
		"replays a chain":      "model/q4/hybrid: logits change",
		"always causal":        "attention/16-bit/block",
	} {
		device := &flawed{fault: fault}
		chosen, reasons := choose(t, models.Q4, device.kind(true))
		assert.False(t, chosen, fault)
		assert.Contains(t, reasons, reason, fault)
		assert.True(t, device.closed, fault)
	}
}

func TestQuickOperationsExist(t *testing.T) {
	var names []string
	for _, check := range conformance.Checks(conformance.Options{}) {
		names = append(names, check.Name)
	}
	assert.Subset(t, names, quickOperations())
}

func TestAnInterruptionIsNoFault(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Choose(ctx, []Kind{new(flawed).kind(true)}, models.F32, func(string, error) { t.Error("a device was refused") })
	assert.ErrorIs(t, err, context.Canceled)
	_, err = Examine(ctx, []Kind{new(flawed).kind(true)}, true)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestExamineReportsEveryDevice(t *testing.T) {
	report, err := Examine(t.Context(), []Kind{
		(&flawed{fault: "no quantised weights"}).kind(false), (&flawed{fault: "NaN"}).kind(false),
		failing("absent", os.ErrNotExist), failing("old", errors.New("old driver")),
	}, true)
	require.NoError(t, err)
	for i, want := range []Status{Passed, Failed, Absent, Unusable} {
		assert.Equal(t, want, report.Devices[i].Status)
	}
	assert.Equal(t, []models.Quant{models.F32, models.BF16}, report.Devices[0].Formats)
	assert.Regexp(t, `linear/f32 +0/8`, report.String())
	assert.Contains(t, report.String(), "FAILED linear/f32/1x[1]: all rows: row 0, column 0 is NaN")
	assert.Regexp(t, `old +unusable +old driver`, report.String())
	_, err = json.Marshal(report)
	assert.NoError(t, err, "a NaN must not reach JSON")
}
