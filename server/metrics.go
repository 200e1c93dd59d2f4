package server

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/specdec/specdec"
)

// metrics have vLLM's names, so that its dashboards and load tools read them.
type metrics struct {
	handler http.Handler

	drafts, drafted, accepted            prometheus.Counter
	prompted, generated, queried, reused prometheus.Counter
	acceptedAt, finished, errors         *prometheus.CounterVec
	firstToken, latency, queued, prefill prometheus.Histogram
	decode, gap, perToken                prometheus.Histogram
}

func newMetrics(engine *specdec.Engine, model string) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWith(prometheus.Labels{"model_name": model}, registry))
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	counters := func(name, label, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	}
	seconds := func(name, help string) prometheus.Histogram {
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.00125, 2, 19)})
	}
	gauge := func(name, help string, read func(specdec.Status) float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return read(engine.Status()) })
	}
	gauge("vllm:num_requests_running", "Requests in the batch.", func(s specdec.Status) float64 { return float64(s.Running) })
	gauge("vllm:num_requests_waiting", "Requests in the queue.", func(s specdec.Status) float64 { return float64(s.Waiting) })
	gauge("vllm:kv_cache_usage_perc", "The share of the memory for states that running requests hold, from 0 to 1.",
		func(s specdec.Status) float64 {
			return float64(min(s.RunningBytes, s.StateBytes)) / float64(max(s.StateBytes, 1))
		})
	gauge("specdec_prefix_cache_bytes", "Memory that only the prefix cache holds.", func(s specdec.Status) float64 { return float64(s.CachedBytes) })
	factory.NewCounterFunc(prometheus.CounterOpts{Name: "vllm:num_preemptions_total", Help: "Times that a request gave up its state."},
		func() float64 { return float64(engine.Status().Preemptions) })
	m := &metrics{
		handler:    promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		drafts:     counter("vllm:spec_decode_num_drafts_total", "Rounds that verified a draft."),
		drafted:    counter("vllm:spec_decode_num_draft_tokens_total", "Guesses verified."),
		accepted:   counter("vllm:spec_decode_num_accepted_tokens_total", "Guesses accepted."),
		acceptedAt: counters("vllm:spec_decode_num_accepted_tokens_per_pos_total", "position", "Guesses accepted, by depth."),
		prompted:   counter("vllm:prompt_tokens_total", "Tokens of prompts."),
		generated:  counter("vllm:generation_tokens_total", "Tokens of answers."),
		queried:    counter("vllm:prefix_cache_queries_total", "Tokens of prompts that the prefix cache was asked for."),
		reused:     counter("vllm:prefix_cache_hits_total", "Tokens of prompts that the prefix cache had."),
		finished:   counters("vllm:request_success_total", "finished_reason", "Answers ended by stop, length or abort."),
		errors:     counters("specdec_request_errors_total", "status", "Requests that got an error, by HTTP status."),
		firstToken: seconds("vllm:time_to_first_token_seconds", "Time from arrival to the first token."),
		latency:    seconds("vllm:e2e_request_latency_seconds", "Time from arrival to the last token."),
		queued:     seconds("vllm:request_queue_time_seconds", "Time from arrival to the first pass."),
		prefill:    seconds("vllm:request_prefill_time_seconds", "Time from the first pass to the first token."),
		decode:     seconds("vllm:request_decode_time_seconds", "Time from the first token to the last."),
		gap:        seconds("vllm:inter_token_latency_seconds", "Time between the rounds of an answer, each of which gives a token or more."),
		perToken:   seconds("vllm:request_time_per_output_token_seconds", "An answer's mean time for a token after the first."),
	}
	m.acceptedAt.WithLabelValues("0") // so that the series exists before the first request
	return m
}

func (m *metrics) serve(x *exchange) error {
	m.handler.ServeHTTP(x, x.request)
	return nil
}

// watch counts an answer as it passes.
func (m *metrics) watch(chunks iter.Seq2[specdec.Chunk, error]) iter.Seq2[specdec.Chunk, error] {
	return func(yield func(specdec.Chunk, error) bool) {
		var last time.Time
		for chunk, err := range chunks {
			if len(chunk.Tokens) > 0 {
				if !last.IsZero() {
					m.gap.Observe(time.Since(last).Seconds())
				}
				last = time.Now()
			}
			if m.generated.Add(float64(len(chunk.Tokens))); chunk.Result != nil {
				m.record(chunk.Result)
			}
			more := yield(chunk, err)
			if errors.Is(err, context.Canceled) || !more && err == nil && chunk.Result == nil {
				m.finished.WithLabelValues("abort").Inc()
			}
			if !more {
				return
			}
		}
	}
}

func (m *metrics) record(result *specdec.Result) {
	stats, s := result.Stats, newFigures(result).Speculation
	m.drafts.Add(float64(s.Steps))
	m.drafted.Add(float64(s.Drafted))
	m.accepted.Add(float64(s.Accepted))
	reached := 0
	for length := len(s.Histogram) - 1; length > 0; length-- {
		reached += s.Histogram[length]
		m.acceptedAt.WithLabelValues(strconv.Itoa(length - 1)).Add(float64(reached))
	}
	m.prompted.Add(float64(len(result.PromptTokens)))
	m.queried.Add(float64(len(result.PromptTokens)))
	m.reused.Add(float64(stats.ReusedTokens))
	m.finished.WithLabelValues(string(result.FinishReason)).Inc()
	m.firstToken.Observe(stats.FirstToken.Seconds())
	m.latency.Observe((stats.FirstToken + stats.Decode).Seconds())
	m.queued.Observe(stats.Queued.Seconds())
	m.prefill.Observe(max(stats.FirstToken-stats.Queued, 0).Seconds())
	m.decode.Observe(stats.Decode.Seconds())
	if later := len(result.Tokens) - 1; later > 0 {
		m.perToken.Observe(stats.Decode.Seconds() / float64(later))
	}
}
