package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/command/doctor"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

// A fussyGPU is the CPU, but it refuses weights as stored and forgets its gates.
type fussyGPU struct{ backend.Backend }

func (fussyGPU) Name() string { return "cuda (fussy)" }

func (fussyGPU) Gate(_, _ backend.Tensor) {}

func (g fussyGPU) Pack(w backend.Weights) (backend.Matrix, error) {
	if w.Format == backend.Stored {
		return nil, fmt.Errorf("%w on stored weights", errors.ErrUnsupported)
	}
	return g.Backend.Pack(w)
}

func withFussyGPU(unproven bool) devices {
	cpu := systemDevices(modelFlags{Threads: 1}).named("cpu")
	return devices{cpu, {Name: "cuda", Unproven: unproven, Open: func() (*target.Device, error) {
		device, err := cpu.Open()
		return opaque.New[target.Device](backend.NewHandle(fussyGPU{backend.Of(device)})), err
	}}}
}

func TestAutoSaysWhyItPassesOverAGPU(t *testing.T) {
	for _, c := range []struct {
		quant        models.Quant
		unproven     bool
		device, note string
	}{
		{models.F32, false, "cuda", "^$"},
		{models.Stored, false, "cpu", "^specdec: using the CPU, not cuda: .*on stored weights.*\n$"},
		{models.F32, true, "cpu", "^specdec: using the CPU, not cuda: it failed the check model/f32/hybrid.*\n$"},
	} {
		var notes strings.Builder
		model, err := withFussyGPU(c.unproven).openModel(t.Context(), &console{stderr: &notes}, "auto", fixture.Dir("qwen3"), specdec.Options{Quant: c.quant})
		require.NoError(t, err)
		assert.Regexp(t, "^"+c.device, model.Device.Name())
		assert.Regexp(t, c.note, notes.String())
		require.NoError(t, model.Close())
	}
}

type fullGPU struct{ fussyGPU }

func (fullGPU) Available() (int, bool) { return 1000, true }

func TestAutoPassesOverAGPUThatIsTooSmall(t *testing.T) {
	cpu := systemDevices(modelFlags{Threads: 1}).named("cpu")
	small := devices{cpu, {Name: "cuda", Open: func() (*target.Device, error) {
		device, err := cpu.Open()
		return opaque.New[target.Device](backend.NewHandle(fullGPU{fussyGPU{backend.Of(device)}})), err
	}}}
	var notes strings.Builder
	model, err := small.openModel(t.Context(), &console{stderr: &notes}, "auto", fixture.Dir("qwen3"), specdec.Options{Quant: models.F32})
	require.NoError(t, err)
	assert.Regexp(t, "^cpu", model.Device.Name())
	assert.Contains(t, notes.String(), "using the CPU, not cuda: out of memory: the model's weights take")
	require.NoError(t, model.Close())
}

func TestANamedDeviceIsNeverReplaced(t *testing.T) {
	_, err := withFussyGPU(false).openModel(t.Context(), &console{}, "cuda", fixture.Dir("qwen3"), specdec.Options{})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestDoctorPassesTheCPU(t *testing.T) {
	o := execute(t.Context(), "", "doctor", "--device", "cpu", "--small", "--json")
	require.Zero(t, o.code, o.stderr)
	var report doctor.Report
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &report))
	require.Len(t, report.Devices, 1)
	assert.Equal(t, doctor.Passed, report.Devices[0].Status)
	assert.Greater(t, len(report.Devices[0].Checks), 100)
}

func TestDoctorExitCodes(t *testing.T) {
	var out strings.Builder
	c := &console{stdout: &out}
	err := (&doctorCmd{Device: "cuda", Small: true}).examine(t.Context(), c, withFussyGPU(false))
	assert.Equal(t, exitMismatch, exitCode(err))
	assert.Contains(t, out.String(), "FAILED gate/77-by-1")

	absent := devices{{Name: "metal", Absent: os.ErrNotExist, Open: func() (*target.Device, error) { return nil, os.ErrNotExist }}}
	assert.NoError(t, (&doctorCmd{Device: "all"}).examine(t.Context(), c, absent))
	assert.Error(t, (&doctorCmd{Device: "metal"}).examine(t.Context(), c, absent))
}

func TestDoctorFailsAModelThatCannotForeseeEnglish(t *testing.T) {
	o := execute(t.Context(), "", "doctor", "--device", "cpu", "--model", fixture.Dir("gptoss"), "--json")
	assert.Equal(t, exitMismatch, o.code, o.stderr)
	var report doctor.ModelReport
	require.NoError(t, json.Unmarshal([]byte(o.stdout), &report))
	assert.Equal(t, "gpt_oss", report.ModelType)
	assert.Contains(t, execute(t.Context(), "", "doctor", "--download").stderr, "need --model")
}

func TestTheCommandLinksNoTestCode(t *testing.T) {
	for _, system := range []string{"linux", "darwin"} {
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", ".")
		list.Env = append(os.Environ(), "GOOS="+system, "CGO_ENABLED=0")
		packages, err := list.Output()
		require.NoError(t, err)
		assert.Contains(t, string(packages), "specdec/metal\n")
		assert.NotRegexp(t, `(?m)^testing$|testify|emulator|backendtest|modeltest|fixture`, string(packages))
	}
}

func TestAQuantisedCacheIsRefusedWhereItWouldBeIgnored(t *testing.T) {
	flags := modelFlags{Model: "m", Device: "cuda", CacheQuant: "q8"}
	require.NoError(t, flags.Validate())
	flags.Quant = "f32"
	require.ErrorContains(t, flags.Validate(), "--cache-quant")
	flags.Quant, flags.Device = "", "auto"
	require.ErrorContains(t, flags.Validate(), "--device cuda")
}
