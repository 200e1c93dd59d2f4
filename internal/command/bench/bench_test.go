package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/specdec/specdec/cache"
	"github.com/specdec/specdec/cpu"
	"github.com/specdec/specdec/internal/backend"
	"github.com/specdec/specdec/internal/family"
	"github.com/specdec/specdec/internal/nn"
	"github.com/specdec/specdec/internal/opaque"
	"github.com/specdec/specdec/internal/weight"
	"github.com/specdec/specdec/models"
	"github.com/specdec/specdec/target"
)

func onCPU(tb testing.TB, quant models.Quant) Setup {
	device, err := cpu.New(cpu.Options{})
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, device.Close()) })
	return Setup{Options: models.Options{Device: device, Quant: quant}}
}

func small(modelType string, more config) Shape {
	return Shape{"small", with(tied(dense(modelType, 4, 64, 96, 2, 1, 32, 320)), more), drafter(1, 8, 0, 2)}
}

func smallHybrid() Shape {
	return small("qwen3_5_text", config{
		"linear_num_key_heads": 2, "linear_num_value_heads": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
	})
}

// A spy notes the passes that reach a device. It has none of the device's optional methods.
type spy struct {
	backend.Backend
	passes []backend.Span
	logits []int
}

func (s *spy) Begin(spans []backend.Span) {
	s.passes = append(s.passes, backend.Span{Length: spans[0].Length, Parents: slices.Clone(spans[0].Parents)})
	s.Backend.Begin(spans)
}

func (s *spy) Linear(op backend.Linear) {
	if op.Out.Cols == 320 {
		s.logits = append(s.logits, op.Out.Rows)
	}
	s.Backend.Linear(op)
}

func spyOn(t *testing.T, shape Shape, options Options) (report *Report, passes []string, logits []int) {
	setup := onCPU(t, models.BF16)
	s := &spy{Backend: backend.Of(setup.Device)}
	setup.Device, setup.NoDraft = opaque.New[target.Device](backend.NewHandle(s)), true
	report, err := shape.Run(t.Context(), setup, options)
	require.NoError(t, err)
	for _, span := range s.passes {
		passes = append(passes, fmt.Sprintf("%d after %d", len(span.Parents), span.Length))
	}
	return report, passes, s.logits
}

func TestPassesTakeTurnsAtTheContextWithLogitsForEveryRow(t *testing.T) {
	report, passes, logits := spyOn(t, small("qwen3", nil), Options{Rows: []int{1, 5}, Context: 300, Prefill: 7, Runs: 1})
	assert.Equal(t, []string{"1 after 300", "5 after 300", "7 after 0", "1 after 301", "5 after 301", "7 after 0"}, passes)
	assert.Equal(t, []int{1, 5, 1, 1, 5, 1}, logits)
	assert.Positive(t, report.ReadGBPS)
	assert.Nil(t, report.Rollback)
}

func TestOnlyTheRollbackOfResetRunsTheHistoryAgain(t *testing.T) {
	for policy, turn := range map[cache.Policy][]string{
		cache.Replay: {"4 after 20", "4 after 20"},
		cache.Reset:  {"4 after 20", "4 after 20", "22 after 0", "1 after 22", "1 after 23"},
	} {
		report, passes, _ := spyOn(t, smallHybrid(), Options{Rows: []int{4}, Context: 20, Runs: 1, Rollback: policy})
		require.Len(t, passes, 2*len(turn))
		assert.Equal(t, turn, passes[:len(turn)])
		assert.Equal(t, policy, report.Rollback.Policy)
		assert.InDelta(t, report.Rollback.MS/(report.Rollback.MS+report.Passes[0].MS), report.Rollback.Share, 1e-9)
	}
}

