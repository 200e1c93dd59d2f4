//go:build linux || darwin

package checksum

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAFileIsReadOnceUntilItChanges(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	path, later := filepath.Join(t.TempDir(), "weights"), time.Now().Add(time.Hour)
	require.NoError(t, os.WriteFile(path, []byte("abc"), 0o666))
	cannotRead, cancel := context.WithCancel(t.Context())
	cancel()
	for _, ctx := range []context.Context{t.Context(), cannotRead} {
		hash, err := ofFile(ctx, path, later)
		require.NoError(t, err)
		assert.Equal(t, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", hash) // FIPS 180's example
	}

	info, err := os.Stat(path)
	require.NoError(t, err)
	time.Sleep(20 * time.Millisecond) // A tick of the file system's clock.
	require.NoError(t, os.WriteFile(path, []byte("abd"), 0o666))
	require.NoError(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	_, err = ofFile(cannotRead, path, later)
	assert.ErrorIs(t, err, context.Canceled, "the same size and time hide no change")
}
