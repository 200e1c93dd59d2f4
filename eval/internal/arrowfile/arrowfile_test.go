package arrowfile

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// pyarrow validates the sample in full, and reads it as {'ids': [[1, -2, 3], [], [2**40]], 'size': [3, 0, 1]}.
func TestAStreamIsTheOneThatPyarrowReads(t *testing.T) {
	var got bytes.Buffer
	columns := []Column{{"ids", true}, {"size", false}}
	require.NoError(t, WriteSchema(&got, columns))
	require.NoError(t, WriteBatch(&got, columns, []Row{{{1, -2, 3}, {3}}, {{}, {0}}}))
	require.NoError(t, WriteBatch(&got, columns, []Row{{{1 << 40}, {1}}}))
	require.NoError(t, WriteEnd(&got))
	want, err := os.ReadFile("testdata/sample.arrow")
	require.NoError(t, err)
	require.Equal(t, want, got.Bytes())
}
