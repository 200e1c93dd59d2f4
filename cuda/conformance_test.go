package cuda

import (
	"testing"

	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/backend/backendtest"
	"github.com/specdec/specdec/internal/backend/modeltest"
)

func (r rig) backend(tb testing.TB) backend.Backend { return r.open(tb) }

func (r rig) options() []backendtest.Option {
	if r.emulated || testing.Short() {
		return []backendtest.Option{backendtest.Small()}
	}
	return nil
}

func TestConformance(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) { backendtest.Run(t, r.backend, r.options()...) })
}

func TestModels(t *testing.T) {
	onEachRig(t, func(t *testing.T, r rig) { modeltest.Run(t, r.backend, r.options()...) })
}
