package cuda

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec"
	"github.com/specdec/specdec/draft"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/command/bench"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

const (
	benchContext = 1024
	benchRounds  = 30
	warmRounds   = 8
	benchDepth   = 4 // guesses that each round accepts
)

// A stopwatch adds up the time from each result's arrival until the card has a product to work on again.
type stopwatch struct {
	*device
	idleSince time.Time
	idle      time.Duration
}

func (s *stopwatch) arrived() {
	if s.idleSince.IsZero() {
		s.idleSince = time.Now()
	}
}

func (s *stopwatch) ReadInts(src backend.Tensor) ([]int32, error) {
	defer s.arrived()
	return s.device.ReadInts(src)
}

func (s *stopwatch) Fetch(src backend.Tensor) (backend.Arrival, error) {
	arrival, err := s.device.Fetch(src)
	return func(dst []int32) ([]int32, error) {
		defer s.arrived()
		return arrival(dst)
	}, err
}

// Attention sends off the launches before it, to upload its plan.
func (s *stopwatch) Attention(op backend.Attention) {
	s.device.Attention(op)
	if !s.idleSince.IsZero() {
		s.idle, s.idleSince = s.idle+time.Since(s.idleSince), time.Time{}
	}
}

// rigged runs a drafter, whose random weights guess nothing, and then makes benchDepth of its guesses right.
// A tree becomes a random one, in which about half of the nodes are leaves.
type rigged struct {
	draft.Drafter
	text   []int32
	random *rand.Rand
}

func (r *rigged) Propose(ctx context.Context, requests []draft.Request) error {
	err := r.Drafter.Propose(ctx, requests)
	for _, request := range requests {
		nodes, future := request.Tree.Nodes, r.text[min(request.Position+1, len(r.text)):]
		tip, depth := draft.Anchor, 0
		for i := range nodes {
			nodes[i].Token = 0
			if request.Branch {
				nodes[i].Parent = r.random.IntN(i+1) - 1
			}
			if depth < min(benchDepth, len(future)) && (!request.Branch || i%2 == 0) {
				nodes[i].Token, nodes[i].Parent, tip, depth = future[depth], tip, i, depth+1
			}
		}
	}
	return err
}

// A workbench is a model of published dimensions with random weights.
type workbench struct {
	watch   *stopwatch
	model   *specdec.Model
	drafter *rigged
}

func newWorkbench(tb testing.TB, name string, setup bench.Setup) workbench {
	w := workbench{watch: &stopwatch{device: openCard(tb, false)}}
	shape, err := bench.FindShape(name)
	require.NoError(tb, err)
	setup.Device = opaque.New[target.Device](backend.NewHandle(w.watch))
	model, drafter, err := shape.Load(setup)
	require.NoError(tb, err)
	w.model = &specdec.Model{Target: model}
	request := promptOf(benchContext)
	request.MaxTokens = (1 + warmRounds + benchRounds + 2) * (benchDepth + 1)
	text := answers(tb, newDecoder(tb, w.model, nil, specdec.Options{PrefixBytes: -1}), 0, request)[0].tokens
	w.drafter = &rigged{drafter, slices.Concat(request.Tokens, text), rand.New(rand.NewPCG(1, 1))}
	return w
}

func promptOf(tokens int) specdec.Request {
	r := specdec.Request{IgnoreEnd: true}
	for i := range tokens {
		r.Tokens = append(r.Tokens, int32(i*7919%40000))
	}
	return r
}

type roundCost struct{ ms, hostMS, tokens float64 }

// rounds gives the mean cost of whole rounds of a Decoder. Each client has pages of its own.
// Those that wait for others' prompts get ahead, and then past the text that the drafter knows.
func (w workbench) rounds(tb testing.TB, clients int, speculation specdec.Speculation) roundCost {
	decoder := newDecoder(tb, w.model, w.drafter, specdec.Options{PrefixBytes: -1, PrefillRows: 1 << 20})
	defer decoder.Close()
	request := promptOf(benchContext)
	request.Speculation = speculation
	var last *specdec.Generation
	for range clients {
		var err error
		last, err = decoder.Start(request)
		require.NoError(tb, err)
	}
	run := func(rounds int) int {
		for range rounds {
			require.NoError(tb, decoder.Round(context.Background()))
		}
		chunk, err := last.Take()
		require.NoError(tb, err)
		return len(chunk.Tokens)
	}
	for run(1) == 0 {
		continue // prefill
	}
	run(warmRounds)
	w.watch.idle = 0
	start, tokens := time.Now(), run(benchRounds)
	perRound := func(d time.Duration) float64 { return d.Seconds() * 1000 / benchRounds }
	return roundCost{perRound(time.Since(start)), perRound(w.watch.idle), float64(tokens) / benchRounds}
}

