package modeltest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
)

func TestCPU(t *testing.T) {
	Run(t, func(tb testing.TB) backend.Backend {
		device, err := cpu.New(cpu.Options{Threads: 1})
		require.NoError(tb, err)
		return backend.Of(device)
	})
}
