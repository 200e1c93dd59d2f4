package chat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A reference is what transformers renders; Prompt is nil if it raises. tools/reference/chat.py writes them.
type reference struct {
	Template  string
	Messages  []Message
	Variables map[string]json.RawMessage
	Prompt    *string
}

func TestMatchesTransformers(t *testing.T) {
	checkFolder(t, "testdata")
	if folder := os.Getenv("SPECDEC_CHAT_CASES"); folder != "" {
		checkFolder(t, folder)
	}
}

func checkFolder(t *testing.T, folder string) {
	file, err := os.Open(filepath.Join(folder, "cases.jsonl"))
	require.NoError(t, err)
	defer file.Close()
	decoder := json.NewDecoder(file)
	require.True(t, decoder.More())
	for decoder.More() {
		var want reference
		require.NoError(t, decoder.Decode(&want))
		t.Run(want.Template, func(t *testing.T) {
			source, err := os.ReadFile(filepath.Join(folder, want.Template))
			require.NoError(t, err)
			variables := map[string]any{DateVariable: time.Date(2027, 1, 3, 0, 5, 9, 1200e3, time.UTC)} // as in chat.py
			for name, value := range want.Variables {
				variables[name] = value
			}
			prompt, err := render(string(source), want.Messages, variables)
			if want.Prompt == nil {
				assert.Error(t, err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, *want.Prompt, prompt)
		})
	}
}

func render(source string, messages []Message, variables map[string]any) (string, error) {
	template, err := New(Config{Template: source, SpecialTokens: map[string]string{"bos_token": "<s>", "eos_token": "</s>"}})
	if err != nil {
		return "", err
	}
	return template.Render(messages, variables)
}