// prefill gives the median milliseconds from a prompt to its first token.
func (w workbench) prefill(tb testing.TB, tokens int) float64 {
	decoder, request := newDecoder(tb, w.model, nil, specdec.Options{PrefixBytes: -1}), promptOf(tokens)
	request.MaxTokens = 1
	times := make([]float64, 7)
	for i := range times {
		start := time.Now()
		answers(tb, decoder, 0, request)
		times[i] = time.Since(start).Seconds() * 1000
	}
	slices.Sort(times)
	return times[len(times)/2]
}

// BenchmarkRounds makes its own repeats, so run it with -benchtime 1x.
func BenchmarkRounds(b *testing.B) {
	for _, shape := range []string{"qwen3-8b", "qwen3-4b"} {
		b.Run(shape, func(b *testing.B) {
			w := newWorkbench(b, shape, bench.Setup{})
			b.Run("prefill-2048", func(b *testing.B) { b.ReportMetric(w.prefill(b, 2048), "ms") })
			for _, c := range []struct{ clients, block, tree int }{
				{1, 1, 0}, {1, 16, 0}, {1, 0, 64}, {8, 1, 0}, {8, 16, 0}, {32, 1, 0}, {32, 8, 0},
			} {
				b.Run(fmt.Sprintf("clients=%d/block=%d/tree=%d", c.clients, c.block, c.tree), func(b *testing.B) {
					cost := w.rounds(b, c.clients, specdec.Speculation{Block: c.block, Tree: c.tree})
					b.ReportMetric(cost.ms, "ms/round")
					b.ReportMetric(cost.tokens, "tokens/round")
					if c.block != 1 { // plain decoding is pipelined, so the card does not wait
						b.ReportMetric(cost.hostMS, "host-ms/round")
					}
				})
			}
		})
	}
}

// BenchmarkStepwiseRounds gives a round's cost in plain steps, which are pipelined. Run it with -benchtime 1x.
func BenchmarkStepwiseRounds(b *testing.B) {
	for _, c := range []struct {
		shape, kind string
		quant       models.Quant
		speculation specdec.Speculation
	}{
		{"qwen3-8b", bench.Eagle3, models.BF16, specdec.Speculation{Tree: 60}},
		{"qwen3.5-27b", bench.MTP, models.Q4, specdec.Speculation{Block: 4}},
		{"qwen3.5-27b", bench.MTP, models.BF16, specdec.Speculation{Block: 4}},
	} {
		b.Run(fmt.Sprint(c.shape, "-", c.quant), func(b *testing.B) {
			setup := bench.Setup{Options: models.Options{Quant: c.quant}, Kind: c.kind}
			w := newWorkbench(b, c.shape, setup)
			plain := w.rounds(b, 1, specdec.Speculation{Block: 1})
			b.ReportMetric(plain.ms, "ms/step")
			report := func(name string) {
				cost := w.rounds(b, 1, c.speculation)
				b.ReportMetric(cost.ms/plain.ms, name+"steps/round")
				b.ReportMetric(cost.hostMS, name+"host-ms/round")
				b.ReportMetric(cost.tokens, name+"tokens/round")
			}
			if report(""); c.kind != bench.Eagle3 {
				return
			}
			shape, err := bench.FindShape(c.shape)
			require.NoError(b, err)
			for _, setup.DraftQuant = range []models.Quant{models.Q8, models.Q4} {
				setup.Device = w.watch.handle()
				w.drafter.Drafter, err = shape.LoadDrafter(w.model.Target, setup)
				require.NoError(b, err)
				report(string(setup.DraftQuant) + "-")
			}
		})
	}
}
