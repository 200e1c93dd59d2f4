package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
)

const (
	chatPath       = "/v1/chat/completions"
	completionPath = "/v1/completions"
	responsesPath  = "/v1/responses"
	patience       = time.Minute
)

type object = map[string]any

func with(base, more object) object {
	merged := maps.Clone(base)
	maps.Copy(merged, more)
	return merged
}

func ask(content string) object {
	return object{"messages": []object{{"role": "user", "content": content}}, "max_tokens": 24}
}

// A rig is a Server on loopback, over a small random model.
type rig struct {
	*Server
	url    string
	client *http.Client
}

func newServer(tb testing.TB, model string, engineOptions specdec.Options, options Options) *Server {
	tb.Helper()
	engineOptions.Threads, options.Name = 1, "org/tiny"
	if !filepath.IsAbs(model) {
		model = fixture.Dir(model)
	}
	engine, err := specdec.Open(context.Background(), model, engineOptions)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, engine.Close()) })
	s, err := New(engine, options)
	require.NoError(tb, err)
	return s
}

func start(tb testing.TB, model string, engineOptions specdec.Options, options Options) rig {
	tb.Helper()
	s := newServer(tb, model, engineOptions, options)
	web := httptest.NewServer(s)
	tb.Cleanup(web.Close)
	return rig{s, web.URL, web.Client()}
}

// send posts a body, which is text or a value to encode, or gets the path if there is none.
func (r rig) send(ctx context.Context, path string, body any, header ...string) (*http.Response, error) {
	method, text := http.MethodPost, encode(body)
	if raw, ok := body.(string); ok {
		text = []byte(raw)
	} else if body == nil {
		method, text = http.MethodGet, nil
	}
	request, err := http.NewRequestWithContext(ctx, method, r.url+path, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	return r.client.Do(request)
}

func (r rig) fetch(t *testing.T, path string, body any, header ...string) (status int, text string) {
	t.Helper()
	response, err := r.send(t.Context(), path, body, header...)
	require.NoError(t, err)
	defer response.Body.Close()
	all, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(all)
}

// The test's own view of the wire format.
type (
	wireError struct{ Message, Type, Param, Code string }

	wireLogprob struct {
		Token   string
		Logprob float64
		Bytes   []int
		Top     []wireLogprob `json:"top_logprobs"`
	}
	wireMessage struct {
		Role, Content, Reasoning string
		ReasoningContent         string     `json:"reasoning_content"`
		Calls                    []wireCall `json:"tool_calls"`
	}
	wireCall struct {
		Index    int
		ID, Type string
		Function struct{ Name, Arguments string }
	}
	wireChoice struct {
		Index          int
		Message, Delta wireMessage
		Text           string
		Finish         string  `json:"finish_reason"`
		IDs            []int32 `json:"token_ids"`
		PromptIDs      []int32 `json:"prompt_token_ids"`
		Logprobs       struct {
			Content []wireLogprob
			Tokens  []string
			Values  []*float64           `json:"token_logprobs"`
			Top     []map[string]float64 `json:"top_logprobs"`
			Offsets []int                `json:"text_offset"`
		}
	}
	wireResponse struct {
		Object  string
		Choices []wireChoice
		Usage   *usage
		Metrics *figures
		Error   *wireError
	}
)

func (e *wireError) Error() string { return e.Code + ": " + e.Message }

// try returns an answer, and joins a stream into what the same call would give without one.
func (r rig) try(ctx context.Context, path string, body any) (whole wireResponse, err error) {
	response, err := r.send(ctx, path, body)
	if err != nil {
		return whole, err
	}
	defer response.Body.Close()
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		return joinStream(response.Body)
	}
	if err = json.NewDecoder(response.Body).Decode(&whole); err == nil && whole.Error != nil {
		err = whole.Error
	}
	return whole, err
}

func (r rig) answer(t *testing.T, path string, body any) wireResponse {
	t.Helper()
	whole, err := r.try(t.Context(), path, body)
	require.NoError(t, err)
	return whole
}

func joinStream(body io.Reader) (whole wireResponse, err error) {
	for lines := bufio.NewReader(body); ; {
		line, err := lines.ReadString('\n')
		if blank, _ := lines.ReadString('\n'); err != nil || blank != "\n" || !strings.HasPrefix(line, "data: ") {
			return whole, errors.Join(err, fmt.Errorf("%q is no event", line+blank))
		}
		if line == "data: [DONE]\n" {
			return whole, nil
		}
		var event wireResponse
		if err := json.Unmarshal([]byte(line[len("data: "):]), &event); err != nil {
			return whole, err
		}
		if event.Error != nil {
			return whole, event.Error
		}
		whole.Object, whole.Usage, whole.Metrics = event.Object, event.Usage, event.Metrics
		for _, part := range event.Choices {
			for len(whole.Choices) <= part.Index {
				whole.Choices = append(whole.Choices, wireChoice{Index: len(whole.Choices)})
			}
			whole.Choices[part.Index].add(part)
		}
	}
}

func (c *wireChoice) add(part wireChoice) {
	c.Message.Role, c.Message.Content = c.Message.Role+part.Delta.Role, c.Message.Content+part.Delta.Content
	c.Message.Reasoning += part.Delta.Reasoning
	c.Message.ReasoningContent += part.Delta.ReasoningContent
	for _, call := range part.Delta.Calls {
		if call.Index == len(c.Message.Calls) {
			c.Message.Calls = append(c.Message.Calls, wireCall{})
		}
		all := &c.Message.Calls[call.Index]
		all.ID, all.Type = all.ID+call.ID, all.Type+call.Type
		all.Function.Name, all.Function.Arguments = all.Function.Name+call.Function.Name, all.Function.Arguments+call.Function.Arguments
	}
	c.Text, c.Finish = c.Text+part.Text, c.Finish+part.Finish
	c.IDs, c.PromptIDs = append(c.IDs, part.IDs...), append(c.PromptIDs, part.PromptIDs...)
	all, more := &c.Logprobs, part.Logprobs
	all.Content, all.Tokens = append(all.Content, more.Content...), append(all.Tokens, more.Tokens...)
	all.Values, all.Top, all.Offsets = append(all.Values, more.Values...), append(all.Top, more.Top...), append(all.Offsets, more.Offsets...)
}

func (r rig) awaitLoad(t *testing.T, running, waiting int) {
	t.Helper()
	require.Eventually(t, func() bool {
		gotRunning, gotWaiting := r.engine.Load()
		return gotRunning == running && gotWaiting == waiting
	}, patience, time.Millisecond)
}
