package server

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/internal/fixture"
)

// mixed returns the ith of a series of requests with differing prompts, seeds, filters, penalties and stops.
func mixed(i, tokens int) object {
	settings := []object{
		{"temperature": 0},
		{"temperature": 0.7, "top_k": 5},
		{"temperature": 1, "top_p": 0.8, "stop": []string{"a", "in"}},
		{"temperature": 1.2, "min_p": 0.1, "repetition_penalty": 1.4},
		{"temperature": 0, "presence_penalty": 0.8, "frequency_penalty": 0.5, "logit_bias": object{"70": 3, "299": -100}},
	}
	return with(with(ask(strings.Repeat("the quick fox, ", 1+i%4*3)+fmt.Sprint(i)), settings[i%len(settings)]), object{
		"seed": i, "max_tokens": tokens + i%7, "stream": i%2 == 1, "logprobs": true, "top_logprobs": 3, "return_token_ids": true,
	})
}

func answersAlone(t *testing.T, model string, count, tokens int) (choices [][]wireChoice) {
	plain := start(t, model, specdec.Options{Draft: specdec.DraftNone, PrefixBytes: -1}, Options{})
	defer plain.client.CloseIdleConnections()
	for i := range count {
		choices = append(choices, plain.answer(t, chatPath, mixed(i, tokens)).Choices)
	}
	return choices
}

func TestConcurrentRequestsEqualPlainOnesAlone(t *testing.T) {
	for _, model := range []string{"qwen3", "qwen35"} { // the second has recurrent state
		want := answersAlone(t, model, 16, 30)
		for name, speculation := range map[string]specdec.Speculation{"controller": {}, "block": {Block: 5}, "tree": {Tree: 8}} {
			t.Run(model+"/"+name, func(t *testing.T) {
				// The model drafts for itself, and is wrong where filters and penalties bite.
				gate := newGate(0)
				gate.options.Defaults.Speculation = speculation
				r := start(t, model, specdec.Options{Draft: fixture.Dir(model), Lookup: true, PrefillRows: 64}, gate.options)
				results := make([]wireResponse, len(want))
				var clients sync.WaitGroup
				for i := range want {
					clients.Go(func() {
						var err error
						results[i], err = r.try(t.Context(), chatPath, mixed(i, 30))
						assert.NoError(t, err)
					})
				}
				r.awaitLoad(t, len(want), 0)
				gate.open()
				clients.Wait()
				drafted, accepted := 0, 0
				for i, got := range results {
					require.Equal(t, want[i], got.Choices, "request %d", i)
					drafted, accepted = drafted+got.Metrics.Speculation.Drafted, accepted+got.Metrics.Speculation.Accepted
				}
				if name != "controller" { // which may rightly decline to draft
					assert.True(t, accepted > 0 && accepted < drafted, "%d of %d", accepted, drafted)
				}
			})
		}
	}
}

func TestAWarmPrefixGivesTheColdRun(t *testing.T) {
	for _, model := range []string{"qwen3", "qwen35"} {
		r := start(t, model, specdec.Options{Draft: specdec.DraftLookup}, Options{Defaults: specdec.Request{Speculation: specdec.Speculation{Block: 4}}})
		body := with(mixed(10, 60), object{"messages": ask(strings.Repeat("on and on, ", 30))["messages"], "ignore_eos": true})
		cold, warm := r.answer(t, chatPath, body), r.answer(t, chatPath, body)
		assert.Equal(t, cold.Choices, warm.Choices, model)
		assert.Equal(t, cold.Metrics, warm.Metrics, model)
		assert.Positive(t, cold.Metrics.Speculation.Drafted, model)
		assert.Equal(t, []int{0, cold.Usage.Prompt - 1}, []int{cold.Usage.Details.Cached, warm.Usage.Details.Cached}, model)
	}
}

