package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

type endpoint struct {
	name, url   string
	maxTokens   int
	temperature float64
}

// A measurement is one run. Its speed is the answers' tokens over the whole time, prompts' passes included.
type measurement struct {
	tokensPerSecond  float64
	texts            []string
	firstTokenMillis []float64
}

func (e endpoint) measure(ctx context.Context, prompts []string, clients int) (measurement, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	m := measurement{texts: make([]string, len(prompts)), firstTokenMillis: make([]float64, len(prompts))}
	var taken, tokens atomic.Int64
	var group sync.WaitGroup
	salt := rand.Text() // Without it, lookup would copy the answers of the last run.
	start := time.Now()
	for range clients {
		group.Go(func() {
			for i := taken.Add(1) - 1; int(i) < len(prompts); i = taken.Add(1) - 1 {
				asked := time.Now()
				answer, err := e.ask(ctx, prompts[i], salt)
				if err != nil {
					stop(fmt.Errorf("server %s: %w", e.name, err))
					return
				}
				m.texts[i], m.firstTokenMillis[i] = answer.text, answer.first.Sub(asked).Seconds()*1000
				tokens.Add(answer.tokens)
			}
		})
	}
	group.Wait()
	m.tokensPerSecond = float64(tokens.Load()) / time.Since(start).Seconds()
	return m, context.Cause(ctx)
}

type answer struct {
	text   string
	tokens int64
	first  time.Time
}

func (e endpoint) ask(ctx context.Context, prompt, salt string) (answer, error) {
	body, err := json.Marshal(map[string]any{
		"messages": []map[string]string{{"role": "user", "content": prompt}}, "max_tokens": e.maxTokens, "cache_salt": salt,
		"temperature": e.temperature, "seed": 1, "stream": true, "stream_options": map[string]bool{"include_usage": true},
	})
	if err != nil {
		return answer{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // llama.cpp may close a kept connection under the next request
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // the status is the error
		return answer{}, fmt.Errorf("%s: %s", response.Status, reason)
	}
	return readStream(response.Body)
}

func readStream(body io.Reader) (a answer, err error) {
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		data, isEvent := strings.CutPrefix(lines.Text(), "data: ")
		if !isEvent || data == "[DONE]" {
			continue
		}
		var event struct {
			Choices []struct{ Delta struct{ Content string } }
			Usage   struct {
				Tokens int64 `json:"completion_tokens"`
			}
		}
		if err := json.Unmarshal([]byte(data), &event); err != nil {
			return a, err
		}
		if a.text == "" {
			a.first = time.Now()
		}
		for _, choice := range event.Choices {
			a.text += choice.Delta.Content
		}
		a.tokens = max(a.tokens, event.Usage.Tokens)
	}
	if a.tokens == 0 {
		return a, errors.Join(lines.Err(), errors.New("the stream ended without its usage"))
	}
	return a, nil
}
