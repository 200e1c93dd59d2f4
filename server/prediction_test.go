package server

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
)

func TestAPredictionSavesRoundsAndIsCounted(t *testing.T) {
	r := start(t, "llama", specdec.Options{Draft: specdec.DraftLookup}, Options{Defaults: specdec.Request{Speculation: specdec.Speculation{Block: 8}}})
	// Digits are one token each, so the answer's text encodes as it was generated.
	digits := object{}
	for digit := range 10 {
		digits[fmt.Sprint(r.engine.Model().Tokenizer.Encode(fmt.Sprint(digit))[0])] = 100
	}
	body := with(ask("a"), object{"seed": 1, "temperature": 2, "logit_bias": digits})
	plain := r.answer(t, chatPath, body)
	assert.Nil(t, plain.Usage.CompletionDetails)
	text := plain.Choices[0].Message.Content
	require.Len(t, text, 24)

	parts := []object{{"type": "text", "text": text[:9]}, {"type": "text", "text": text[9:] + "###"}}
	for _, content := range []any{text + "###", parts} {
		for _, streaming := range []object{{}, {"stream": true, "stream_options": object{"include_usage": true}}} {
			got := r.answer(t, chatPath, with(with(body, streaming), object{"prediction": object{"type": "content", "content": content}}))
			assert.Equal(t, text, got.Choices[0].Message.Content)
			assert.Less(t, 3*got.Metrics.Rounds, plain.Metrics.Rounds)
			assert.Equal(t, &completionDetails{Accepted: 24, Rejected: 3}, got.Usage.CompletionDetails)
		}
	}
	_, raw := r.fetch(t, completionPath, object{"prompt": "a", "prediction": object{"type": "content", "content": ""}})
	assert.Contains(t, raw, `"completion_tokens_details":{"accepted_prediction_tokens":0,"rejected_prediction_tokens":0}`)
}

func TestWhichTokensOfAPredictionAppear(t *testing.T) {
	for _, c := range []struct {
		prediction, answer string
		want               int
	}{
		{"abcdefgh", "abcdefgh", 8}, {"abcdefgh", "hgfedcba", 0}, {"abcdXefgh", "abcdYYefgh", 8},
		{"abcdabcd", "--abcd--", 4}, {"ab", "cabc", 2}, {"abcd", "ab", 0}, {"", "ab", 0},
	} {
		assert.Equal(t, c.want, appearing([]rune(c.prediction), []rune(c.answer)), "%+v", c)
	}
}

func TestACacheSaltSeparatesClients(t *testing.T) {
	r := start(t, "llama", specdec.Options{Draft: specdec.DraftRecycle}, Options{Defaults: specdec.Request{Speculation: specdec.Speculation{Tree: 8}}})
	send := func(salt any) wireResponse {
		return r.answer(t, chatPath, with(ask("a secret"), object{"seed": 1, "temperature": 2, "cache_salt": salt}))
	}
	first, again := send("ours"), send("ours")
	assert.Positive(t, again.Usage.Details.Cached)
	assert.Less(t, again.Metrics.Rounds, first.Metrics.Rounds)
	assert.Equal(t, first, send("theirs"))
	assert.Equal(t, first, send(nil))
}
