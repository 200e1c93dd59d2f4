// Package modeltest runs the small reference checkpoints on a device. It is apart from package backendtest
// because it imports the root package, and so the CPU.
package modeltest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/backendtest"
	"github.com/specdec/specdec/internal/backend/conformance"
	"github.com/specdec/specdec/internal/fixture"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

var quants = map[backend.Format]models.Quant{backend.F32: models.F32, backend.BF16: models.BF16, backend.Q8: models.Q8, backend.Q4: models.Q4}

// Run compares every checkpoint with transformers, speculative with plain generation, and every kind of
// drafter with the CPU, all on one device from open, and then closes it.
func Run(t *testing.T, open func(testing.TB) backend.Backend, options ...backendtest.Option) {
	o := conformance.Options{Formats: conformance.Formats()}
	for _, option := range options {
		option(&o)
	}
	device := opaque.New[target.Device](backend.NewHandle(open(t)))
	for i, name := range fixture.Names() {
		t.Run("transformers/"+name, func(t *testing.T) { compareWithTransformers(t, device, name) })
		formats := o.Formats
		if o.Small {
			formats = formats[i%len(formats):][:1]
		}
		for _, format := range formats {
			t.Run("speculative/"+name+"/"+string(quants[format]), func(t *testing.T) {
				compareWithPlain(t, openModel(t, device, name, quants[format]), o.Small)
			})
		}
	}
	for _, drafter := range drafters(t, o.Small) {
		t.Run("drafter/"+drafter, func(t *testing.T) { compareDrafts(t, device, drafter) })
	}
	require.NoError(t, device.Close())
}

// openModel uses the CPU if device is nil.
func openModel(t *testing.T, device *target.Device, name string, quant models.Quant) *specdec.Model {
	model, err := specdec.OpenModel(t.Context(), fixture.Dir(name), specdec.Options{Device: device, Quant: quant, Threads: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func compareWithTransformers(t *testing.T, device *target.Device, name string) {
	const tolerance = 1e-4
	want, model := fixture.Expected(t, name), openModel(t, device, name, models.F32).Target
	sequence, err := model.NewSequence()
	require.NoError(t, err)
	defer sequence.Close()
	var pass target.Pass
	for i, token := range want.Tokens {
		pass.Rows = append(pass.Rows, target.Row{Sequence: sequence, Token: token, Position: i, Parent: i - 1})
		pass.Logits = append(pass.Logits, i)
	}
	for layer := range want.Layers {
		pass.Layers = append(pass.Layers, layer)
	}
	out, err := model.Forward(t.Context(), pass)
	require.NoError(t, err)
	require.Less(t, fixture.RelativeError(out.Logits, want.Logits), tolerance)
	for layer, wanted := range want.Layers {
		var got []float32
		for token := range want.Tokens {
			got = append(got, out.Captures.At(token, layer)...)
		}
		require.Less(t, fixture.RelativeError(got, wanted), tolerance, "layer %d", layer)
	}
}
