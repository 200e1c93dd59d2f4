package adapt

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/internal/adapted"
	"github.com/specdec/specdec/internal/fixture"
)

// testdata/v1 has a finished folder and the state of an unfinished one, as version 1 wrote them.
func TestVersion1Opens(t *testing.T) {
	model, o := open(t, fixture.Dir("llama-odd"), nil), small(t)
	_, drafted, _ := generate(t, model, "testdata/v1/finished")
	assert.Positive(t, drafted)

	require.NoError(t, os.CopyFS(o.Out, os.DirFS("testdata/v1/unfinished")))
	o.Progress = func(done, total int) { assert.Equal(t, total, done, "the saved sums are enough") }
	got, err := Run(t.Context(), model, o)
	require.NoError(t, err)
	want, err := adapted.Read("testdata/v1/finished")
	require.NoError(t, err)
	assert.Equal(t, want.Tokens, got.Tokens)
	assert.Equal(t, want.LookupAcceptance, got.LookupAcceptance)
}
