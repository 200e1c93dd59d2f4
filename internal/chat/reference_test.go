package chat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A reference is what transformers renders; Prompt is nil if it raises. tools/reference/chat.py writes them.
type reference struct {
	Template string
	Case     int // a line of conversations.jsonl
	Prompt   *string
}

// A sample is the arguments of apply_chat_template.
type sample struct {
	Messages []struct {
		Role, Content, Name string
		Reasoning           string `json:"reasoning_content"`
		CallID              string `json:"tool_call_id"`
		Calls               []struct {
			ID       string
			Function Call
		} `json:"tool_calls"`
	}
	Tools     []struct{ Function json.RawMessage }
	Variables map[string]json.RawMessage
	Continue  bool `json:"continue_final_message"`
}

func (s sample) conversation() Conversation {
	now := time.Date(2027, 1, 3, 0, 5, 9, 1200e3, time.UTC) // as in chat.py
	c := Conversation{Continue: s.Continue, Variables: map[string]any{DateVariable: now}}
	for _, m := range s.Messages {
		message := Message{Role: m.Role, Content: m.Content, Name: m.Name, Reasoning: m.Reasoning, CallID: m.CallID}
		for _, call := range m.Calls {
			message.Calls = append(message.Calls, Call{call.ID, call.Function.Name, call.Function.Arguments})
		}
		c.Messages = append(c.Messages, message)
	}
	for _, tool := range s.Tools {
		c.Tools = append(c.Tools, tool.Function)
	}
	for name, value := range s.Variables {
		c.Variables[name] = value
	}
	return c
}

func TestMatchesTransformers(t *testing.T) {
	checkFolder(t, "testdata")
	if folder := os.Getenv("SPECDEC_CHAT_CASES"); folder != "" {
		checkFolder(t, folder)
	}
}

func readLines[T any](t *testing.T, path string) (lines []T) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	for decoder := json.NewDecoder(file); decoder.More(); {
		var line T
		require.NoError(t, decoder.Decode(&line))
		lines = append(lines, line)
	}
	require.NotEmpty(t, lines)
	return lines
}

func checkFolder(t *testing.T, folder string) {
	samples := readLines[sample](t, filepath.Join(folder, "conversations.jsonl"))
	for _, want := range readLines[reference](t, filepath.Join(folder, "cases.jsonl")) {
		t.Run(fmt.Sprint(want.Template, "/", want.Case), func(t *testing.T) {
			source, err := os.ReadFile(filepath.Join(folder, want.Template))
			require.NoError(t, err)
			prompt, err := renderConversation(string(source), samples[want.Case].conversation())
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
	return renderConversation(source, Conversation{Messages: messages, Variables: variables})
}

func renderConversation(source string, c Conversation) (string, error) {
	template, err := New(Config{Template: source, SpecialTokens: map[string]string{"bos_token": "<s>", "eos_token": "</s>"}})
	if err != nil {
		return "", err
	}
	return template.Render(c)
}