func TestDisconnectsAndMalformedBodiesLeaveNothingBehind(t *testing.T) {
	const clients, requests, kinds, tokens = 8, 2000, 10, 4
	want, bad := answersAlone(t, "llama", kinds, tokens), refusals()
	r := start(t, "llama", specdec.Options{Draft: specdec.DraftLookup, MaxRunning: 4, PrefixBytes: 1 << 20}, Options{})
	misbehave := func(random *rand.Rand) {
		i := random.IntN(kinds)
		switch random.IntN(5) {
		case 0:
			got, err := r.try(t.Context(), chatPath, mixed(i, tokens))
			assert.NoError(t, err)
			assert.Equal(t, want[i], got.Choices)
		case 1:
			refused := bad[random.IntN(len(bad))]
			_, err := r.try(t.Context(), refused.path, refused.body)
			assert.ErrorContains(t, err, refused.code+": ")
		case 2:
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(3000))*time.Microsecond)
			defer cancel()
			_, _ = r.try(ctx, chatPath, with(mixed(i, 1000), object{"n": 2})) // it ends wherever it has got to
		case 3:
			r.hangUp(t, with(mixed(i, 1000), object{"stream": true}), 1, random.IntN(1000))
		case 4:
			r.hangUp(t, mixed(i, tokens), random.Float64(), 0)
		}
	}
	storm := func(seed uint64, count int) (goroutines int, heap uint64) {
		var group sync.WaitGroup
		for client := range uint64(clients) {
			group.Go(func() {
				random := rand.New(rand.NewPCG(seed, client))
				for range count / clients {
					misbehave(random)
				}
			})
		}
		group.Wait()
		r.displacePrefixes(t)
		return r.settle(t)
	}
	goroutines, heap := storm(1, 200)
	goroutinesAfter, heapAfter := storm(2, requests)
	assert.LessOrEqual(t, goroutinesAfter, goroutines)
	assert.Less(t, heapAfter, heap+(512<<10))
}

// hangUp sends a share of a request, reads some bytes of the answer, and closes the connection.
func (r rig) hangUp(t *testing.T, body object, share float64, bytes int) {
	if connection := r.dial(t, body, share); connection != nil {
		_, _ = io.CopyN(io.Discard, connection, int64(bytes)) // a short answer may end first
		assert.NoError(t, connection.Close())
	}
}

func (r rig) dial(t *testing.T, body object, share float64) net.Conn {
	connection, err := net.Dial("tcp", strings.TrimPrefix(r.url, "http://"))
	if !assert.NoError(t, err) {
		return nil
	}
	text := encode(body)
	request := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: test\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", chatPath, len(text), text)
	_, err = io.WriteString(connection, request[:int(share*float64(len(request)))])
	assert.NoError(t, err)
	return connection
}

// displacePrefixes fills the prefix cache with the same states whatever it held, since chance decides what a storm leaves.
func (r rig) displacePrefixes(t *testing.T) {
	for token := range int32(100) {
		request := specdec.Request{Tokens: []int32{token, token}, MaxTokens: 1, Speculation: specdec.Speculation{Block: 1}}
		_, err := r.engine.Complete(t.Context(), request)
		require.NoError(t, err)
	}
}

// settle waits until no connection is left, and measures what is.
func (r rig) settle(t *testing.T) (goroutines int, heap uint64) {
	stacks := make([]byte, 1<<20)
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		r.client.CloseIdleConnections()
		all := string(stacks[:runtime.Stack(stacks, true)])
		if !strings.Contains(all, "net/http.(*conn).serve") && !strings.Contains(all, "created by net/http.(*Transport)") {
			break
		}
		require.True(t, time.Now().Before(deadline), all)
	}
	running, waiting := r.engine.Load()
	assert.Zero(t, running+waiting)
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // empties pools
	runtime.ReadMemStats(&memory)
	return runtime.NumGoroutine(), memory.HeapAlloc
}

func TestAHybridsChatReusesAHistoryThatDropsItsThinking(t *testing.T) {
	const source = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}" +
		"{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}"
	r := start(t, "qwen35", specdec.Options{ChatTemplate: source}, Options{})
	const imEnd = 299
	messages, history := []object{{"role": "system", "content": "Answer in a few words."}}, 0
	for _, question := range []string{"What is a page?", "And a prefix?", "ok", "Why keep one?"} {
		messages = append(messages, object{"role": "user", "content": question})
		got := r.answer(t, chatPath, object{"messages": messages, "max_tokens": 8, "return_token_ids": true})
		require.Equal(t, history, got.Usage.Details.Cached)
		for i, token := range got.Choices[0].PromptIDs {
			if token == imEnd {
				history = i + 1
			}
		}
		messages = append(messages, object{"role": "assistant", "content": got.Choices[0].Message.Content})
	}
}
