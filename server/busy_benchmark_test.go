package server_test

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/cmd/specdec/bundled"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/server"
)

// These benchmarks run the 135M model, or the one that SPECDEC_MODEL names, with its default drafter. See docs/memory.md.

type fields = map[string]any

type busyServer struct {
	*specdec.Engine
	url string
}

func serveModel(b *testing.B, options specdec.Options) busyServer {
	options.Quant, options.Catalog = models.Q8, bundled.Find
	engine, err := specdec.Open(b.Context(), cmp.Or(os.Getenv("SPECDEC_MODEL"), bundled.Model), options)
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, engine.Close()) })
	handler, err := server.New(engine, server.Options{})
	require.NoError(b, err)
	web := httptest.NewServer(handler)
	b.Cleanup(web.Close)
	s := busyServer{engine, web.URL}
	s.complete(b, fields{"prompt": "Count to ten.", "max_tokens": 20}, nil)
	return s
}

// complete streams an answer, and stops early once onText returns false.
func (s busyServer) complete(b *testing.B, request fields, onText func() bool) string {
	request["stream"], request["ignore_eos"] = true, true
	body, _ := json.Marshal(request)
	response, err := http.Post(s.url+"/v1/completions", "application/json", bytes.NewReader(body))
	if !assert.NoError(b, err) {
		return ""
	}
	defer response.Body.Close()
	assert.Equal(b, http.StatusOK, response.StatusCode)
	var text strings.Builder
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		var event struct {
			Choices []struct{ Text string }
			Error   any
		}
		data, _ := strings.CutPrefix(lines.Text(), "data: ")
		if json.Unmarshal([]byte(data), &event) != nil || !assert.Nil(b, event.Error) || len(event.Choices) == 0 {
			continue
		}
		if text.WriteString(event.Choices[0].Text); onText != nil && !onText() {
			break
		}
	}
	return text.String()
}

// prose is a prompt of some length that differs with its seed.
func (s busyServer) prose(b *testing.B, seed, length int) []int32 {
	random, names := rand.New(rand.NewPCG(uint64(seed), 0)), strings.Fields("apples books coins hats keys lamps maps pens ropes stamps")
	var text strings.Builder
	for text.Len() < 5*length {
		fmt.Fprintf(&text, "%d %s are in the box, and %d more are on the shelf. ", random.IntN(900), names[random.IntN(len(names))], random.IntN(90))
	}
	tokens, err := s.Model().PromptTokens(specdec.Request{Prompt: text.String()[:min(text.Len(), 12000)], Raw: true})
	require.NoError(b, err)
	return slices.Repeat(tokens, length/len(tokens)+1)[:length]
}

func residentMiB(b *testing.B, name string) float64 {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		b.Skip("resident memory is read on Linux only")
	}
	var kB float64
	_, line, _ := strings.Cut(string(status), name+":")
	_, err = fmt.Sscan(line, &kB)
	require.NoError(b, err)
	return kB / 1024
}

