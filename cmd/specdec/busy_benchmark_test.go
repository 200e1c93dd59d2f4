package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
)

// These benchmarks start the command as a server of its own, so that its memory can be read. See docs/memory.md.

var busyProgram = flag.String("program", "specdec", "the installed command, for the benchmarks of a busy server")

type fields = map[string]any

type busyServer struct {
	*os.Process
	url       string
	tokenizer *specdec.Tokenizer
	fit       int // tokens
}

func startServer(b *testing.B, flags ...string) (s busyServer) {
	command := exec.CommandContext(b.Context(), *busyProgram,
		append([]string{"serve", "--model", *pairModel, "--device=cpu", "--quant=q8", "--addr=127.0.0.1:0", "--log-level=warn"}, flags...)...)
	notes, err := command.StderrPipe()
	require.NoError(b, err)
	require.NoError(b, command.Start())
	b.Cleanup(func() { _ = command.Wait() }) // It has been killed.
	s.Process = command.Process
	for lines := bufio.NewScanner(notes); s.fit == 0 && lines.Scan(); {
		if _, url, found := strings.Cut(lines.Text(), " at "); found {
			s.url = strings.TrimSuffix(url, "/v1")
		}
		_, room, _ := strings.Cut(lines.Text(), "about ")
		_, _ = fmt.Sscan(room, &s.fit) // Only one line has it.
	}
	require.Positive(b, s.fit, "the server did not start")
	s.tokenizer, err = specdec.OpenTokenizer(b.Context(), *pairModel, specdec.Options{})
	require.NoError(b, err)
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
func (s busyServer) prose(seed, length int) []int32 {
	random, names := rand.New(rand.NewPCG(uint64(seed), 0)), strings.Fields("apples books coins hats keys lamps maps pens ropes stamps")
	var text strings.Builder
	for text.Len() < 5*length {
		fmt.Fprintf(&text, "%d %s are in the box, and %d more are on the shelf. ", random.IntN(900), names[random.IntN(len(names))], random.IntN(90))
	}
	tokens := s.tokenizer.Encode(text.String())
	return slices.Repeat(tokens, length/len(tokens)+1)[:length]
}

func numberAfter(b *testing.B, text []byte, label string) (number float64) {
	_, rest, _ := strings.Cut(string(text), label)
	_, err := fmt.Sscan(rest, &number)
	require.NoError(b, err, label)
	return number
}

// memory is the server's resident MiB now, and their peak since the last call.
func (s busyServer) memory(b *testing.B) (now, peak float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Pid))
	if err != nil {
		b.Skip("resident memory is read on Linux only")
	}
	require.NoError(b, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", s.Pid), []byte("5"), 0))
	return numberAfter(b, status, "VmRSS:") / 1024, numberAfter(b, status, "VmHWM:") / 1024
}

