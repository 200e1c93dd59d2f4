package contract

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/draft"
)

// Serve runs a request whose answer so far has a token for each letter, and returns the best three guesses after it.
func Serve(tb testing.TB, d draft.Drafter, scope draft.Scope, answer string) (guesses string) {
	text := Text{Tokens: slices.Concat(scope.Prompt, []rune(answer))}
	session, err := d.NewSession()
	require.NoError(tb, err)
	defer session.Close()
	session.(draft.Scoped).Begin(scope)
	defer session.(draft.Scoped).End()
	n := len(text.Tokens) - 1
	text.Commit(tb, session, 0, n)
	r := text.Request(session, n)
	r.Guesses, r.Branch = 3, true
	for _, node := range Propose(tb, d, r) {
		guesses += string(node.Token)
	}
	return guesses
}

// RunHints tests a drafter that guesses from a request's hint.
func RunHints(t *testing.T, d draft.Drafter) {
	scope := draft.Scope{Prompt: []rune("WXYZ"), Hint: []rune("abcdefghijklmnop")}
	assert.Equal(t, "bcd", Serve(t, d, scope, "a"), "the hint follows the prompt")
	assert.Equal(t, "lmn", Serve(t, d, scope, "abc123hijk"), "the answer returns to the hint")
	assert.Equal(t, "p", Serve(t, d, scope, "lmno"), "nothing follows the hint")
	assert.Empty(t, Serve(t, d, draft.Scope{Prompt: []rune("?")}, "def"), "a hint serves one request")
}

// RunMemory tests a drafter that guesses from earlier answers.
func RunMemory(t *testing.T, d draft.Drafter) {
	require.True(t, d.Info().Remembers)
	serve := func(salt, copyOf, answer string) string {
		return Serve(t, d, draft.Scope{Salt: salt, CopyOf: copyOf, Prompt: []rune("?")}, answer)
	}
	assert.Empty(t, serve("ours", "", "abcdefgh."))
	assert.Equal(t, "fgh", serve("ours", "", "cde"))
	assert.Empty(t, serve("theirs", "", "cde"))
	assert.Empty(t, serve("", "", "cde"))

	assert.Equal(t, "fgh", serve("copy", "ours", "cde"))
	serve("copy", "ours", "12345678.")
	assert.Equal(t, "678", serve("copy", "ours", "345"))
	assert.Empty(t, serve("ours", "", "345"), "a copy teaches its original nothing")

	running, err := d.NewSession()
	require.NoError(t, err)
	defer running.Close()
	running.(draft.Scoped).Begin(draft.Scope{Salt: "copy"})
	for i := range 8 {
		serve(fmt.Sprint(i), "", "x")
	}
	assert.Empty(t, serve("ours", "", "cde"), "only the last salts are kept")
	assert.Equal(t, "fgh", serve("copy", "", "cde"), "and those with a running request")
}