// BenchmarkAQuarterOfTheDemand sends b.N requests from 64 clients to a server whose budget holds a quarter of their texts.
// Use -benchtime 2000x.
func BenchmarkAQuarterOfTheDemand(b *testing.B) {
	if b.N == 1 {
		return // Go's trial run would only repeat the set-up.
	}
	const clients, kinds = 64, 250
	plain, random := serveModel(b, specdec.Options{Draft: specdec.DraftNone, PrefixBytes: -1}), rand.New(rand.NewPCG(1, 1))
	requests, alone, tokens := make([]fields, min(kinds, b.N)), make([]string, kinds), 0
	for i := range requests {
		prompt, answer := 5+random.IntN(100), 1+random.IntN(40)
		switch i % 25 {
		case 0:
			prompt = 300 + random.IntN(900)
		case 1, 2:
			answer = 150 + random.IntN(150)
		}
		requests[i] = fields{"prompt": plain.prose(b, i%100, prompt), "max_tokens": answer, "temperature": i % 2, "seed": i}
		alone[i], tokens = plain.complete(b, requests[i], nil), tokens+prompt+answer
	}
	require.NoError(b, plain.Close())

	sizing := serveModel(b, specdec.Options{StateBytes: 1 << 30})
	budget := clients * tokens / len(requests) * (1 << 30 / sizing.Status().Tokens) / 4
	require.NoError(b, sizing.Close())
	s := serveModel(b, specdec.Options{StateBytes: budget, MaxRunning: clients})
	debug.FreeOSMemory()
	idle, peak := residentMiB(b, "VmRSS"), 0.0

	b.ResetTimer()
	var next, unequal atomic.Int64
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < b.N; i = int(next.Add(1)) - 1 {
				request := fields{"cache_salt": fmt.Sprint(i / kinds)} // A repeat must not find its own first run.
				for name, value := range requests[i%kinds] {
					request[name] = value
				}
				if s.complete(b, request, nil) != alone[i%kinds] {
					unequal.Add(1)
				}
			}
		})
	}
	for ; int(next.Load()) < b.N+clients; time.Sleep(5 * time.Millisecond) {
		peak = max(peak, residentMiB(b, "VmRSS"))
	}
	group.Wait()
	assert.Zero(b, unequal.Load(), "answers differ from the lone plain ones")
	b.ReportMetric(float64(budget)/(1<<20), "budget-MiB")
	b.ReportMetric(idle, "idle-MiB")
	b.ReportMetric(peak, "peak-MiB")
	b.ReportMetric(float64(s.Status().Preemptions), "preemptions")
}

func median(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// BenchmarkBehindALongPrompt times short requests that arrive, a second apart, while a prompt of 8,000 tokens runs.
func BenchmarkBehindALongPrompt(b *testing.B) {
	s := serveModel(b, specdec.Options{PrefixBytes: -1})
	for b.Loop() {
		var done atomic.Bool
		go func() {
			s.complete(b, fields{"prompt": s.prose(b, 0, 8000), "max_tokens": 1}, nil)
			done.Store(true)
		}()
		var waits []time.Duration
		for time.Sleep(time.Second); !done.Load() || len(waits) == 0; time.Sleep(time.Second) {
			start := time.Now()
			s.complete(b, fields{"prompt": "Once upon a time", "max_tokens": 1}, nil)
			waits = append(waits, time.Since(start))
		}
		b.ReportMetric(median(waits).Seconds(), "median-wait-s")
		b.ReportMetric(slices.Max(waits).Seconds(), "longest-wait-s")
	}
}

// BenchmarkAStreamBesideALongPrompt compares a stream's gaps before and during a prompt of 8,000 tokens.
func BenchmarkAStreamBesideALongPrompt(b *testing.B) {
	s := serveModel(b, specdec.Options{PrefixBytes: -1})
	for b.Loop() {
		const usual = 100
		var gaps []time.Duration
		var done atomic.Bool
		var long sync.WaitGroup
		last := time.Now()
		s.complete(b, fields{"prompt": "Once upon a time", "max_tokens": 4000, "temperature": 1, "seed": 1}, func() bool {
			if gaps, last = append(gaps, time.Since(last)), time.Now(); len(gaps) == usual {
				long.Go(func() {
					s.complete(b, fields{"prompt": s.prose(b, 0, 8000), "max_tokens": 1}, nil)
					done.Store(true)
				})
			}
			return !done.Load()
		})
		long.Wait()
		b.ReportMetric(median(gaps[:usual]).Seconds()*1000, "usual-gap-ms")
		b.ReportMetric(median(gaps[usual:]).Seconds()*1000, "median-gap-ms")
	}
}

// BenchmarkChoices times a prompt of 1,000 tokens with one choice and with eight.
func BenchmarkChoices(b *testing.B) {
	s := serveModel(b, specdec.Options{PrefixBytes: -1})
	for _, n := range []int{1, 8} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				s.complete(b, fields{"prompt": s.prose(b, 0, 1000), "max_tokens": 2, "temperature": 1, "n": n}, nil)
			}
		})
	}
}