func (s busyServer) preemptions(b *testing.B) float64 {
	response, err := http.Get(s.url + "/metrics")
	require.NoError(b, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(b, err)
	return numberAfter(b, metrics, fmt.Sprintf("vllm:num_preemptions_total{model_name=%q}", *pairModel))
}

// BenchmarkAQuarterOfTheDemand sends b.N requests from 128 clients to a server whose budget holds a quarter of their texts.
// Use -benchtime 2000x.
func BenchmarkAQuarterOfTheDemand(b *testing.B) {
	if b.N == 1 {
		return // Go's trial run would only repeat the set-up.
	}
	const clients, kinds = 128, 250
	plain, random := startServer(b, "--draft=none", "--prefix-cache=0"), rand.New(rand.NewPCG(1, 1))
	requests, alone, tokens := make([]fields, min(kinds, b.N)), make([]string, kinds), 0
	for i := range requests {
		prompt, answer := 5+random.IntN(100), 1+random.IntN(40)
		switch i % 25 {
		case 0:
			prompt = 300 + random.IntN(900)
		case 1, 2:
			answer = 150 + random.IntN(150)
		}
		requests[i] = fields{"prompt": plain.prose(i%100, prompt), "max_tokens": answer, "temperature": i % 2, "seed": i}
		alone[i], tokens = plain.complete(b, requests[i], nil), tokens+prompt+answer
	}
	sizing := startServer(b, "--state-memory=1024")
	require.NoError(b, errors.Join(plain.Kill(), sizing.Kill()))
	budget := clients * tokens / len(requests) * 1024 / sizing.fit / 4
	s := startServer(b, fmt.Sprint("--state-memory=", budget), fmt.Sprint("--max-running=", clients))
	idle, _ := s.memory(b)

	b.ResetTimer()
	var next, unequal atomic.Int64
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for i := int(next.Add(1)) - 1; i < b.N; i = int(next.Add(1)) - 1 {
				request := fields{"cache_salt": fmt.Sprint(i / kinds)} // A repeat must not find its own first run.
				maps.Copy(request, requests[i%kinds])
				if s.complete(b, request, nil) != alone[i%kinds] {
					unequal.Add(1)
				}
			}
		})
	}
	group.Wait()
	assert.Zero(b, unequal.Load(), "answers differ from the lone plain ones")
	_, peak := s.memory(b)
	b.ReportMetric(float64(budget), "budget-MiB")
	b.ReportMetric(idle, "idle-MiB")
	b.ReportMetric(peak, "peak-MiB")
	b.ReportMetric(s.preemptions(b), "preemptions")
}

func medianTime(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)/2]
}

// BenchmarkBehindALongPrompt times short requests that arrive, a second apart, while a prompt of 8,000 tokens runs.
func BenchmarkBehindALongPrompt(b *testing.B) {
	s := startServer(b, "--prefix-cache=0")
	for b.Loop() {
		var done atomic.Bool
		go func() {
			s.complete(b, fields{"prompt": s.prose(0, 8000), "max_tokens": 1}, nil)
			done.Store(true)
		}()
		var waits []time.Duration
		for time.Sleep(time.Second); !done.Load() || len(waits) == 0; time.Sleep(time.Second) {
			start := time.Now()
			s.complete(b, fields{"prompt": "Once upon a time", "max_tokens": 1}, nil)
			waits = append(waits, time.Since(start))
		}
		b.ReportMetric(medianTime(waits).Seconds(), "median-wait-s")
		b.ReportMetric(slices.Max(waits).Seconds(), "longest-wait-s")
	}
}

// BenchmarkAStreamBesideALongPrompt compares a stream's gaps before and during a prompt of 8,000 tokens.
func BenchmarkAStreamBesideALongPrompt(b *testing.B) {
	s := startServer(b, "--prefix-cache=0")
	for b.Loop() {
		const usual = 100
		var gaps []time.Duration
		var done atomic.Bool
		var long sync.WaitGroup
		last := time.Now()
		s.complete(b, fields{"prompt": "Once upon a time", "max_tokens": 4000, "temperature": 1, "seed": 1}, func() bool {
			if gaps, last = append(gaps, time.Since(last)), time.Now(); len(gaps) == usual {
				long.Go(func() {
					s.complete(b, fields{"prompt": s.prose(0, 8000), "max_tokens": 1}, nil)
					done.Store(true)
				})
			}
			return !done.Load()
		})
		long.Wait()
		b.ReportMetric(medianTime(gaps[:usual]).Seconds()*1000, "usual-gap-ms")
		b.ReportMetric(medianTime(gaps[usual:]).Seconds()*1000, "median-gap-ms")
	}
}

// BenchmarkChoices times a prompt of 1,000 tokens with one choice and with eight.
func BenchmarkChoices(b *testing.B) {
	s := startServer(b, "--prefix-cache=0")
	for _, n := range []int{1, 8} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				s.complete(b, fields{"prompt": s.prose(0, 1000), "max_tokens": 2, "temperature": 1, "n": n}, nil)
			}
		})
	}
}