func TestARowReadsOnlyItsExperts(t *testing.T) {
	shape := small("qwen3_moe", config{"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32})
	report, err := shape.Run(t.Context(), onCPU(t, models.F32), Options{Rows: []int{1}, Runs: 1})
	require.NoError(t, err)
	assert.InEpsilon(t, 4*(8-2)*3*32*64*4, report.WeightBytes-report.RowBytes, 0.05)
	assert.Equal(t, 8, report.Draft.Rows)
}

func TestRandomWeightsAndHistoryGiveOrdinaryLogits(t *testing.T) {
	for _, quant := range []models.Quant{models.F32, models.BF16, models.Q8, models.Q4} {
		source, err := randomSource("small", smallHybrid().target, onCPU(t, quant).Options)
		require.NoError(t, err)
		model, err := family.Load(source)
		require.NoError(t, err)
		sequence, err := model.NewSequence()
		require.NoError(t, err)
		require.NoError(t, nn.InventHistory(sequence, 100))
		out, err := model.Forward(t.Context(), target.Pass{
			Rows: []target.Row{{Sequence: sequence, Token: 3, Position: 100, Parent: target.NoParent}}, Logits: []int{0},
		})
		require.NoError(t, err)
		spread := float64(slices.Max(out.Logits) - slices.Min(out.Logits))
		assert.True(t, spread > 0.1 && !math.IsInf(spread, 0), "%s: %v", quant, spread)
	}
}

// A census is a device that counts the weights of matrices in place of packing them.
type census struct {
	backend.Backend
	weights int
}

type noMatrix struct{ backend.Matrix }

func (noMatrix) Bytes() int { return 0 }
func (noMatrix) Free()      {}

func (c *census) Pack(w backend.Weights) (backend.Matrix, error) {
	for _, part := range w.Parts {
		c.weights += part.Rows() * part.Cols()
	}
	return noMatrix{}, nil
}

func TestShapesHaveTheirModelsWeights(t *testing.T) {
	billions := map[string]float64{
		"smollm2-135m": 0.1345, "qwen3-0.6b": 0.596, "qwen3-4b": 4.022, "qwen3-8b": 8.19, "llama-3.1-8b": 8.03,
		"qwen3.5-0.8b": 0.752, "qwen3-moe": 0.622 + (30.532-0.622)/8, "qwen3-30b-a3b": 30.532, "qwen3.5-27b": 26.9,
		"gemma-4-12b": 11.91, "gpt-oss-20b": 20.91,
	}
	for _, shape := range shapes() {
		c := &census{Backend: backend.Of(onCPU(t, "").Device)}
		source, err := randomSource(shape.name, shape.target, models.Options{Device: opaque.New[target.Device](backend.NewHandle(c)), Quant: models.Q4})
		require.NoError(t, err)
		_, err = family.Load(source)
		require.NoError(t, err)
		assert.InEpsilon(t, billions[shape.name]*1e9, c.weights, 0.002, shape.name)
	}
}

func TestRunRefusesWhatDoesNotFitAndStopsWhenCancelled(t *testing.T) {
	shape, setup := small("llama", nil), onCPU(t, models.Q8)
	_, err := shape.Run(t.Context(), setup, Options{Rows: []int{1}, Runs: 1, Context: math.MaxInt})
	require.ErrorContains(t, err, "the model holds 131072 positions")

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = shape.Run(ctx, setup, Options{Rows: []int{1}, Runs: 1})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestMediansLeaveOutTheWarmUp(t *testing.T) {
	times, got := []time.Duration{900, 4, 1, 100, 2}, 0.0
	next := func() (took time.Duration, _ error) {
		took, times = times[0]*time.Millisecond, times[1:]
		return took, nil
	}
	b := &bench{Options: Options{Runs: 4}, ctx: t.Context(), measurements: []measurement{{next, &got}}}
	require.NoError(t, b.interleave())
	assert.InDelta(t, 3.0, got, 0)
}

func TestReportAsTableAndJSON(t *testing.T) {
	report := &Report{
		Model: "m", Device: "d", Context: 256, Runs: 5, ReadGBPS: 40, WeightBytes: 5e9, RowBytes: 4e9,
		Passes: []Timing{{16, 175}, {1, 125}}, Draft: &Timing{16, 20}, Rollback: &Rollback{Policy: cache.Replay, Timing: Timing{16, 5}},
	}
	report.derive()
	assert.Equal(t, `m on d, context 256, medians of 5 runs
A row reads 4 GB of weights and memory gives 40.0 GB/s, so a pass takes at least 100.00 ms.

            rows      ms  rows/s  × 1 row
      pass    16  175.00    91.4     1.40
      pass     1  125.00     8.0     1.00  80% of the bandwidth
     draft    16   20.00   800.0     0.16
  rollback    16    5.00  3200.0     0.04  2.5% of a round, by replay
`, report.String())
	text, err := json.Marshal(report)
	require.NoError(t, err)
	assert.JSONEq(t, `{"model":"m","device":"d","context":256,"runs":5,"read_gbps":40,"weight_bytes":5000000000,"row_bytes":4000000000,
		"passes":[{"rows":16,"ms":175},{"rows":1,"ms":125}],"draft":{"rows":16,"ms":20},
		"rollback":{"policy":"replay","rows":16,"ms":5,"share":0.025}}`, string(text))
}

func TestRandomTensorsReadAlikeInAnyPieces(t *testing.T) {
	tensor := randomWeights{matrix: weight.Q4Zero, pools: map[weight.Encoding][]byte{}}.tensor("w", []int{600, 2048})
	whole, err := tensor.Floats()
	require.NoError(t, err)
	for row := range tensor.Rows() {
		alone, err := tensor.Slice(row, 1).Floats()
		require.NoError(t, err)
		require.True(t, slices.Equal(whole[row*2048:][:2048], alone), "row %d", row)
	}
}

// BenchmarkRollback reports each policy's share of a round of 16 rows that keeps 8. Reset at 4,096 takes minutes.
func BenchmarkRollback(b *testing.B) {
	shape, err := FindShape("qwen3.5-0.8b")
	require.NoError(b, err)
	for _, policy := range []cache.Policy{cache.Replay, cache.Reset} {
		for _, positions := range []int{256, 4096} {
			b.Run(fmt.Sprintf("%s/%d", policy, positions), func(b *testing.B) {
				options := Options{Rows: []int{16}, Context: positions, Runs: min(b.N, MaxRuns), Rollback: policy}
				report, err := shape.Run(b.Context(), onCPU(b, models.BF16), options)
				require.NoError(b, err)
				b.ReportMetric(report.Rollback.MS*1e6, "ns/op")
				b.ReportMetric(100*report.Rollback.Share, "%round")
			})
		}
	}
}
