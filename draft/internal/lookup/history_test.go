package lookup

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func counting(from, n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(from + i)
	}
	return tokens
}

func TestAHistoryKeepsTheLatestAnswersWithinItsBound(t *testing.T) {
	var h History
	knows := func(token int) bool { return len(h.find(nil, counting(token, 10), 10)) > 0 }
	end := 0
	for _, length := range []int{100, 5000, 20000, 9000, 40, 100000, 700, 32767, 30000, 3000} {
		h.add(counting(end, length))
		end += length
		require.True(t, knows(end-20), "the answer that ends at %d", end)
		require.LessOrEqual(t, len(h.newer.tokens)+len(h.older.tokens), 2*halfHistory)
		require.Less(t, h.newer.bytes()+h.older.bytes(), 5<<20)
	}
	assert.True(t, knows(end-32000))
	assert.False(t, knows(end-70000))
}

func TestAMatchEndsWithItsAnswer(t *testing.T) {
	var h History
	h.add(counting(0, 10))
	h.add(counting(10, 10))
	matches := h.find(nil, counting(5, 4), 4)
	require.Len(t, matches, 1)
	token, ok := matches[0].Token(0)
	assert.True(t, ok && token == 9)
	_, ok = matches[0].Token(1)
	assert.False(t, ok)
}
